"""Extending scarce stuff labels: a linear probe on DINOv2 learns them from a few images, and labels the rest.

python -m instseg_trainer.labelling.stuff PANOPTIC_JSON INSTANCES_JSON IMAGES OUTPUT_JSON
"""

from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm import tqdm

from instseg_ros.core.images import Image
from instseg_ros.core.instances import MaskCrop
from instseg_ros.io.coco import CocoImage, ImageFolder, encode_rle, parse_dataset, read_json
from instseg_ros.io.panoptic import PanopticDataset, read_segment_ids
from instseg_ros.io.writing import write_json
from instseg_ros.models.hub import locate_weights
from instseg_ros.ops.warp import resize

_PATCH, _PATCHES = 14, 280
_MIN_PROBABILITY, _MIN_SHARE = 0.4, 0.015
Describe = Callable[[Image], Tensor]  # to [C, h, w]


def load_dinov2() -> Describe:
    from transformers import Dinov2Model

    device = "cuda" if torch.cuda.is_available() else "cpu"
    dtype = torch.bfloat16 if device == "cuda" or torch.cpu._is_avx512_bf16_supported() else torch.float32
    files = [locate_weights(f"hf://facebook/dinov2-small/{name}") for name in ("config.json", "model.safetensors")]
    model = Dinov2Model.from_pretrained(files[0].parent, use_safetensors=True).eval()
    nn.Module.to(model, device, dtype)

    @torch.no_grad()
    def describe(bgr: Image) -> Tensor:
        rows = max(round((_PATCHES * bgr.shape[0] / bgr.shape[1]) ** 0.5), 1)
        columns = max(_PATCHES // rows, 1)
        rgb = cv2.resize(bgr, (_PATCH * columns, _PATCH * rows), interpolation=cv2.INTER_AREA)[..., ::-1]
        pixels = torch.tensor((rgb / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).permute(2, 0, 1)
        return (
            model(pixels[None].to(device, dtype)).last_hidden_state[0, 1:].T.unflatten(1, (rows, columns)).float().cpu()
        )

    return describe


def fit_probe(describe: Describe, examples: list[tuple[Image, Tensor]], classes: int) -> nn.Linear:
    """Each image has a map of stuff labels, with -1 elsewhere."""
    features, covers = [], []
    for bgr, labels in tqdm(examples, "describing", unit="image", disable=None):
        features.append(described := describe(bgr))
        sampled = F.interpolate(
            labels[None, None].float(), [4 * side for side in described.shape[1:]], mode="nearest-exact"
        )
        covers.append(F.avg_pool2d((sampled[0] == torch.arange(classes)[:, None, None]).float(), 4))
    inputs, goals = (torch.cat([each.flatten(1).T for each in maps]) for maps in (features, covers))
    inputs, goals = inputs[goals.sum(1) > 0], goals[goals.sum(1) > 0]
    # Halfway to balanced classes, since PQ weighs them all alike.
    goals = goals * (goals.sum(0) + 50) ** -0.5
    torch.manual_seed(0)
    probe = nn.Linear(inputs.shape[1], classes)
    optimiser = torch.optim.Adam(probe.parameters(), 0.003)
    for _ in range(200):
        optimiser.zero_grad()
        (-(goals * probe(inputs).log_softmax(1)).sum() / goals.sum() + 0.02 * probe.weight.square().sum()).backward()
        optimiser.step()
    return probe.requires_grad_(False)


def predict(probe: nn.Linear, features: Tensor, size: tuple[int, int]) -> Tensor:
    """Labels, with -1 where the probe is unsure, except in the commonest class."""
    logits = probe(features.permute(1, 2, 0)).permute(2, 0, 1)
    present = logits.argmax(0).unique()
    best, places = resize(logits.softmax(0)[None, present], size)[0].max(0)
    shares = places.flatten().bincount() / places.numel()
    is_sure = ((best > _MIN_PROBABILITY) & (shares[places] > _MIN_SHARE)) | (places == shares.argmax())
    return torch.where(is_sure, present[places], -1)


def extend(panoptic: Path, instances: Path, images: Path, output: Path) -> None:
    """Write `instances` with stuff added: true where `panoptic` has it, and model-labelled elsewhere."""
    known, content = parse_dataset(PanopticDataset, read_json(panoptic), panoptic), read_json(instances)
    stuff, folder = [each for each in known.categories if not each.isthing], ImageFolder(images)
    labels, entries = {each.id: label for label, each in enumerate(stuff)}, {each.id: each for each in known.images}
    truth = {}
    for annotation in known.annotations:
        entry = entries[annotation.image_id]
        ids = read_segment_ids(panoptic, annotation.file_name, (entry.height, entry.width))
        segments = [each for each in annotation.segments_info if each.category_id in labels]
        if segments:
            truth[entry.id] = torch.tensor(
                np.select([ids == each.id for each in segments], [labels[each.category_id] for each in segments], -1)
            )
    describe = load_dinov2()
    probe = fit_probe(describe, [(folder.read(entries[number]), each) for number, each in truth.items()], len(stuff))
    for entry in tqdm(list(map(CocoImage.model_validate, content["images"])), "labelling", unit="image", disable=None):
        size, is_known = (entry.height, entry.width), entry.id in truth
        found = (truth[entry.id] if is_known else predict(probe, describe(folder.read(entry)), size)).numpy()
        for label in np.flatnonzero(np.bincount(found[found >= 0])):
            mask = encode_rle(MaskCrop.around(found == label), size)
            record = {"image_id": entry.id, "category_id": stuff[label].id, "segmentation": mask}
            content["annotations"].append(record | {"model_labelled": not is_known})
    content["categories"] += [each.model_dump() for each in stuff]
    write_json(output, content)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    for name in ("panoptic", "instances", "images", "output"):
        parser.add_argument(name, type=Path)
    extend(**vars(parser.parse_args()))
