"""Another tool's ONNX file in a node process."""

import numpy as np
import pytest

pytest.importorskip("rclpy")

from sensor_msgs.msg import CameraInfo, Image

from exports import picture, write_detr, write_yolo
from instseg_ros.msg import Object3DArray
from instseg_ros.ros.images import to_message
from instseg_ros.ros.messages import decode_instances
from instseg_ros.srv import LoadModel
from peer import camera_info, flat_depth, node_with, running
from support import iou


def test_masks_ids_and_3d_come_from_a_file_and_another_replaces_it(tmp_path):
    size = 480, 640
    (first, _), (second, masks) = (picture(size, red=(across, 0.5)) for across in (0.48, 0.5))
    with running(node_with(model=write_yolo(tmp_path / "yolo.onnx")), "/imported") as peer, peer.camera() as camera:
        objects, images = peer.listen(Object3DArray, "yolactedge/objects"), peer.listen(Image, "yolactedge/class_image")
        depth, info = (peer.node.create_publisher(*each, 1) for each in ((Image, "depth"), (CameraInfo, "camera_info")))

        def show(bgr):
            return decode_instances(peer.result_of(camera, to_message(bgr, peer.header())))

        def show_with_depth():
            info.publish(camera_info(size))
            depth.publish(flat_depth(header := peer.header(), size))
            camera.publish(to_message(second, header))

        earlier, result = show(first), show(second)
        assert (result.names, result.track_ids.tolist()) == (["red"], earlier.track_ids.tolist())
        assert iou(result.masks()[0], masks["red"]) > 0.92
        peer.until(lambda: objects and images, show_with_depth)
        centroid = objects[-1].objects[0].centroid
        assert (centroid.x, centroid.y, centroid.z) == pytest.approx((0, 0, 0.75), abs=0.005)
        assert iou(np.frombuffer(images[-1].data, "<u2").reshape(size) == 1, masks["red"]) > 0.85

        assert peer.call(LoadModel, "load_model", model=str(write_detr(tmp_path / "detr.onnx"))).success
        assert show(second).names == ["class_0"]
