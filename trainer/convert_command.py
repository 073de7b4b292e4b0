"""`instseg convert`."""

import logging
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from instseg_ros.core.errors import InputError
from instseg_ros.core.files import check_writable
from instseg_ros.io.coco import encode_rle
from instseg_ros.io.writing import write_image, write_json

from .data.classes import Census, read_class_list
from .data.labelled import Labelled
from .data.labelme import labelme_source

_log = logging.getLogger("instseg_ros.trainer")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="LABELME_DIR", help="Searched with its subfolders.")
    parser.add_argument("--output", type=Path, required=True, help="The COCO JSON file to write.")
    parser.add_argument("--classes", default="", help="Comma-separated names, or a .txt file. Empty takes all.")


def run(arguments: Namespace) -> None:
    folder, output = arguments.folder, arguments.output
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    if output.is_file() and b'"shapes"' in output.read_bytes():
        raise InputError(f"{output} is a labelme file; give another --output")
    check_writable(output.parent)
    census = Census(labelme_source(folder), read_class_list(arguments.classes), _log.warning)
    images: list[dict[str, Any]] = []
    found = []
    for number, labelled in enumerate(tqdm(census, "reading", unit="image", disable=None, leave=False), 1):
        height, width = labelled.image.shape[:2]
        file_name = _relative(_image_file(labelled, output), folder)
        images.append({"id": number, "file_name": file_name, "height": height, "width": width})
        for name, mask, crowd, *_ in labelled.regions:
            shape = {"bbox": [mask.x, mask.y, mask.width, mask.height], "area": mask.area, "iscrowd": int(crowd)}
            found.append((name, {"image_id": number, **shape, "segmentation": encode_rle(mask, (height, width))}))
    ids = {name: number for number, name in enumerate(census.class_names, 1)}
    # COCO has no ignored area without a class, so that becomes a crowd of each.
    records = (each | {"category_id": ids[owner]} for name, each in found for owner in ([name] if name in ids else ids))
    dataset = {
        "info": {"image_folder": _relative(folder, output.parent)},
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
        "images": images,
        "annotations": [{"id": number, **each} for number, each in enumerate(records, 1)],
    }
    write_json(output, dataset)
    counts = ", ".join(f"{census.objects[name]} {name!r}" for name in ids)
    print(f"wrote {output}: {len(images)} images, named from {folder}; {counts}")


def _image_file(labelled: Labelled, output: Path) -> Path:
    """An image that is only embedded gets a file beside the output."""
    if labelled.find_file and (path := labelled.find_file()):
        return path
    path = output.with_name(f"{output.stem}_images") / f"{labelled.name}.png"
    write_image(path, labelled.image)
    return path


def _relative(path: Path, start: Path) -> str:
    return Path(os.path.relpath(path.resolve(), start.resolve())).as_posix()
