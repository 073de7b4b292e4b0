"""Where the package's own files are, and how it writes files."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
ASSETS = _PACKAGE / "assets"
# Installs carry these inside the package; a checkout keeps them at the top level.
_IS_INSTALLED = (_PACKAGE / "config").is_dir()
CONFIG = _PACKAGE / "config" if _IS_INSTALLED else _PACKAGE.parent / "config"
DEFINITIONS = _PACKAGE / "definitions" if _IS_INSTALLED else _PACKAGE.parent / "msg"


def cache_folder() -> Path:
    """The folder for built engines."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "instseg_ros"
    return Path(os.environ.get("INSTSEG_CACHE") or default).expanduser()


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a path to write, which replaces `target` only if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    # The suffix stays last because OpenCV picks a format by it.
    partial = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(target: Path, content: bytes) -> None:
    with atomic_path(target) as partial:
        partial.write_bytes(content)


def check_writable(folder: Path) -> None:
    """Fail now rather than after long work."""
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
