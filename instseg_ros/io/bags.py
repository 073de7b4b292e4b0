"""Reading images from ROS 2 bags and writing results to one, with no ROS."""

import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from mcap.reader import make_reader
from rosbags.rosbag2 import Reader, StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from instseg_ros.core.errors import InputError, first_line
from instseg_ros.core.files import DEFINITIONS
from instseg_ros.core.instances import Instances
from instseg_ros.io.frames import BAG_SUFFIXES, find_files
from instseg_ros.io.results import instance_array_fields
from instseg_ros.io.sensors import Message

_IMAGE_TYPES = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
_INSTANCE, _RESULT = "instseg_ros/msg/Instance", "instseg_ros/msg/InstanceArray"


class Recorded(NamedTuple):
    topic: str
    nanoseconds: int  # when it was recorded
    type_name: str
    content: bytes

    def message(self) -> Message:
        try:
            return typestore().deserialize_cdr(self.content, self.type_name)
        except Exception as error:  # the library's errors have no common base
            raise InputError(f"its {len(self.content)} bytes are not a whole {self.type_name}") from error


@cache
def typestore() -> Typestore:
    store = get_typestore(Stores.ROS2_JAZZY)
    for name in (_INSTANCE, _RESULT):
        store.register(get_types_from_msg((DEFINITIONS / f"{Path(name).name}.msg").read_text("utf-8"), name))
    return store


class Bag:
    """A bag's folder, or its MCAP or SQLite files without metadata.yaml."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._parts = [path] if (path / "metadata.yaml").is_file() else find_files([path], BAG_SUFFIXES)
        self.image_counts: Counter[str] = Counter()  # by topic
        for part in self._parts:
            with _naming_faults(part):
                for topic, type_name, count in _topics(part):
                    if type_name in _IMAGE_TYPES and count:
                        self.image_counts[topic] += count

    def choose_topics(self, wanted: Collection[str]) -> list[str]:
        """The bag's names for those image topics, or all of them."""
        known = {topic.lstrip("/"): topic for topic in sorted(self.image_counts)}
        if not known:
            raise InputError(f"{self._path} has no Image or CompressedImage messages")
        if missing := [topic for topic in wanted if topic.lstrip("/") not in known]:
            raise InputError(f"the bag has no images on {missing[0]}; it has them on: {', '.join(known.values())}")
        return [known[topic.lstrip("/")] for topic in wanted] or list(known.values())

    def read(self, topics: Collection[str]) -> Iterator[Recorded]:
        for part in self._parts:
            with _naming_faults(part):
                yield from (each for each in _records(part, topics) if each.type_name in _IMAGE_TYPES)


@contextmanager
def _naming_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # from either library, SQLite or a decompressor
        cure = "If recording was cut short, mend it with `mcap recover` or `ros2 bag reindex`"
        raise InputError(f"cannot read the bag {path}: {first_line(error)}. {cure}") from error


def _is_mcap(part: Path) -> bool:
    """rosbags refuses an MCAP file whose writer did not name the ros2 profile, as many robots' do not."""
    return part.is_file() and part.suffix.lower() == ".mcap"


def _topics(part: Path) -> list[tuple[str, str, int]]:
    if not _is_mcap(part):
        with Reader(part) as reader:
            return [(each.topic, each.msgtype, each.msgcount) for each in reader.connections]
    with part.open("rb") as file:
        summary = make_reader(file).get_summary()
    if summary is None or summary.statistics is None:
        raise InputError("it has no index")
    counts, schemas = summary.statistics.channel_message_counts, summary.schemas
    channels = (each for each in summary.channels.values() if each.schema_id)
    return [(each.topic, schemas[each.schema_id].name, counts.get(each.id, 0)) for each in channels]


def _records(part: Path, topics: Collection[str]) -> Iterator[Recorded]:
    if _is_mcap(part):
        with part.open("rb") as file:
            for schema, channel, message in make_reader(file).iter_messages(topics):
                yield Recorded(channel.topic, message.log_time, schema.name if schema else "", message.data)
        return
    with Reader(part) as reader:
        if connections := [each for each in reader.connections if each.topic in topics]:  # none would mean all
            for connection, nanoseconds, content in reader.messages(connections):
                yield Recorded(connection.topic, nanoseconds, connection.msgtype, content)


@contextmanager
def results_bag(folder: Path) -> Iterator[Callable[[str, int, Message, Instances], None]]:
    """Write an MCAP bag of InstanceArray messages, given each one's topic, time of recording and header."""
    store = typestore()
    connections: dict[str, Any] = {}
    types: dict[str, Any] = store.types

    def write(topic: str, nanoseconds: int, header: Message, instances: Instances) -> None:
        if topic not in connections:
            connections[topic] = writer.add_connection(topic, _RESULT, typestore=store)
        message = types[_RESULT](header=header, **instance_array_fields(instances, types[_INSTANCE], lambda bits: bits))
        writer.write(connections[topic], nanoseconds, store.serialize_cdr(message, _RESULT))

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        partial = Path(scratch) / folder.name
        with Writer(partial, version=8, storage_plugin=StoragePlugin.MCAP) as writer:
            yield write
        folder.mkdir(exist_ok=True)
        for file in sorted(partial.iterdir(), key=lambda file: file.name == "metadata.yaml"):
            file.replace(folder / file.name)
