"""Reading an ONNX file that nobody has vouched for."""

from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, TensorProto

from instseg_ros.core.errors import ModelError, first_line


def read_onnx(path: Path) -> ModelProto:
    """With any external data moved inside, so that no engine is ever given a file name to open."""
    try:
        model = onnx.load_from_string(path.read_bytes())
    except DecodeError as error:
        raise ModelError(f"{path} is truncated or not an ONNX file ({first_line(error)})") from error
    if not model.graph.node:
        raise ModelError(f"{path} is truncated or not an ONNX file (it holds no graph)")
    for tensor in _tensors(model):
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.raw_data = _read_external({entry.key: entry.value for entry in tensor.external_data}, path)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    return model


def _tensors(message: Message) -> Iterator[TensorProto]:
    """All of them: attributes, subgraphs, functions and sparse tensors can hold some too."""
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from _tensors(part)


def _read_external(where: dict[str, str], path: Path) -> bytes:
    folder, name = path.parent.resolve(), where.get("location", "")
    try:
        file = (folder / name).resolve()
        if not file.is_relative_to(folder):
            raise ModelError(f"{path} names weights in {name!r}, outside its folder; that file was not read")
        if not file.is_file():
            raise ModelError(f"{path} keeps its weights in {name!r}, which is not beside it")
        size, start = file.stat().st_size, int(where.get("offset", 0))
        length = int(where.get("length", size - start))
        if min(start, length) < 0 or start + length > size:
            raise ModelError(f"{file} is truncated, or does not belong to {path}")
    except (ValueError, RuntimeError) as error:
        raise ModelError(f"{path} describes its external weights wrongly ({first_line(error)})") from error
    with file.open("rb") as data:
        data.seek(start)
        return data.read(length)
