"""State dicts that `torch.save` wrote, read without running code from them.

Training code often saves its own objects beside the weights. Those are skipped, never built.
"""

import os
import pickle
import re
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from instseg_ros.core.errors import ModelError, first_line

_MAX_SKIPPED = 8
_ZIP = b"PK\x03\x04"
_UNZIPPED_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


def read_state_dict(path: Path) -> dict[str, Tensor]:
    skipped: list[str] = []
    refusal = f"{path} is not a checkpoint of tensors alone; loading more could run code"
    try:
        with path.open("rb") as file:
            is_zipped = file.peek(len(_ZIP)).startswith(_ZIP)
            state = _load_zipped(path, skipped) if is_zipped else _Unzipped(file, skipped).load_all()
    except Exception as error:  # unpickling damaged bytes can raise nearly anything
        damage = f"{path} is truncated or not a torch checkpoint ({first_line(error)})"
        raise ModelError(refusal if skipped and isinstance(error, pickle.UnpicklingError) else damage) from error
    if isinstance(state, dict):
        state = next((state[key] for key in ("model", "state_dict") if isinstance(state.get(key), dict)), state)
    if not isinstance(state, dict) or not state or not all(isinstance(value, Tensor) for value in state.values()):
        raise ModelError(refusal if skipped else f"{path} is not a state dict: it must map layer names to tensors")
    return {str(name).removeprefix("module."): tensor for name, tensor in state.items()}


def _stand_in() -> type:
    """For any class or function that a pickle names. It builds an empty mapping."""
    return type("Inert", (), {"__new__": lambda *_: OrderedDict()})


def _load_zipped(path: Path, skipped: list[str]) -> object:
    while True:
        try:
            with torch.serialization.safe_globals([(_stand_in(), name) for name in skipped]):
                return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            named = re.search(r"GLOBAL (\S+)", str(error))
            is_new = named is not None and named[1] not in skipped
            skipped += [named[1]] if named else []
            if not is_new or len(skipped) > _MAX_SKIPPED:
                raise


class _Unzipped:
    """The format before torch 1.6, which the authors' checkpoints have and torch now reads only by running code.

    It is five pickles (a magic number, a version, the machine, the content and its storages' keys), and then each
    storage's length and bytes.
    """

    def __init__(self, file: IO[bytes], skipped: list[str]) -> None:
        self._file, self._skipped = file, skipped
        self._storages: dict[str, Tensor] = {}
        self._room = os.fstat(file.fileno()).st_size

    def load_all(self) -> object:
        if self._next() != _UNZIPPED_MAGIC:
            raise pickle.UnpicklingError("it lacks torch's magic number")
        _, _, content, keys = (self._next() for _ in range(4))
        for storage in map(self._storages.pop, keys):
            length, values = int.from_bytes(self._file.read(8), "little"), self._file.read(storage.nbytes)
            if (length, len(values)) != (len(storage), storage.nbytes):
                raise EOFError("a tensor is cut short")
            storage.view(torch.uint8).numpy().data[:] = values
        if self._storages:
            raise EOFError("a tensor has no values")
        return content

    def _next(self) -> Any:
        class Reader(pickle.Unpickler):
            find_class, persistent_load = staticmethod(self._find), staticmethod(self._storage)

        return Reader(self._file, encoding="latin1").load()

    def _find(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda storage, offset, size, stride, *_: torch.as_strided(storage, size, stride, offset)
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch" | "torch.cuda", _ if name in _DTYPES:
                return _DTYPES[name]
        self._skipped.append(f"{module}.{name}")
        return _stand_in()

    def _storage(self, identity: Any) -> Any:
        if identity[0] == "module":  # the class of a layer that was saved whole
            return _stand_in()
        _, dtype, key, _, length, view = identity
        if key not in self._storages:
            self._room -= length * dtype.itemsize
            if self._room < 0:
                raise EOFError("its tensors are larger than the file")
            self._storages[key] = torch.empty(length, dtype=dtype)
        if view is not None:
            raise ValueError("it holds a view of a storage, as torch wrote before 0.4")
        return self._storages[key]
