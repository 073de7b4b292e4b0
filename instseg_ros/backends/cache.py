"""The on-disk cache of built engines."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from instseg_ros.core.files import cache_folder, write_atomically

_log = logging.getLogger(__name__)
_DIGEST_SIZE = hashlib.sha256().digest_size
_MAX_BYTES = 4 << 30


def cached(label: str, dependencies: object, build: Callable[[], bytes]) -> bytes:
    """Return what `build` gave when `repr(dependencies)` was last the same, or build and store it."""
    path = cache_folder() / f"{label}-{hashlib.sha256(repr(dependencies).encode()).hexdigest()[:24]}.cached"
    if (content := _read(path)) is not None:
        return content
    content = build()
    try:
        write_atomically(path, hashlib.sha256(content).digest() + content)
        _evict_least_recent(path.parent)
    except OSError as error:
        _log.warning("cannot write to the cache (%s), so the next start builds again; set INSTSEG_CACHE", error)
    return content


def _read(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            digest, content = file.read(_DIGEST_SIZE), file.read()
    except OSError:
        return None
    # Engine loaders trust their input, and a damaged engine can crash the process.
    if hashlib.sha256(content).digest() != digest:
        _log.warning("cached engine %s is corrupt; building it again", path)
        return None
    with suppress(OSError):
        path.touch()
    return content


def _evict_least_recent(folder: Path) -> None:
    total = 0
    with suppress(FileNotFoundError):  # another process is evicting
        for entry in sorted(folder.glob("*.cached"), key=lambda entry: entry.stat().st_mtime, reverse=True):
            total += entry.stat().st_size
            if total > _MAX_BYTES:
                entry.unlink()
