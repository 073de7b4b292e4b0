"""The network that training starts from, and the checkpoint that it becomes."""

import copy
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import nn

from instseg_ros.core.settings import find_class
from instseg_ros.models.loading import LoadedModel
from instseg_ros.models.yolact import Yolact
from instseg_ros.nn.stage import fold_batch_norms

_BACKGROUND_LEAD = 6.6  # of its logit over all classes together: an untrained prior is an object 1 time in 700


class _Normalised(nn.Sequential):
    """A convolution with a batch norm that only training sees."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__(OrderedDict(conv=conv, norm=nn.BatchNorm2d(conv.out_channels, momentum=0.03)))


def with_classes(loaded: LoadedModel, class_names: Sequence[str], **changes: Any) -> tuple[LoadedModel, list[str]]:
    """The model for other classes, and the names of those that keep what it knew of them."""
    model = copy.deepcopy(cast(Yolact, loaded.model))
    head, known = model.prediction_layers[0], model.config.class_names
    old = cast(nn.Conv2d, head.conf_layer)
    assert old.bias is not None
    weight, bias = (each.unflatten(0, (-1, len(known) + 1)) for each in (old.weight, old.bias))
    matches = [find_class(name, known) for name in class_names]
    rows = [0, *(found[0] + 1 if found else len(known) + 1 for found in matches)]
    # A new class starts as the average one, which already tells objects from background a little.
    weight, bias = (
        torch.cat((each, each[:, 1:].mean(1, keepdim=True)), 1)[:, rows].flatten(0, 1) for each in (weight, bias)
    )
    old.weight, old.bias, old.out_channels = nn.Parameter(weight, False), nn.Parameter(bias, False), len(bias)
    model.config = model.config_class.model_validate(model.config.model_dump() | changes | {"class_names": class_names})
    kept = [name for name, found in zip(class_names, matches, strict=True) if found]
    return LoadedModel(model, loaded.calibration, loaded.backbone), kept


def forget_heads(model: Yolact, normalise: bool) -> None:
    """Keep only the backbone. Batch norms, if wanted, follow each FPN and protonet convolution."""
    for part in (model.fpn, model.proto_net, model.prediction_layers):
        for name, layer in list(part.named_modules()):
            if isinstance(layer, nn.Conv2d):
                assert layer.bias is not None
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
                # P6 and P7 can have too few cells for statistics.
                if normalise and part is not model.prediction_layers and "downsample" not in name:
                    part.set_submodule(name, _Normalised(layer))
    if normalise:
        head = model.prediction_layers[0]
        for name in ("bbox_layer", "conf_layer"):
            head.get_parameter(f"{name}.weight").data.mul_(0.1)
        classes = len(model.config.class_names)
        head.get_parameter("conf_layer.bias").data[:: classes + 1] = _BACKGROUND_LEAD + torch.tensor(classes).log()


def servable(model: Yolact) -> Yolact:
    """A copy with the published layers, rounded as it will be stored."""
    model = copy.deepcopy(model).cpu().eval().requires_grad_(False).to(memory_format=torch.contiguous_format)
    for name, layer in list(model.named_modules()):
        if isinstance(layer, _Normalised):
            fold_batch_norms(layer)
            model.set_submodule(name, layer[0])
    for part in (model.fpn, model.proto_net, model.prediction_layers):
        part.half().float()
    return model
