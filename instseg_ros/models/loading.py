"""From a model's name or file to a network whose every layer has trained weights."""

import logging
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor
from torch.overrides import TorchFunctionMode

from instseg_ros.core.config import merge_fields, model_names, read_model_file
from instseg_ros.core.errors import ModelError, describe_invalid
from instseg_ros.models.base import Network
from instseg_ros.models.checkpoint import (
    BackboneSource,
    Header,
    Loan,
    digest_tensors,
    read_checkpoint,
    write_checkpoint,
)
from instseg_ros.models.classifiers import read_classifier
from instseg_ros.models.hub import HUB, locate_weights
from instseg_ros.models.registry import import_onnx, model_class
from instseg_ros.nn.stage import Calibration

_log = logging.getLogger(__name__)
# All that a named model adds to a checkpoint that describes itself: a mismatch here is refused.
_ARCHITECTURE = ("family", "backbone")
_ONNX = ".onnx"


@dataclass
class LoadedModel:
    model: Network
    calibration: Calibration = field(default_factory=dict)
    backbone: BackboneSource | None = None
    is_imported: bool = False  # from an ONNX file, so its weights are not torch's

    def save(self, path: Path, self_contained: bool = True, lender: str = "") -> None:
        """Write a checkpoint. Unless it is to be self-contained, a hub backbone stays a reference.

        So do the tensors that the `lender`'s file also has. Only files that are released together may rely on that.
        """
        if self.is_imported:
            raise ModelError("an ONNX model cannot be written as a checkpoint; its own file needs no network")
        backbone = None if self_contained else self.backbone
        tensors = {
            name: tensor
            for name, tensor in self.model.state_dict().items()
            if not (backbone and name.startswith("backbone."))
        }
        config = self.model.config.model_dump(mode="json")
        loan = _borrow(tensors, lender) if lender else None
        write_checkpoint(
            path, tensors, Header(config=config, calibration=self.calibration, backbone=backbone, loan=loan)
        )


def _borrow(tensors: dict[str, Tensor], lender: str) -> Loan:
    """Take what the lender has out of `tensors`."""
    offered = {digest_tensors({"": each.float()}): name for name, each in _read(lender).items()}
    names = {name: offered[key] for name, each in tensors.items() if (key := digest_tensors({"": each})) in offered}
    return Loan(weights=lender, names=names, digest=digest_tensors({name: tensors.pop(name) for name in names}))


def _read_loan(loan: Loan, path: Path) -> dict[str, Tensor]:
    offered = _read(loan.weights)
    tensors = {ours: offered[theirs].float() for ours, theirs in loan.names.items() if theirs in offered}
    if digest_tensors(tensors) != loan.digest:
        raise ModelError(f"{path} shares layers with another version of {loan.weights}")
    return tensors


def _read(reference: str) -> dict[str, Tensor]:
    return read_checkpoint(locate_weights(reference))[0]


def load_model(model: str | Path = "yolactedge", weights: str | Path | None = None) -> LoadedModel:
    if Path(model).suffix.lower() in (".safetensors", _ONNX):
        if weights:
            raise ModelError(f"{model} is a checkpoint with its own weights; leave `weights` empty")
        model, weights, fields = str(model), str(model), {}
    else:
        fields = read_model_file(model)
    default_weights = fields.pop("weights", None)
    if not (weights or default_weights):
        raise ModelError(
            f"model {model} names no weights; give a file as `weights`, or train it with "
            "`instseg train --start backbone`"
        )
    path = locate_weights(_expand_hub_name(str(weights or default_weights)))
    if path.suffix.lower() == _ONNX:
        if str(model).lower() in model_names():
            raise ModelError(f"{path} is a whole model, not weights for {model}; give it as `model`")
        fields.pop("description", None)
        return LoadedModel(import_onnx(path, fields), is_imported=True)
    tensors, header = read_checkpoint(path)

    if header is not None:
        if str(model).lower() in model_names():
            fields = {name: value for name, value in fields.items() if name in _ARCHITECTURE}
        fields = merge_fields(header.config, fields)
        if header.backbone:
            tensors |= read_backbone(header.backbone)
        if header.loan:
            tensors |= _read_loan(header.loan, path)
    else:
        if "class_names" not in fields:
            model = _layout_of(path)
            fields = read_model_file(model) | fields
        tensors = model_class(str(fields.get("family"))).adopt_published(tensors)
        if "backbone_weights" in fields:
            tensors |= read_classifier(locate_weights(fields["backbone_weights"]))
    with torch.device("meta"), _Uninitialised():  # no random weights exist, so none can be served
        network = build_network(fields, f"model {model}")
    _fill(network, tensors, f"{path} does not fit model {model}")
    return LoadedModel(network, header.calibration, header.backbone) if header else LoadedModel(network)


