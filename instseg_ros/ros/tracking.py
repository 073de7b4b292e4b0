"""The tracker node's work: seeds and camera frames in, tracks out."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain, count

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import CompressedImage
from sensor_msgs.msg import Image as ImageMessage
from std_srvs.srv import Trigger

from instseg_ros.core.errors import InputError
from instseg_ros.core.images import Image
from instseg_ros.core.instances import MAX_ID
from instseg_ros.core.settings import TrackerNodeSettings
from instseg_ros.pipeline.tracker import Tracker
from instseg_ros.ros.deferred import on_worker, serve_later
from instseg_ros.ros.health import Health
from instseg_ros.ros.history import Frame, History
from instseg_ros.ros.images import is_given, to_bgr, to_mask
from instseg_ros.ros.messages import decode_crop, seconds
from instseg_ros.ros.outputs import Outputs
from instseg_ros.ros.parameters import declare_parameters
from instseg_ros.ros.subscription import CameraSubscription
from instseg_ros.ros.worker import Worker
from instseg_ros.srv import InitTrack, RemoveTrack

_log = logging.getLogger(__name__)
_MIN_STRIDE = 0.15  # seconds of footage that one step may skip
_CATCH_UP_SPEED = 3  # times the camera's


class Tracking:
    """All but `_on_image` runs on the worker's thread."""

    def __init__(self, node: Node, resources: ExitStack) -> None:
        settings = declare_parameters(node, TrackerNodeSettings)
        _log.info("loading %s", settings.weights or settings.model)
        options = settings.model_dump(exclude={"history", "reliability", "image_height", "image_width"})
        self._tracker = tracker = Tracker(frame_size=(settings.image_height, settings.image_width), **options)
        self._history, self._outputs = History(settings.history), Outputs(node, "tracks")
        self._reached: Frame | None = None  # the last frame that the tracks have seen
        self._step_seconds, self._ids = 0.0, count()
        self._worker = Worker()
        resources.callback(self._worker.stop)
        camera = CameraSubscription(node, settings.reliability, self._on_image)
        facts = {"model": settings.model, "backend": tracker.backend, "precision": tracker.precision}
        self._health = Health(node, facts, lambda: camera.problem)
        serve_later(node, RemoveTrack, "~/remove", on_worker(self._worker, self._remove))
        serve_later(node, Trigger, "~/reset", on_worker(self._worker, self._reset))
        serve_later(node, InitTrack, "~/init", on_worker(self._worker, self._init))
        _log.info("ready for images on %s", camera.topic)

    def _on_image(self, message: ImageMessage | CompressedImage) -> None:
        self._health.count("received")
        if self._worker.offer_frame(partial(self._process, self._history.add(message))):
            self._health.count("dropped")

    def _process(self, frame: Frame) -> None:
        if self._reached and frame.number <= self._reached.number:  # a seed has overtaken it
            self._health.count("dropped")
            return
        try:
            bgr, header = to_bgr(frame.message), frame.message.header
            self._approach(frame)
            self._tracker.prepare(*bgr.shape[:2])
            started = time.monotonic()
            tracks = self._tracker(bgr)
            self._step_seconds = time.monotonic() - started
            self._outputs.publish(tracks, header)
            self._health.processed(True, started, frame.stamp, frame.received)
            self._outputs.publish_pictures(bgr, tracks, header)
        except Exception as error:  # the node lives on, and publishes nothing that could pass for a result
            self._health.lost(error)

    def _approach(self, frame: Frame) -> None:
        """Bring the tracks up to a frame, through some of those that came while the worker was busy."""
        reached, self._reached = self._reached, frame
        if reached and reached.epoch != frame.epoch:
            self._tracker.lose_all()
        elif reached and self._tracker.states:
            for bgr in self._between(reached, frame):
                self._tracker(bgr)

    def _between(self, start: Frame, end: Frame, *also: Frame) -> Iterator[Image]:
        stride = max(_MIN_STRIDE, _CATCH_UP_SPEED * self._step_seconds)
        for frame in chain(self._history.path(start, end, stride), also):
            with suppress(InputError):  # an unreadable frame is only skipped
                yield to_bgr(frame.message)

    def _init(self, request: InitTrack.Request) -> InitTrack.Response:
        frame = self._history.find(seconds(request.stamp))
        bgr = to_bgr(frame.message)
        if not self._tracker.is_ready_for(*bgr.shape[:2]) and self._reached and frame.number < self._reached.number:
            raise InputError("frame too old: the camera has changed its size since")
        mask, instance = self._mask(request, bgr), request.instance
        if self._reached is None or frame.number > self._reached.number:
            self._approach(frame)
            self._tracker(bgr)
        assert self._reached
        later = self._between(frame, self._reached, self._reached) if frame.number < self._reached.number else ()
        number = next(each for each in (each % MAX_ID + 1 for each in self._ids) if each not in self._tracker.states)
        self._tracker.seed(bgr, mask * np.uint16(number), later, instance.class_name or "object", instance.class_id)
        return InitTrack.Response(success=True, track_id=number)

    def _mask(self, request: InitTrack.Request, bgr: Image) -> Image:
        has_instance = bool(request.instance.id or request.instance.mask_width or len(request.instance.mask))
        if is_given(request.mask) + bool(len(request.box)) + has_instance != 1:
            raise InputError("give exactly one of mask, box and instance")
        if len(request.box):
            return self._tracker.mask_in_box(bgr, request.box)
        if not has_instance:
            return to_mask(request.mask)
        crop, mask = decode_crop(request.instance, bgr.shape[:2]), np.zeros(bgr.shape[:2], np.bool_)
        mask[crop.window] = crop.pixels()
        return mask

    def _remove(self, request: RemoveTrack.Request) -> RemoveTrack.Response:
        self._tracker.remove(request.track_id)
        return RemoveTrack.Response(success=True)

    def _reset(self, _: Trigger.Request) -> Trigger.Response:
        self._tracker.reset()
        return Trigger.Response(success=True)
