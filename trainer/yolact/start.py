"""The network that training starts from, and the checkpoint that it becomes."""

import copy
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import nn

from instseg_ros.core.settings import find_class, validate
from instseg_ros.models.loading import LoadedModel
from instseg_ros.models.yolact import Yolact, YolactConfig
from instseg_ros.nn.stage import fold_batch_norms

_BACKGROUND_LEAD = 6.6  # of its logit over all classes together: an untrained prior is an object 1 time in 700


class _Normalised(nn.Sequential):
    """A convolution with a batch norm that only training sees."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__(OrderedDict(conv=conv, norm=nn.BatchNorm2d(conv.out_channels, momentum=0.03)))


def with_classes(loaded: LoadedModel, class_names: Sequence[str], **changes: Any) -> tuple[LoadedModel, list[str]]:
    """The model for other classes, and the names of those that keep what it knew of them."""
    model = copy.deepcopy(cast(Yolact, loaded.model))
    known = model.config.class_names
    matches = [find_class(name, known) for name in class_names]
    rows = [found[0] if found else len(known) for found in matches]
    _pick_classes(model.get_submodule("prediction_layers.0.conf_layer"), len(known), 1, rows)
    if model.config.rescoring and changes.get("rescoring", True):
        _pick_classes(model.mask_scorer[-4], len(known), 0, rows)
    elif model.config.rescoring:
        del model.mask_scorer
    model.config = validate(YolactConfig, model.config.model_dump() | changes | {"class_names": class_names})
    kept = [name for name, found in zip(class_names, matches, strict=True) if found]
    return LoadedModel(model, loaded.calibration, loaded.backbone), kept


def _pick_classes(layer: nn.Module, count: int, leading: int, rows: list[int]) -> None:
    """Row `count` is for a new class: the average one, which already tells objects from background a little."""
    for name, parameter in list(layer.named_parameters()):
        others, classes = parameter.unflatten(0, (-1, leading + count)).split([leading, count], 1)
        picked = torch.cat((others, torch.cat((classes, classes.mean(1, keepdim=True)), 1)[:, rows]), 1).flatten(0, 1)
        setattr(layer, name, nn.Parameter(picked, False))
        cast(nn.Conv2d, layer).out_channels = len(picked)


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
