"""Results as vision_msgs 4, where that package is installed."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import Header

from instseg_ros.core.instances import Instances
from instseg_ros.ros.geometry import box_pose, box_size, centroid
from instseg_ros.ros.topics import Makers
from instseg_ros.spatial.objects import Object3D

IS_INSTALLED = find_spec("vision_msgs") is not None
if IS_INSTALLED:
    from vision_msgs import msg


def _detections(kind: Any, header: Header, instances: Instances) -> list[Any]:
    return [
        kind(
            header=header,
            id=str(number),
            results=[msg.ObjectHypothesisWithPose(hypothesis=msg.ObjectHypothesis(class_id=name, score=score))],
        )
        for number, name, score in zip(instances.ids, instances.names, instances.scores.tolist(), strict=True)
    ]


def _flat(header: Header, instances: Instances, _: object) -> Any:
    if instances.states:
        instances = instances[[not state for state in instances.states]]  # a detection has no way to say "unseen"
    detections = _detections(msg.Detection2D, header, instances)
    for detection, (left, top, right, bottom) in zip(detections, instances.boxes.tolist(), strict=True):
        box = detection.bbox
        box.center.position.x, box.center.position.y = (left + right) / 2, (top + bottom) / 2
        box.size_x, box.size_y = right - left, bottom - top
    return msg.Detection2DArray(header=header, detections=detections)


def _solid(header: Header, instances: Instances, objects: Sequence[Object3D]) -> Any:
    detections = []
    for detection, found in zip(_detections(msg.Detection3D, header, instances), objects, strict=True):
        if found.is_located:
            detection.bbox = msg.BoundingBox3D(center=box_pose(found), size=box_size(found))
            pose = detection.results[0].pose.pose
            pose.position, pose.orientation = centroid(found), detection.bbox.center.orientation
            detections.append(detection)
    return msg.Detection3DArray(header=header, detections=detections)


FLAT: Makers = {"detections": (msg.Detection2DArray, _flat, 10)} if IS_INSTALLED else {}
SOLID: Makers = {"detections_3d": (msg.Detection3DArray, _solid, 10)} if IS_INSTALLED else {}


class Labels:
    """What the values of ~/class_image mean, kept for late subscribers."""

    def __init__(self, node: Node) -> None:
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._publisher = node.create_publisher(msg.LabelInfo, "~/label_info", latched) if IS_INSTALLED else None
        self._clock = node.get_clock()

    def publish(self, class_names: Sequence[str], threshold: float) -> None:
        if self._publisher:
            names = enumerate(("background", *class_names))
            class_map = [msg.VisionClass(class_id=value, class_name=name) for value, name in names]
            header = Header(stamp=self._clock.now().to_msg())
            self._publisher.publish(msg.LabelInfo(header=header, class_map=class_map, threshold=float(threshold)))
