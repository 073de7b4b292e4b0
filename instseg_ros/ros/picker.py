"""The tracking demo's client: whenever nothing is tracked, it seeds the tracker with the detector's best instance."""

from rclpy.node import Node
from rclpy.task import Future

from instseg_ros.msg import Instance, InstanceArray
from instseg_ros.srv import InitTrack, RemoveTrack

_MIN_SCORE = 0.5
_GIVE_UP = 8  # results in which the object is not seen


class Picker:
    def __init__(self, node: Node) -> None:
        self._node, self._unseen = node, 0
        self._init = node.create_client(InitTrack, "frtm/init")
        self._remove = node.create_client(RemoveTrack, "frtm/remove")
        node.create_subscription(InstanceArray, "frtm/tracks", self._on_tracks, 10)
        self._look()

    def _look(self) -> None:
        self._detections = self._node.create_subscription(InstanceArray, "yolactedge/instances", self._on_detections, 1)

    def _on_detections(self, message: InstanceArray) -> None:
        if message.instances and (best := message.instances[0]).score > _MIN_SCORE and self._init.service_is_ready():
            self._node.destroy_subscription(self._detections)  # with no subscriber, the detector rests
            print(f"seeding the tracker with a {best.class_name}", flush=True)
            request = InitTrack.Request(stamp=message.header.stamp, instance=best)
            self._init.call_async(request).add_done_callback(self._on_reply)

    def _on_reply(self, future: Future) -> None:
        if not future.result().success:
            print(f"the seed was refused: {future.result().message}", flush=True)
            self._look()

    def _on_tracks(self, message: InstanceArray) -> None:
        self._unseen = self._unseen + 1 if any(each.state != Instance.TRACKED for each in message.instances) else 0
        if self._unseen == _GIVE_UP:
            self._remove.call_async(RemoveTrack.Request(track_id=message.instances[0].id))
            self._look()
