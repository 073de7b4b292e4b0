"""Options that several commands share."""

from argparse import ArgumentParser, Namespace

from instseg_ros.core.settings import BackendChoice, ModelChoice, Selection, Streaming, add_options, read_options
from instseg_ros.models.loading import LoadedModel
from instseg_ros.pipeline.segmenter import Segmenter


def add_segmenter_options(parser: ArgumentParser) -> None:
    add_options(parser, ModelChoice, BackendChoice, Selection, Streaming)


def make_segmenter(arguments: Namespace, loaded: LoadedModel | None = None) -> Segmenter:
    settings = read_options(arguments, BackendChoice, Selection)
    return Segmenter(loaded, **settings) if loaded else Segmenter(arguments.model, arguments.weights, **settings)