class _Uninitialised(TorchFunctionMode):
    """Skips `nn.init`, which on meta tensors does nothing but import SymPy, which slows every start."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == torch.nn.init.__name__:
            return kwargs["tensor"]
        return args[0] if func is Tensor.normal_ else func(*args, **kwargs or {})  # as `kaiming_normal_` arrives


def _layout_of(path: Path) -> str:
    """The authors' code names a checkpoint LAYOUT_EPOCH_ITERATION.pth, and nothing inside says more."""
    layout = re.sub(r"(_\d+)+$", "", path.stem.lower())
    if layout not in model_names() or "class_names" not in read_model_file(layout):
        raise ModelError(
            f"{path} does not describe its model. Give its layout as `model`: a YAML file, or a name that "
            "`instseg models` lists, such as yolact_base"
        )
    _log.info("reading %s as %s, by its name", path.name, layout)
    return layout


def _expand_hub_name(reference: str) -> str:
    """Accept OWNER/REPOSITORY for the hub files that our layouts name. Other text is never sent to the hub."""
    if reference.count("/") == 1 and not Path(reference).exists():
        known = (read_model_file(name).get("weights", "") for name in model_names())
        return next((full for full in known if full.startswith(f"{HUB}{reference}/")), reference)
    return reference


def read_backbone(source: BackboneSource) -> dict[str, Tensor]:
    path = locate_weights(source.weights)
    tensors = read_classifier(path, source.prefix)
    if digest_tensors(tensors) != source.digest:
        raise ModelError(f"{path} is not the backbone that this model was trained on; delete it to download it again")
    return tensors


def build_network(fields: dict[str, Any], subject: str) -> Network:
    """With untrained weights."""
    fields = {
        name: value for name, value in fields.items() if name not in ("description", "weights", "backbone_weights")
    }
    family = model_class(str(fields.get("family")))
    try:
        config = family.config_class.model_validate(fields)
    except ValidationError as error:
        raise ModelError(f"{subject}: {describe_invalid(error)}") from error
    return family(config)


def _fill(model: Network, tensors: dict[str, Tensor], subject: str) -> None:
    def is_weight(name: str) -> bool:
        return not name.endswith("num_batches_tracked")

    expected = model.state_dict()
    faults = {
        "missing": [name for name in expected if name not in tensors and is_weight(name)],
        "unexpected": [name for name in tensors if name not in expected and is_weight(name)],
        "of another shape": [
            f"{name} is {list(tensor.shape)}, not {list(expected[name].shape)}"
            for name, tensor in tensors.items()
            if name in expected and tensor.shape != expected[name].shape
        ],
        "not finite": [name for name, tensor in tensors.items() if not tensor.sum(dtype=torch.float32).isfinite()],
    }
    if found := [f"{len(names)} tensors {kind} (first: {names[0]})" for kind, names in faults.items() if names]:
        raise ModelError(f"{subject} with its {len(model.config.class_names)} classes: {'; '.join(found)}")
    state = {name: tensors[name].float() if is_weight(name) else torch.tensor(0) for name in expected}
    model.load_state_dict(state, assign=True)
    model.eval().requires_grad_(False)
