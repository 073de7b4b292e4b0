"""The segmentation node's work: cameras' frames in, masks out."""

import logging
import threading
from collections import defaultdict
from functools import partial
from typing import NamedTuple

from instseg_ros.core.errors import InputError
from instseg_ros.core.settings import (
    BackendChoice,
    ModelChoice,
    NodeSettings,
    Selection,
    Streaming,
    find_classes,
    part,
)
from instseg_ros.pipeline.segmenter import Segmenter
from instseg_ros.pipeline.stream import Stream
from instseg_ros.ros.lifecycle import ManagedNode, Work
from instseg_ros.ros.link import Link, Opened
from instseg_ros.ros.pairing import Arrival
from instseg_ros.ros.service import SegmentService
from instseg_ros.ros.vision import Labels

_log = logging.getLogger(__name__)


class _Serving(NamedTuple):
    """Replaced as a whole, so that no frame meets one model with another's keyframe."""

    segmenter: Segmenter
    streams: dict[str, Stream]


class Segmentation(Work):
    settings_class = NodeSettings
    live = (*Work.live, *Selection.model_fields, *Streaming.model_fields)

    def __init__(self, node: ManagedNode, model: Segmenter) -> None:
        self._node, self._labels = node, Labels(node)
        self._waiting: dict[str, Arrival] = {}
        self._lock = threading.Lock()
        cameras = node.settings.cameras or ("",)
        self._links = {name: Link(node, name, "instances", partial(self._on_image, name)) for name in cameras}
        self._serving = _Serving(model, {})
        self.swap(model)
        self._services = {
            name: SegmentService(node, f"~/{link.prefix}segment", lambda bgr: self._serving.segmenter(bgr))
            for name, link in self._links.items()
        }
        _log.info("ready for images on %s", ", ".join(link.topic for link in self._links.values()))

    @staticmethod
    def load(settings: NodeSettings) -> Segmenter:
        segmenter = Segmenter(**part(settings, ModelChoice, BackendChoice, Selection))
        segmenter.prepare(batch=_batch_size(settings, segmenter))
        return segmenter

    def swap(self, model: Segmenter) -> None:
        serving = _Serving(model, {name: model.stream(1) for name in self._links})
        self._configure(serving, self._node.settings)
        for name, old in self._serving.streams.items():
            serving.streams[name].identities.follow(old.identities)
        self._serving = serving
        for link in self._links.values():
            propagation = "available" if model.propagates else "no flow weights"
            link.health.facts = {"backend": model.backend, "precision": model.precision, "propagation": propagation}

    def apply(self, settings: NodeSettings) -> None:
        self._configure(self._serving, settings)

    def _configure(self, serving: _Serving, settings: NodeSettings) -> None:
        segmenter = serving.segmenter
        masked, kept = (find_classes(each, segmenter.class_names) for each in (settings.mask_classes, settings.classes))
        if kept and (unseen := masked - kept):
            raise InputError(f"mask_classes has {segmenter.class_names[min(unseen)]!r}, which classes leaves out")
        segmenter.select(**part(settings, Selection))
        for stream in serving.streams.values():
            stream.keyframe_interval = settings.keyframe_interval
        self._labels.publish(segmenter.class_names, settings.score_threshold)

    def _on_image(self, camera: str, arrival: Arrival) -> None:
        link = self._links[camera]
        if not (self._services[camera].wants_frame or link.is_wanted):
            link.health.count("frames_idle")
            return
        with self._lock:
            if camera in self._waiting:
                link.health.count("frames_dropped")
            self._waiting[camera] = arrival
        self._node.worker.offer(camera, partial(self._take_turn, camera))

    def _take_turn(self, camera: str) -> None:
        serving = self._serving
        batch = _batch_size(self._node.settings, serving.segmenter)
        with self._lock:
            taken = {name: self._waiting.pop(name) for name in list(self._waiting) if name == camera or batch > 1}
        by_size: dict[tuple[int, ...], dict[str, Opened]] = defaultdict(dict)
        for name, arrival in taken.items():
            try:
                frame = self._links[name].open(arrival)
                by_size[frame.bgr.shape][name] = frame
            except Exception as error:
                self._give_up(name, arrival, error)
        for frames in by_size.values():
            self._segment(serving, frames, batch if len(frames) > 1 else 1)

    def _segment(self, serving: _Serving, frames: dict[str, Opened], batch: int) -> None:
        try:
            streams, opened = [serving.streams[name] for name in frames], list(frames.values())
            images, stamps = [each.bgr for each in opened], [each.arrival.time for each in opened]
            results = Stream.advance(streams, images, stamps, batch, lambda: all(map(self._waiting.get, frames)))
            if not results:
                for name in frames:
                    self._links[name].health.count("frames_dropped")
                return
            for name, instances in zip(list(frames), results, strict=True):
                outcome = self._links[name].publish(frames[name], instances)
                self._services[name].frame_done(frames.pop(name).arrival.received, outcome)
        except Exception as error:
            for name, frame in frames.items():
                self._give_up(name, frame.arrival, error)

    def _give_up(self, camera: str, arrival: Arrival, error: Exception) -> None:
        self._links[camera].give_up(error)
        self._services[camera].frame_done(arrival.received, error)


def _batch_size(settings: NodeSettings, segmenter: Segmenter) -> int:
    batches = segmenter.is_on_gpu if settings.batching == "auto" else settings.batching == "always"
    return max(len(settings.cameras), 1) if batches else 1
