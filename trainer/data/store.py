"""Checked images at training size, in a file, so that memory does not grow with their number."""

import hashlib
import os
import pickle
import sqlite3
import zlib
from array import array
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from instseg_ros.core.errors import InputError
from instseg_ros.core.instances import MaskCrop

from .labelled import Labelled, Region


class Store:
    """Worker processes may read it too."""

    def __init__(self, path: Path, longest_side: int) -> None:
        self._path, self._longest_side = path, longest_side
        self._count = 0
        self.digest = b""  # of all that was added, in order
        self.rows_with: dict[str, array[int]] = {}  # by class name
        self.rows_with_stuff: array[int] = array("q")
        self.groups: list[range] = []  # the rows of each video
        self.remove()

    def add(self, images: Iterable[Labelled]) -> range:
        """Return the rows that the images were given."""
        first, group, database = self._count, "", _connect(self._path, os.getpid())
        try:
            with database:
                database.execute("CREATE TABLE IF NOT EXISTS images (row INTEGER PRIMARY KEY, key, jpeg, labels)")
                for labelled in images:
                    small = _shrink(labelled, self._longest_side)
                    jpeg = cv2.imencode(".jpg", small.image, [cv2.IMWRITE_JPEG_QUALITY, 96])[1].tobytes()
                    labels = zlib.compress(pickle.dumps((small.name, small.regions)), 1)
                    values = self._count, small.group or small.name, jpeg, labels
                    database.execute("INSERT INTO images VALUES (?, ?, ?, ?)", values)
                    outline = small.name, [(each.name, each.mask.box) for each in small.regions]
                    self.digest = hashlib.sha256(self.digest + repr(outline).encode()).digest()
                    for name in dict.fromkeys(each.name for each in small.regions if not (each.crowd or each.is_stuff)):
                        self.rows_with.setdefault(name, array("q")).append(self._count)
                    if any(each.is_stuff for each in small.regions):
                        self.rows_with_stuff.append(self._count)
                    if small.group:
                        start = self.groups.pop().start if small.group == group else self._count
                        self.groups.append(range(start, self._count + 1))
                    group = small.group
                    self._count += 1
        except sqlite3.OperationalError as error:
            raise InputError(f"cannot keep the prepared images in {self._path.parent}: {error}") from error
        return range(first, self._count)

    def __getitem__(self, row: int) -> Labelled:
        jpeg, labels = self._fetch("jpeg, labels", row)
        name, regions = pickle.loads(zlib.decompress(labels))  # written above, by this run
        image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
        assert image is not None
        return Labelled(name, image, regions)

    def split(self, rows: range, share: float, seed: int) -> tuple[list[int], list[int]]:
        """Rows to train on and to hold out. An image's side depends on its name alone, so adding more moves none."""

        def draw(row: int) -> float:
            return int(hashlib.sha256(f"{seed}/{self._fetch('key', row)[0]!s}".encode()).hexdigest()[:12], 16) / 16**12

        draws = np.fromiter(map(draw, rows), float)
        held_out = (draws <= max(share, draws.min())) & (draws < draws.max()) & (share > 0)
        return np.array(rows)[~held_out].tolist(), np.array(rows)[held_out].tolist()

    def remove(self) -> None:
        _connect.cache_clear()
        self._path.unlink(missing_ok=True)

    def _fetch(self, columns: str, row: int) -> tuple[bytes, ...]:
        query = f"SELECT {columns} FROM images WHERE row = ?"
        return _connect(self._path, os.getpid()).execute(query, [int(row)]).fetchone()


@lru_cache
def _connect(path: Path, _process: int) -> sqlite3.Connection:
    """One for each process, since a connection must not cross a fork."""
    database = sqlite3.connect(path)
    database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
    return database


def _shrink(labelled: Labelled, longest_side: int) -> Labelled:
    height, width = labelled.image.shape[:2]
    if (scale := longest_side / max(height, width)) >= 1:
        return labelled
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    factors = np.array(size) / (width, height)

    def shrink(region: Region) -> Region:
        box = np.reshape(region.mask.box, (2, 2)) * factors
        low = np.minimum(box[0].round().astype(int), np.array(size) - 1)
        extent = np.maximum(box[1].round().astype(int) - low, 1).tolist()
        cover = cv2.resize(region.mask.pixels().view(np.uint8) * 255, extent, interpolation=cv2.INTER_AREA)
        # A wire thinner than a pixel keeps its densest part.
        return region._replace(mask=MaskCrop.around(cover >= cover.max() / 2, *low.tolist()))

    image = cv2.resize(labelled.image, size, interpolation=cv2.INTER_AREA)
    return labelled._replace(image=image, regions=[shrink(region) for region in labelled.regions])
