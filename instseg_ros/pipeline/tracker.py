"""The Python API for following chosen objects."""

import logging
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from instseg_ros.core.errors import BackendError, InputError, InstsegError, ModelError, first_line
from instseg_ros.core.images import Image, check_image
from instseg_ros.core.instances import Instances, MaskCrop, TrackState
from instseg_ros.core.settings import Tracking, validate
from instseg_ros.models.loading import LoadedModel, load_model
from instseg_ros.models.tracking import USUAL_FRAME, Engine, Sighting, TrackerModel, Tracks
from instseg_ros.ops.masks import upsample_masks
from instseg_ros.pipeline.compilation import Compiled, Compiler
from instseg_ros.pipeline.probe import Shape

_log = logging.getLogger(__name__)
MIN_SEED_PIXELS = 10
_MAX_LOST = 64  # the oldest beyond these are forgotten
_NO_MASK = MaskCrop.around(np.zeros((1, 1)))


@dataclass
class _Entry:
    name: str
    label: int
    box: tuple[int, int, int, int]  # where it was last seen
    state: TrackState = TrackState.TRACKED


class Tracker:
    """Follows objects through one camera's frames. Threads may share one; their calls take turns."""

    def __init__(
        self,
        model: str | Path | LoadedModel = "frtm",
        weights: str | Path | None = None,
        backend: str = "auto",
        precision: str = "auto",
        frame_size: tuple[int, int] = USUAL_FRAME,
        seed_model: str | Path | None = None,
        **tracking: Any,
    ) -> None:
        """`frame_size` is the (height, width) to build engines for now. Another shape builds its own when it comes.

        `seed_model` is another tracker, which then turns boxes and clicks into masks for this one.
        """
        self.settings = validate(Tracking, tracking)
        loaded = model if isinstance(model, LoadedModel) else load_model(model, weights)
        if not isinstance(loaded.model, TrackerModel):
            raise ModelError(f"a {loaded.model.config.family} model finds objects, and cannot track; try model frtm")
        self._model, self._compiler = loaded.model, Compiler(loaded)
        shape = Shape(*self._model.working_size(*frame_size))
        compiled, self.backend_reason = self._compiler.choose(backend.lower(), precision.lower(), shape)
        self.backend, self.precision = compiled.backend.name, compiled.backend.precision
        self.is_on_gpu = compiled.backend.device.type == "cuda"
        self._entries: dict[int, _Entry] = {}
        self._lock = threading.RLock()
        self._use(compiled)
        _log.info("%s", self.backend_reason)
        # It finds its own precision, since one model's INT8 ranges say nothing of another's.
        self._seeder = Tracker(seed_model, backend=backend, frame_size=frame_size) if seed_model else None

    @property
    def states(self) -> dict[int, TrackState]:
        """By track id."""
        with self._lock:
            return {number: entry.state for number, entry in self._entries.items()}

    def seed(
        self,
        bgr: Image,
        label_image: NDArray[Any],
        later_frames: Iterable[Image] = (),
        name: str = "object",
        label: int = 0,
    ) -> list[int]:
        """Start a track for each value but 0, with that value as its id, and return the ids. Other tracks go on.

        A seed from the past catches up through `later_frames`. An id in use starts again. A refusal changes nothing.
        """
        bgr, labels = check_image(bgr), np.asarray(label_image)
        if labels.shape != bgr.shape[:2]:
            raise InputError(f"the seed has the wrong size: {list(labels.shape)}, for a frame of {list(bgr.shape[:2])}")
        if labels.dtype.kind not in "biu" or labels.min() < 0:
            raise InputError(f"a label image holds whole numbers from 0, not {labels.dtype} from {labels.min()}")
        if not (ids := [int(each) for each in np.unique(labels[labels > 0])]):
            raise InputError("the seed's mask is empty")
        with self._lock:
            self._check_room(ids)
            masks = {number: (labels == number).view(np.uint8) * np.uint8(255) for number in ids}
            if small := [number for number in ids if np.count_nonzero(masks[number]) < MIN_SEED_PIXELS]:
                raise InputError(f"the mask of object {small[0]} is nearly empty; it needs {MIN_SEED_PIXELS} pixels")
            with self._running(bgr) as tracks:
                tracks.add(bgr, masks)
            self._entries |= {number: _Entry(name, label, MaskCrop.around(masks[number]).box) for number in ids}
            try:
                for frame in later_frames:
                    self._step(check_image(frame), ids)
            except InstsegError:
                for number in ids:
                    self.remove(number)
                raise
        return ids

    def mask_in_box(self, bgr: Image, box: Sequence[float]) -> NDArray[np.bool_]:
        """The mask of the object that fills a box (x1, y1, x2, y2), to seed with."""
        if self._seeder:
            return self._seeder.mask_in_box(bgr, box)
        bgr = check_image(bgr)
        height, width = bgr.shape[:2]
        if len(box) != 4 or not np.isfinite(box).all():
            raise InputError(f"a box is four finite numbers, x1, y1, x2, y2, not {list(box)}")
        corners = np.clip(np.array(box, np.float64).reshape(2, 2), 0, (width, height))
        left, top, right, bottom = corners.round().astype(int).ravel().tolist()
        if max(right - left, 0) * (bottom - top) < MIN_SEED_PIXELS:
            raise InputError(f"the box {list(box)} is empty, or outside the {width}x{height} frame")
        inside = np.zeros((height, width), np.bool_)
        inside[top:bottom, left:right] = True
        with self._lock, self._running(bgr) as tracks:
            return _seed_mask(tracks.mask_in_box(bgr, corners), inside, f"in the box {list(box)}")

    def mask_at(self, bgr: Image, clicks: ArrayLike) -> NDArray[np.bool_]:
        """The mask of the object that one or more points (x, y) lie on, to seed with."""
        if self._seeder:
            return self._seeder.mask_at(bgr, clicks)
        bgr, numbers = check_image(bgr), np.array(clicks, np.float64).ravel()
        height, width = bgr.shape[:2]
        if not len(numbers) or len(numbers) % 2:
            raise InputError(f"each click is two numbers, x and y, not {numbers.tolist()}")
        points = numbers.reshape(-1, 2)
        if not ((points >= 0) & (points < (width, height))).all():
            raise InputError(f"a click of {points.tolist()} is outside the {width}x{height} frame")
        with self._lock, self._running(bgr) as tracks:
            return _seed_mask(tracks.mask_at(bgr, points), np.ones((height, width), np.bool_), f"at {points.tolist()}")

    def __call__(self, bgr: Image) -> Instances:
        """Every track in the next frame. One that is not tracked has an empty mask, score 0 and its last box."""
        bgr = check_image(bgr)
        with self._lock:
            seen = self._step(bgr, list(self._entries))
            rows = [(number, entry, *seen.get(number, (0, _NO_MASK))) for number, entry in self._entries.items()]
        rows.sort(key=lambda row: -row[2])
        return Instances(
            boxes=np.array([entry.box for _, entry, _, _ in rows], np.float32).reshape(-1, 4),
            scores=np.array([score for _, _, score, _ in rows], np.float32),
            labels=np.array([entry.label for _, entry, _, _ in rows], np.int64),
            names=[entry.name for _, entry, _, _ in rows],
            crops=[crop for *_, crop in rows],
            image_size=(bgr.shape[0], bgr.shape[1]),
            track_ids=np.array([number for number, *_ in rows], np.int64),
            states=[entry.state for _, entry, _, _ in rows],
        )

    def remove(self, track_id: int) -> None:
        with self._lock:
            if self._entries.pop(track_id, None) is None:
                raise InputError(f"there is no track {track_id}; the tracks are {list(self._entries)}")
            self._tracks.remove(track_id)

    def reset(self) -> None:
        """Remove every track."""
        with self._lock:
            for number in list(self._entries):
                self.remove(number)

    def lose_all(self) -> None:
        """For when the next frame does not follow the last."""
        with self._lock:
            for number in list(self._entries):
                self._lose(number)

    def is_ready_for(self, height: int, width: int) -> bool:
        return self._model.working_size(height, width) == self._compiled.shape.size

    def prepare(self, height: int, width: int) -> None:
        """Get ready for frames of this size. Tracks survive a change of scale, but not of shape."""
        with self._lock:
            if not self.is_ready_for(height, width):
                shape = Shape(*self._model.working_size(height, width))
                compiled = self._compiler.compile(self._compiled.backend, shape)
                self.lose_all()
                self._use(compiled)

    def _use(self, compiled: Compiled) -> None:
        backend, size = compiled.backend, compiled.shape.size
        engine = Engine(
            compiled.stages,
            lambda bgr: backend.prepare(torch.from_numpy(bgr).to(backend.device), size),
            size,
            backend.device,
        )
        self._compiled = compiled
        self._tracks = self._model.tracks(engine, self.settings.online_updates, self.settings.patience)

    def _check_room(self, ids: list[int]) -> None:
        total = len({number for number, state in self.states.items() if state != TrackState.LOST}.union(ids))
        if total > self.settings.max_objects:
            raise InputError(
                f"too many objects: that would make {total}, and max_objects is {self.settings.max_objects}"
            )

    @contextmanager
    def _running(self, bgr: Image) -> Iterator[Tracks]:
        self.prepare(*bgr.shape[:2])
        try:
            with torch.no_grad(), self._compiled.backend.running():
                yield self._tracks
        except RuntimeError as error:
            raise BackendError(f"{self.backend} {self.precision} failed: {first_line(error)}") from error

    def _step(self, bgr: Image, ids: list[int]) -> dict[int, tuple[float, MaskCrop]]:
        def alive() -> list[int]:
            return [number for number, state in self.states.items() if number in ids and state != TrackState.LOST]

        if not alive():
            return {}
        with self._running(bgr) as tracks:
            return self._record(tracks.step(bgr, alive()), (bgr.shape[0], bgr.shape[1]))

    def _record(self, sightings: Mapping[int, Sighting], size: tuple[int, int]) -> dict[int, tuple[float, MaskCrop]]:
        seen = {}
        for number, (state, score, mask) in sightings.items():
            self._entries[number].state = state
            if state == TrackState.LOST:
                self._lose(number)
            elif mask is not None:
                (loose,) = upsample_masks(mask[None], size)
                crop = MaskCrop.around(loose.pixels(), loose.x, loose.y)
                self._entries[number].box, seen[number] = crop.box, (score, crop)
        return seen

    def _lose(self, number: int) -> None:
        if number in self._entries:
            self._entries[number].state = TrackState.LOST
            self._tracks.remove(number)
        for old in [each for each, state in self.states.items() if state == TrackState.LOST][:-_MAX_LOST]:
            del self._entries[old]


def _seed_mask(probabilities: NDArray[np.float32], allowed: NDArray[np.bool_], place: str) -> NDArray[np.bool_]:
    (crop,) = upsample_masks(probabilities[None], (allowed.shape[0], allowed.shape[1]))
    mask = np.zeros_like(allowed)
    mask[crop.window] = crop.pixels() & allowed[crop.window]
    if np.count_nonzero(mask) < MIN_SEED_PIXELS:
        raise InputError(f"no object stands out {place}; give a mask")
    return mask
