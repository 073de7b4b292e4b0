"""Turning a weights reference into a local file."""

from pathlib import Path

from instseg_ros.core.errors import ModelError, first_line
from instseg_ros.core.files import ASSETS

HUB, BUNDLED = "hf://", "bundled://"


def locate_weights(reference: str) -> Path:
    """Resolve a path, `bundled://FILE` or `hf://OWNER/REPOSITORY/FILE`. Only the last can use the network."""
    if reference.startswith(HUB):
        return _from_hub(reference)
    if "://" in reference and not reference.startswith(BUNDLED):
        raise ModelError(f"download {reference} yourself, and give the file as `weights`")
    path = ASSETS / reference.removeprefix(BUNDLED) if reference.startswith(BUNDLED) else Path(reference).expanduser()
    if not path.is_file():
        raise ModelError(f"no weights file at {path}; a hub file is written {HUB}OWNER/REPOSITORY/FILE")
    return path


def _from_hub(reference: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    parts = reference.removeprefix(HUB).split("/", 2)
    if len(parts) != 3:
        raise ModelError(f"{reference} is not of the form {HUB}OWNER/REPOSITORY/FILE")
    repository, filename = "/".join(parts[:2]), parts[2]
    try:
        # A cached file is used without asking the hub whether it is current.
        cached = try_to_load_from_cache(repository, filename)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, filename))
    except Exception as error:  # the client's error classes vary with its version and HTTP library
        raise ModelError(
            f"cannot get {filename} from {repository} on the Hugging Face hub ({first_line(error)}). For a machine "
            "with no network, run `instseg export --output model.safetensors` elsewhere and give that file as `model`"
        ) from error
