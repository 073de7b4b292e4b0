"""The segmentation node's work: camera frames in, masks out."""

import logging
import time
from contextlib import ExitStack
from functools import partial

from rclpy.node import Node
from sensor_msgs.msg import CompressedImage, Image

from instseg_ros.core.settings import NodeSettings, Selection, Streaming
from instseg_ros.msg import InstanceArray
from instseg_ros.pipeline.segmenter import Segmenter
from instseg_ros.ros.health import Health
from instseg_ros.ros.images import to_bgr
from instseg_ros.ros.messages import seconds
from instseg_ros.ros.outputs import Outputs
from instseg_ros.ros.parameters import declare_parameters, on_change
from instseg_ros.ros.service import SegmentService
from instseg_ros.ros.subscription import CameraSubscription
from instseg_ros.ros.worker import Worker

_log = logging.getLogger(__name__)


class Segmentation:
    def __init__(self, node: Node, resources: ExitStack) -> None:
        settings = declare_parameters(node, NodeSettings, live=(*Selection.model_fields, *Streaming.model_fields))
        _log.info("loading %s", settings.weights or settings.model)
        self._segmenter = segmenter = Segmenter(**settings.model_dump(exclude={"keyframe_interval", "reliability"}))
        self._stream = segmenter.stream(settings.keyframe_interval)
        on_change(node, NodeSettings, self._apply)

        self._outputs = Outputs(node, "instances")
        self._worker = Worker()
        resources.callback(self._worker.stop)
        self._service = SegmentService(node, self._worker, segmenter)
        camera = CameraSubscription(node, settings.reliability, self._on_image)
        facts = {
            "model": settings.model,
            "backend": segmenter.backend,
            "precision": segmenter.precision,
            "propagation": "available" if segmenter.propagates else "no flow weights",
        }
        self._health = Health(node, facts, lambda: camera.problem)
        _log.info("ready for images on %s", camera.topic)

    def _apply(self, settings: NodeSettings) -> None:
        self._segmenter.select(**settings.model_dump(include=set(Selection.model_fields)))
        self._stream.keyframe_interval = settings.keyframe_interval

    def _on_image(self, message: Image | CompressedImage) -> None:
        self._health.count("received")
        if not (self._service.wants_frame or self._outputs.are_wanted):
            self._health.count("idle")
        elif self._worker.offer_frame(partial(self._process, message, time.monotonic())):
            self._health.count("dropped")

    def _process(self, message: Image | CompressedImage, received: float) -> None:
        try:
            self._service.frame_done(received, self._segment(message, received))
        except Exception as error:  # the node lives on, and publishes nothing that could pass for an empty scene
            self._health.lost(error)
            self._service.frame_done(received, error)

    def _segment(self, message: Image | CompressedImage, received: float) -> InstanceArray:
        started, stamp = time.monotonic(), seconds(message.header.stamp)
        bgr = to_bgr(message)
        instances = self._stream(bgr, stamp or received)  # some cameras leave the stamp at zero
        result = self._outputs.publish(instances, message.header)
        self._health.processed(instances.keyframe, started, stamp, received)
        self._outputs.publish_pictures(bgr, instances, message.header)
        return result
