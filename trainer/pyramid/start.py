"""The network that training starts from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from instseg_ros.core.config import read_model_file
from instseg_ros.core.errors import ModelError
from instseg_ros.core.settings import find_class
from instseg_ros.models.base import Network
from instseg_ros.models.loading import LoadedModel, build_network, load_model
from instseg_ros.models.pyramid import PyramidModel
from instseg_ros.models.registry import model_class
from instseg_ros.models.yolact import Yolact

from ..settings import Training

_UPFEATURE = "prediction_layers.0.upfeature.0", "fpn.upfeature"  # YOLACT's name, and `StarterPyramid`'s


def starting_model(model: str, weights: str, settings: Training) -> LoadedModel:
    """A layout that starts from a trunk or a backbone takes that from `weights`, or else from the default model."""
    fields = {} if settings.start == "model" or Path(model).suffix.lower() == ".safetensors" else read_model_file(model)
    if "family" not in fields or not issubclass(model_class(str(fields["family"])), PyramidModel):
        start = load_model(model, weights)
        if isinstance(start.model, PyramidModel) and settings.start != "model":
            raise ModelError(f"--start {settings.start} takes a layout as --model, and a checkpoint as --weights")
        return start
    is_described = not weights or weights.lower().endswith(".safetensors")
    donor = (
        load_model("yolactedge") if not weights else load_model(weights) if is_described else load_model(model, weights)
    )
    # A backbone goes with its own input and strides. The data's classes replace these later.
    inherited = {"early_stride": False} | donor.model.config.model_dump()
    fields |= {name: inherited[name] for name in ("class_names", "pixel_mean", "pixel_std", "early_stride")}
    if model_class(fields["family"]).config_class.model_fields["stuff_names"].is_required():
        fields["stuff_names"] = inherited["stuff_names"] or ("stuff",)
    torch.manual_seed(settings.seed)
    network = cast(PyramidModel, build_network(fields | {"category_ids": None}, f"model {model}"))
    needed = ("backbone.", "fpn.") if settings.start == "trunk" else ("backbone.",)
    offered = {
        name: each
        for name, each in _tensors(donor.model).items()
        if settings.start == "trunk" or name.startswith(needed)
    }
    taken = _take(network, offered)
    if missing := [name for name in network.state_dict() if name.startswith(needed) and name not in taken]:
        raise ModelError(
            f"the {settings.start} of {weights or 'yolactedge'} does not fit {model} (first: {missing[0]}); "
            "give other --weights"
        )
    calibration = {name.replace(*_UPFEATURE): each for name, each in donor.calibration.items()}
    return LoadedModel(network.eval(), calibration, donor.backbone)


def with_classes(start: LoadedModel, seed: int, **changes: Any) -> LoadedModel:
    """For other classes. Those that it knows keep their weights."""
    old = cast(PyramidModel, start.model)
    torch.manual_seed(seed)
    new = cast(PyramidModel, build_network(old.config.model_dump() | changes, "the model for this data"))
    known, layers = old.class_rows(), new.class_rows()
    _take(new, {name: each for name, each in old.state_dict().items() if name.rpartition(".")[0] not in layers})
    for layer, names in layers.items():
        for row, name in enumerate(names):
            for source in find_class(name, known[layer])[:1]:
                for part in (f"{layer}.weight", f"{layer}.bias"):
                    new.get_parameter(part).data[row] = old.get_parameter(part)[source]
    return LoadedModel(new.eval(), start.calibration, start.backbone)


def _tensors(donor: Network) -> dict[str, Tensor]:
    tensors = {name.replace(*_UPFEATURE): each for name, each in donor.state_dict().items()}
    if isinstance(donor, Yolact):  # a cell's logit is its priors' mean lead over the background
        for part in ("weight", "bias"):
            rows = tensors[f"prediction_layers.0.conf_layer.{part}"].unflatten(0, (donor.config.priors_per_cell, -1))
            tensors[f"classifier.{part}"] = (rows[:, 1:] - rows[:, :1]).mean(0)
    return tensors


def _take(network: Network, offered: Mapping[str, Tensor]) -> set[str]:
    """Copy the tensors that fit, and return their names."""
    wanted = network.state_dict()
    fitting = {name: each for name, each in offered.items() if name in wanted and each.shape == wanted[name].shape}
    network.load_state_dict(fitting, strict=False)
    return set(fitting)
