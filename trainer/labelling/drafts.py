"""The output folder, in which only an untouched draft is ever replaced."""

import json
import logging
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from instseg_ros.core.errors import InputError
from instseg_ros.core.files import check_writable, write_atomically
from instseg_ros.io.writing import write_json

from ..data.labelme import MODEL_LABELLED, draft_recipe, seal_draft, to_regions
from .pictures import Picture

_log = logging.getLogger("instseg_ros.trainer")
_FORMAT = "5.0.1"  # the labelme release whose fields these files have


class Drafts:
    def __init__(self, folder: Path) -> None:
        check_writable(folder)
        self._folder = folder
        self.written = self.kept = self.up_to_date = self.new_images = 0
        self.objects: Counter[str] = Counter()

    def wants(self, picture: Picture, recipe: str | None = None) -> bool:
        """False if a person has worked on its file, or it has a draft from the same `recipe`."""
        image = self._image_path(picture)
        recipes = [_recipe_of(path) for path in map(image.with_suffix, (".json", ".JSON")) if path.exists()]
        if None in recipes:
            self.kept += 1
        elif recipe in recipes and image.exists():
            self.up_to_date += 1
        else:
            return True
        return False

    def write(
        self, picture: Picture, shapes: list[Any], recipe: str = "", flags: dict[str, bool] | None = None
    ) -> None:
        if not self.wants(picture):  # a person may have saved it while the models ran
            return
        image = self.write_image(picture)
        content = {
            "version": _FORMAT,
            "flags": {MODEL_LABELLED: True} if flags is None else flags,
            "shapes": shapes,
            "imagePath": image.name,
            "imageData": None,
            "imageHeight": picture.bgr.shape[0],
            "imageWidth": picture.bgr.shape[1],
        }
        write_json(image.with_suffix(".json"), seal_draft(content, recipe))
        self.written += 1
        regions = to_regions(image.with_suffix(".json"), shapes, picture.bgr.shape[:2], _log.warning)
        self.objects.update(each.name for each in regions if not each.crowd)

    def write_image(self, picture: Picture) -> Path:
        if not (path := self._image_path(picture)).exists():
            write_atomically(path, picture.content())
            self.new_images += 1
        return path

    def _image_path(self, picture: Picture) -> Path:
        path = self._folder / picture.name
        if path.exists() and path.read_bytes() != picture.content():
            raise InputError(f"{path} is another picture of the same name; give another --output")
        return path


def _recipe_of(path: Path) -> str | None:
    with suppress(ValueError):  # a file that cannot be read may be in the middle of an edit
        return draft_recipe(json.loads(path.read_bytes()))
    return None
