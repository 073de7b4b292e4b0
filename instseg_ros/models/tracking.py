"""The interface between a tracker's family and everything that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from instseg_ros.core.errors import InputError
from instseg_ros.core.images import Image
from instseg_ros.core.instances import TrackState
from instseg_ros.models.base import Network, Stages

USUAL_FRAME = 480, 640
Points = NDArray[np.float64]  # [N, 2]: x and y in a frame's pixels


class Engine(NamedTuple):
    """A tracker's stages, compiled for one shape of frame."""

    stages: Stages
    prepare: Callable[[Image], Tensor]  # from a frame of any size to the stages' input
    size: tuple[int, int]  # of that input
    device: torch.device


class Sighting(NamedTuple):
    state: TrackState
    score: float = 0
    mask: NDArray[np.float32] | None = None  # probabilities over the whole frame, at any resolution


class Tracks(ABC):
    """The objects that are followed through one camera's frames, by id."""

    @abstractmethod
    def add(self, bgr: Image, masks: Mapping[int, Image]) -> None:
        """Start tracks from uint8 masks of the frame's size, 255 on the object. If this fails, none is added."""

    @abstractmethod
    def mask_in_box(self, bgr: Image, corners: Points) -> NDArray[np.float32]:
        """Probabilities for the object between a top left and a bottom right corner."""

    def mask_at(self, bgr: Image, clicks: Points) -> NDArray[np.float32]:
        """Probabilities for the object that the points lie on."""
        raise InputError("this tracker cannot tell an object from a click; give a box, or set seed_model to sam2")

    @abstractmethod
    def step(self, bgr: Image, ids: Collection[int]) -> dict[int, Sighting]:
        """Move those tracks on to the next frame."""

    @abstractmethod
    def remove(self, track_id: int) -> None: ...


class TrackerModel(Network):
    @abstractmethod
    def working_size(self, height: int, width: int) -> tuple[int, int]:
        """The stages' input size for such frames."""

    @abstractmethod
    def tracks(self, engine: Engine, learns: bool, patience: int) -> Tracks:
        """No objects yet. A track is lost after `patience` frames unseen, and adapts to its object if it `learns`."""
