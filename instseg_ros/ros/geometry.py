"""Objects in 3D as messages: our own, a point cloud, and markers for RViz."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from builtin_interfaces.msg import Duration
from geometry_msgs.msg import Point, Pose, Quaternion, Vector3
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from instseg_ros import msg
from instseg_ros.core.instances import Instances
from instseg_ros.io.drawing import class_colour
from instseg_ros.ros.images import byte_field
from instseg_ros.ros.topics import Makers
from instseg_ros.spatial.objects import Object3D
from instseg_ros.spatial.surfaces import Floats

_POINT = np.dtype([("position", "<f4", 3), ("id", "<u4")])
_POINT_FIELDS = [
    PointField(name=name, offset=4 * place, datatype=PointField.UINT32 if name == "id" else PointField.FLOAT32, count=1)
    for place, name in enumerate(("x", "y", "z", "id"))
]
_MARKER_LIFE = Duration(sec=2)  # so that a dead camera leaves none behind


def _fields(values: Floats) -> dict[str, float]:
    return dict(zip("xyzw", values.tolist(), strict=False))


def centroid(found: Object3D) -> Point:
    return Point(**_fields(found.centroid))


def box_pose(found: Object3D) -> Pose:
    return Pose(position=Point(**_fields(found.box_centre)), orientation=Quaternion(**_fields(found.box_quaternion)))


def box_size(found: Object3D) -> Vector3:
    return Vector3(**_fields(found.box_size))


def _objects(header: Header, instances: Instances, objects: Sequence[Object3D]) -> msg.Object3DArray:
    starts = accumulate((len(each.points) for each in objects), initial=0)
    columns = instances.ids, instances.labels.tolist(), instances.names, instances.scores.tolist(), objects, starts
    return msg.Object3DArray(
        header=header,
        objects=[
            msg.Object3D(
                id=number,
                class_id=label,
                class_name=name,
                score=score,
                valid_share=float(found.valid_share),
                first_point=start,
                point_count=len(found.points),
                centroid=centroid(found),
                box_pose=box_pose(found),
                box_size=box_size(found),
            )
            for number, label, name, score, found, start in zip(*columns, strict=False)
        ],
    )


def _cloud(header: Header, instances: Instances, objects: Sequence[Object3D]) -> PointCloud2:
    counts = [len(each.points) for each in objects]
    points = np.empty(sum(counts), _POINT)
    if objects:
        points["position"], points["id"] = (
            np.concatenate([each.points for each in objects]),
            np.repeat(instances.ids, counts),
        )
    return PointCloud2(
        header=header,
        height=1,
        width=len(points),
        fields=_POINT_FIELDS,
        point_step=_POINT.itemsize,
        row_step=points.nbytes,
        data=byte_field(points),
        is_dense=True,
    )


def _markers(header: Header, instances: Instances, objects: Sequence[Object3D]) -> MarkerArray:
    markers = [Marker(header=header, action=Marker.DELETEALL)]
    for number, name, found in zip(instances.ids, instances.names, objects, strict=True):
        if found.is_located:
            colour = dict(zip("bgr", (part / 255 for part in class_colour(number)), strict=True))
            common = {"header": header, "id": number, "lifetime": _MARKER_LIFE}
            size = Vector3(**_fields(np.maximum(found.box_size, 0.002)))  # RViz refuses a side of 0
            box = Marker(ns="boxes", type=Marker.CUBE, pose=box_pose(found), scale=size, **common)
            label = Marker(ns="names", type=Marker.TEXT_VIEW_FACING, text=f"{name}#{number}", **common)
            label.pose.position, label.scale.z = centroid(found), 0.04 * float(found.centroid[2])
            box.color, label.color = ColorRGBA(a=0.4, **colour), ColorRGBA(r=1.0, g=1.0, b=1.0, a=1.0)
            markers += box, label
    return MarkerArray(markers=markers)


SOLID: Makers = {
    "objects": (msg.Object3DArray, _objects, 10),
    "points": (PointCloud2, _cloud, 1),
    "markers": (MarkerArray, _markers, 1),
}
