"""How well `instseg label` turns true boxes into masks: python test/drafting.py COCO_JSON IMAGES COUNT [OPTIONS]"""

import random
import sys
import tempfile
from pathlib import Path

import numpy as np

from instseg_ros.cli.main import main
from instseg_ros.io.coco import decode_segmentation, read_dataset
from instseg_ros.io.writing import write_json
from instseg_trainer.data.labelme import labelme_source
from small_sam import pixels
from support import iou

TARGET = 0.75


def measure(annotations, images, count, *options):
    """Each object's true area and the IoU of its polygons, read back as training reads them. Crowds are left out."""
    dataset, truth = read_dataset(Path(annotations)), {}
    with tempfile.TemporaryDirectory() as scratch:
        drawn, drafts = Path(scratch) / "drawn", Path(scratch) / "drafts"
        for image in random.Random(0).sample(dataset.images, int(count)):
            shapes, size = [], (image.height, image.width)
            for number, each in enumerate(dataset.annotations):
                if each.image_id == image.id and not each.iscrowd:
                    x, y, width, height = each.bbox
                    corners = [[x, y], [x + width, y + height]]
                    shapes.append({"label": str(number), "shape_type": "rectangle", "points": corners})
                    truth[str(number)] = pixels(decode_segmentation(each.segmentation, size), size)
            path = Path(images, image.file_name).resolve()
            write_json(drawn / f"{image.id}.json", {"shapes": shapes, "imagePath": str(path)})
        assert main(["label", str(drawn), "--output", str(drafts), *options]) == 0
        overlaps = {
            region.name: iou(pixels(region.mask, labelled.image.shape[:2]), truth[region.name])
            for labelled in labelme_source(drafts).read(print)
            for region in labelled.regions
        }
    return np.array([(mask.sum(), overlaps.get(name, 0)) for name, mask in truth.items()]).T


if __name__ == "__main__":
    areas, overlaps = measure(*sys.argv[1:])
    for name, low, high in (("all", 0, np.inf), ("small", 0, 32), ("medium", 32, 96), ("large", 96, np.inf)):
        chosen = overlaps[(low**2 <= areas) & (areas < high**2)]
        print(f"{name:8}{len(chosen):6} objects, mean IoU {chosen.mean():.3f}")
    sys.exit(int(overlaps.mean() < TARGET))
