"""A user's data, checked, stored and split."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from instseg_ros.core.errors import InputError

from ..settings import Training
from .classes import Census, read_class_list
from .sources import open_sources
from .store import Store

_log = logging.getLogger("instseg_ros.trainer")
Location = tuple[list[Path], Path | None]  # of labels and, if it is given, of their images
_MAX_HELD_OUT = 1000  # scoring keeps every result in memory


@dataclass(frozen=True)
class Prepared:
    store: Store
    training: list[int]
    held_out: list[int]
    class_names: list[str]
    category_ids: list[int] | None
    objects: Counter[str]
    stuff_names: list[str]


def prepare(store: Store, data: Location, val: Location | None, settings: Training, panoptic: bool = False) -> Prepared:
    source = open_sources(*data)
    stuff = read_class_list(settings.stuff)
    if stuff and not panoptic:
        raise InputError("--stuff is for a panoptic model, such as upsnet")
    census = Census(source, read_class_list(settings.classes), _log.warning, stuff or (None if panoptic else ()))
    rows = store.add(tqdm(census, "reading", unit="image", disable=None, leave=False))
    names, stuff_names = census.class_names, sorted(census.stuff_names)
    if unseen := [name for name in stuff if name not in stuff_names]:
        raise InputError(f"--stuff lists {unseen[0]!r}, but no region has that label")
    if panoptic and not stuff_names:
        raise InputError("a panoptic model needs stuff: give COCO panoptic data, or name such labels in --stuff")
    if val:
        training, held_out = list(rows), list(store.add(Census(open_sources(*val), names, _log.warning, stuff_names)))
    else:
        training, held_out = store.split(rows, min(settings.val_share, _MAX_HELD_OUT / len(rows)), settings.seed)
    if not val and not any(np.isin(found, held_out).any() for found in store.rows_with.values()):
        training, held_out = list(rows), []  # with no objects, they could score nothing
    ids = [source.categories[name] for name in names] if source.categories.keys() >= set(names) else None
    prepared = Prepared(
        store, training, held_out[:: len(held_out) // (2 * _MAX_HELD_OUT) + 1], names, ids, census.objects, stuff_names
    )
    _describe(prepared)
    return prepared


def _describe(prepared: Prepared) -> None:
    training = set(prepared.training)
    images = {name: len(training.intersection(prepared.store.rows_with.get(name, ()))) for name in prepared.class_names}
    _log.info(
        "%d images to train on, and %d held out\n objects  training images  class",
        len(training),
        len(prepared.held_out),
    )
    for name, count in images.items():
        _log.info(
            "%8d  %15d  %s%s", prepared.objects[name], count, repr(name)[1:-1], "" if count else " (cannot be learnt)"
        )
    if not any(images.values()):
        raise InputError("every object is in a held-out image; label more images, or set --val-share 0")
