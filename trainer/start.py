"""The network that training starts from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from instseg_ros.core.config import read_model_file
from instseg_ros.core.errors import ModelError
from instseg_ros.models.base import Network
from instseg_ros.models.classifiers import read_classifier
from instseg_ros.models.hub import BUNDLED, locate_weights
from instseg_ros.models.loading import LoadedModel, build_network, load_model
from instseg_ros.models.pyramid import PyramidModel
from instseg_ros.models.registry import model_class
from instseg_ros.models.yolact import Yolact

from .settings import Training

_UPFEATURE = "prediction_layers.0.upfeature.0", "fpn.upfeature"  # YOLACT's name, and `StarterPyramid`'s


def starting_model(model: str, weights: str, settings: Training) -> LoadedModel:
    """A layout that starts from a trunk or a backbone takes that from `weights`, or else from the default model."""
    fields = {} if settings.start == "model" or Path(model).suffix.lower() == ".safetensors" else read_model_file(model)
    families = (PyramidModel, Yolact) if settings.start == "backbone" else PyramidModel
    if "family" not in fields or not issubclass(model_class(str(fields["family"])), families):
        start = load_model(model, weights)
        if isinstance(start.model, PyramidModel) and settings.start != "model":
            raise ModelError(f"--start {settings.start} takes a layout as --model, and a checkpoint as --weights")
        return start
    torch.manual_seed(settings.seed)
    if "backbone_weights" in fields and settings.start == "backbone" and not weights:
        return _on_classifier(model, fields)
    donor = _donor(model, weights, fields)
    config_fields = model_class(fields["family"]).config_class.model_fields
    # A backbone goes with its own input and strides. The data's classes replace these later.
    inherited = {"early_stride": False} | donor.model.config.model_dump()
    fields |= {name: inherited[name] for name in ("class_names", "pixel_mean", "pixel_std")}
    if "early_stride" in config_fields:
        fields["early_stride"] = inherited["early_stride"]
    if config_fields["stuff_names"].is_required():
        fields["stuff_names"] = inherited["stuff_names"] or ("stuff",)
    network = build_network(fields | {"category_ids": None}, f"model {model}")
    needed = ("backbone.", "fpn.") if settings.start == "trunk" else ("backbone.",)
    offered = {
        name: each
        for name, each in _tensors(donor.model).items()
        if settings.start == "trunk" or name.startswith(needed)
    }
    _take_all(network, offered, needed, f"the {settings.start} of {weights or 'yolactedge'} does not fit {model}")
    calibration = {name.replace(*_UPFEATURE): each for name, each in donor.calibration.items()}
    return LoadedModel(network.eval(), calibration, donor.backbone)


def _on_classifier(model: str, fields: dict[str, Any]) -> LoadedModel:
    """The layout on the ImageNet backbone that it names."""
    network = build_network(fields | {"class_names": ("object",), "category_ids": None}, f"model {model}")
    offered = read_classifier(locate_weights(fields["backbone_weights"]))
    _take_all(network, offered, ("backbone.",), f"{fields['backbone_weights']} does not fit {model}")
    return LoadedModel(network.eval())


def _take_all(network: Network, offered: Mapping[str, Tensor], needed: tuple[str, ...], refusal: str) -> None:
    taken = take(network, offered)
    if missing := [name for name in network.state_dict() if name.startswith(needed) and name not in taken]:
        raise ModelError(f"{refusal} (first: {missing[0]}); give other --weights")


def _donor(model: str, weights: str, fields: dict[str, Any]) -> LoadedModel:
    if weights:
        return load_model(weights) if weights.lower().endswith(".safetensors") else load_model(model, weights)
    # The authors' YOLACTs come with backbones that the default model has no stand-in for.
    has_its_own = fields["family"] == "yolact" and not fields.get("weights", BUNDLED).startswith(BUNDLED)
    return load_model(model if has_its_own else "yolactedge")


def _tensors(donor: Network) -> dict[str, Tensor]:
    tensors = {name.replace(*_UPFEATURE): each for name, each in donor.state_dict().items()}
    if isinstance(donor, Yolact):  # a cell's logit is its priors' mean lead over the background
        for part in ("weight", "bias"):
            rows = tensors[f"prediction_layers.0.conf_layer.{part}"].unflatten(0, (donor.config.priors_per_cell, -1))
            tensors[f"classifier.{part}"] = (rows[:, 1:] - rows[:, :1]).mean(0)
    return tensors


def take(network: Network, offered: Mapping[str, Tensor]) -> set[str]:
    """Copy the tensors that fit, and return their names."""
    wanted = network.state_dict()
    fitting = {name: each for name, each in offered.items() if name in wanted and each.shape == wanted[name].shape}
    network.load_state_dict(fitting, strict=False)
    return set(fitting)
