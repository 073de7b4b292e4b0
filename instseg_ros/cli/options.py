"""Options that several commands share."""

from argparse import ArgumentParser, Namespace

from instseg_ros.core.images import Image
from instseg_ros.core.settings import (
    BackendChoice,
    ModelChoice,
    Selection,
    Streaming,
    Tracking,
    add_options,
    read_options,
)
from instseg_ros.models.loading import LoadedModel, load_model
from instseg_ros.pipeline.segmenter import Segmenter
from instseg_ros.pipeline.tracker import Tracker


def add_segmenter_options(parser: ArgumentParser) -> None:
    add_options(parser, ModelChoice, BackendChoice, Selection, Streaming)


def make_segmenter(arguments: Namespace, loaded: LoadedModel | None = None) -> Segmenter:
    settings = read_options(arguments, BackendChoice, Selection)
    return Segmenter(loaded, **settings) if loaded else Segmenter(arguments.model, arguments.weights, **settings)


def make_tracker(
    arguments: Namespace, frame: Image, loaded: LoadedModel | None = None, seed_model: str = ""
) -> Tracker:
    """With engines for frames like this one."""
    loaded = loaded or load_model(arguments.model, arguments.weights)
    settings = read_options(arguments, BackendChoice, Tracking)
    return Tracker(loaded, frame_size=frame.shape[:2], seed_model=seed_model, **settings)
