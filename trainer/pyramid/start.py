"""A starting model, for the data's classes."""

from typing import Any, cast

import torch

from instseg_ros.core.settings import find_class
from instseg_ros.models.loading import LoadedModel, build_network
from instseg_ros.models.pyramid import PyramidModel

from ..start import take


def with_classes(start: LoadedModel, seed: int, **changes: Any) -> LoadedModel:
    """For other classes. Those that it knows keep their weights."""
    old = cast(PyramidModel, start.model)
    torch.manual_seed(seed)
    new = cast(PyramidModel, build_network(old.config.model_dump() | changes, "the model for this data"))
    known, layers = old.class_rows(), new.class_rows()
    take(new, {name: each for name, each in old.state_dict().items() if name.rpartition(".")[0] not in layers})
    for layer, names in layers.items():
        for row, name in enumerate(names):
            for source in find_class(name, known[layer])[:1]:
                for part in (f"{layer}.weight", f"{layer}.bias"):
                    new.get_parameter(part).data[row] = old.get_parameter(part)[source]
    return LoadedModel(new.eval(), start.calibration, start.backbone)
