"""Showing each view's frozen features several times, so that they are computed once."""

import io
import pickle
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import cv2
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

Raw = TypeVar("Raw")
Item = TypeVar("Item")
_LAG = 6  # fresh views between two showings of one


class Ticket(NamedTuple):
    """Names a view. It is all that the view depends on."""

    slot: int  # its position in the batch
    step: int  # at which it is first shown; below 0 for those that fill the first steps


def _turn(step: int, slot: int, showings: int) -> int:
    """How often the slot's view has been shown. Processes take every nth slot, and must not all wait on one."""
    return (step + slot + slot // showings) % showings


class _Fresh(Dataset[Any]):
    def __init__(self, draw: Callable[[Ticket], Any], slots: range, showings: int) -> None:
        self._draw, self._slots, self._showings = draw, slots, showings

    def __getitem__(self, step: int) -> dict[int, Any]:
        return {slot: self._draw(Ticket(slot, step)) for slot in self._slots if not _turn(step, slot, self._showings)}


class _Packer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return (torch.from_numpy, (value.numpy(),)) if isinstance(value, Tensor) else NotImplemented


def _pack(views: object) -> Tensor:
    """As one tensor, since each that leaves a worker costs the training process a round trip on a socket."""
    _Packer(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(views)
    return torch.frombuffer(buffer.getbuffer(), dtype=torch.uint8)


def _unpack(packed: Tensor) -> dict[int, Any]:
    return pickle.loads(packed.numpy().data)  # from this run's own worker


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)


class Echo(Generic[Raw, Item]):
    """The cache only saves work: batches are the same without it, so a resumed run repeats them exactly."""

    def __init__(
        self, draw: Callable[[Ticket], Raw], encode: Callable[[list[Raw]], list[Item]], slots: range, showings: int
    ) -> None:
        self._draw, self._encode, self._slots, self._showings = draw, encode, slots, showings

    def batches(self, steps: range, workers: int) -> Iterator[list[Item]]:
        cache: dict[Ticket, Item] = {}
        fresh_views = _Fresh(self._draw, self._slots, self._showings)
        loader = DataLoader(
            fresh_views, None, sampler=steps, num_workers=workers, collate_fn=_pack, worker_init_fn=_start_worker
        )
        drawn = map(_unpack, loader) if workers else map(fresh_views.__getitem__, steps)
        for step, fresh in zip(steps, drawn, strict=True):
            turns = [_turn(step, slot, self._showings) for slot in self._slots]
            tickets = [
                Ticket(slot, step - turn * (1 + _LAG * self._showings))
                for slot, turn in zip(self._slots, turns, strict=True)
            ]
            if missing := [ticket for ticket in tickets if ticket not in cache]:
                views = [fresh[ticket.slot] if ticket.step == step else self._draw(ticket) for ticket in missing]
                cache.update(zip(missing, self._encode(views), strict=True))
            yield [
                cache.pop(ticket) if turn == self._showings - 1 else cache[ticket]
                for ticket, turn in zip(tickets, turns, strict=True)
            ]
