"""The tracker node's work: seeds and camera frames in, tracks out."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, count

import numpy as np
from std_srvs.srv import Trigger

from instseg_ros.core.errors import InputError
from instseg_ros.core.images import Image
from instseg_ros.core.instances import MAX_ID
from instseg_ros.core.settings import BackendChoice, ModelChoice, Seeding, TrackerNodeSettings, part
from instseg_ros.core.settings import Tracking as TrackingSettings
from instseg_ros.io.sensors import seconds, to_bgr, to_mask
from instseg_ros.pipeline.tracker import Tracker
from instseg_ros.ros.deferred import on_worker
from instseg_ros.ros.history import Frame, History
from instseg_ros.ros.images import is_given
from instseg_ros.ros.lifecycle import ManagedNode, Work
from instseg_ros.ros.link import Link
from instseg_ros.ros.messages import decode_crop
from instseg_ros.ros.pairing import Arrival
from instseg_ros.srv import InitTrack, RemoveTrack

_log = logging.getLogger(__name__)
_MIN_STRIDE = 0.15  # seconds of footage that one step may skip
_CATCH_UP_SPEED = 3  # times the camera's


class Tracking(Work):
    """All but `_on_image` and `swap` runs on the worker's thread."""

    settings_class = TrackerNodeSettings

    def __init__(self, node: ManagedNode, model: Tracker) -> None:
        self._worker, self._history = node.worker, History(node.settings.history)
        self._link = Link(node, "", "tracks", self._on_image)
        self._step_seconds, self._ids = 0.0, count()
        self._use(model)
        node.services_later.add(RemoveTrack, "~/remove", on_worker(self._worker, self._remove))
        node.services_later.add(Trigger, "~/reset", on_worker(self._worker, self._reset))
        node.services_later.add(InitTrack, "~/init", on_worker(self._worker, self._init))
        _log.info("ready for images on %s", self._link.topic)

    @staticmethod
    def load(settings: TrackerNodeSettings) -> Tracker:
        options = part(settings, ModelChoice, BackendChoice, Seeding, TrackingSettings)
        return Tracker(frame_size=(settings.image_height, settings.image_width), **options)

    def swap(self, model: Tracker) -> None:
        self._worker.add_request(partial(self._use, model))

    def _use(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._reached: Frame | None = None  # the last frame that the tracks have seen
        self._link.health.facts = {"backend": tracker.backend, "precision": tracker.precision}

    def _on_image(self, arrival: Arrival) -> None:
        if self._worker.offer(self, partial(self._process, self._history.add(arrival.message))):
            self._link.health.count("frames_dropped")

    def _process(self, frame: Frame) -> None:
        if self._reached and frame.number <= self._reached.number:  # a seed has overtaken it
            self._link.health.count("frames_dropped")
            return
        try:
            opened = self._link.open(Arrival(frame.message, frame.received))
            self._approach(frame)
            self._tracker.prepare(*opened.bgr.shape[:2])
            started = time.monotonic()
            tracks = self._tracker(opened.bgr)
            self._step_seconds = time.monotonic() - started
            self._link.publish(opened, tracks)
        except Exception as error:
            self._link.give_up(error)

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
        if is_given(request.mask) + bool(len(request.box)) + bool(len(request.clicks)) + has_instance != 1:
            raise InputError("give exactly one of mask, box, clicks and instance")
        if len(request.box):
            return self._tracker.mask_in_box(bgr, request.box)
        if len(request.clicks):
            return self._tracker.mask_at(bgr, request.clicks)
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
