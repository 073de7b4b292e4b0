import os
import sys
from pathlib import Path

import pytest

from instseg_ros import Segmenter, Tracker
from instseg_ros.backends.tensorrt_backend import EngineBuilder
from instseg_ros.core.errors import BackendError
from instseg_ros.io.frames import Video, read_image
from instseg_ros.io.sample import sample_clip
from instseg_ros.models.loading import load_model
from instseg_ros.pipeline.probe import PROBE_PHOTO
from stage import Stage
from support import tiny_model

# Keep DDS on this machine and away from other ROS processes.
os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
os.environ.pop("ROS_STATIC_PEERS", None)
os.environ.pop("ROS_DISCOVERY_SERVER", None)
os.environ["ROS_DOMAIN_ID"] = str(1 + os.getpid() % 100)
os.environ.setdefault("AMENT_PREFIX_PATH", sys.prefix)
# Unchecked, a NumPy float in a float field is sent as 0.0.
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"

SHARED = Path(os.environ.get("INSTSEG_TEST_DATA", Path(__file__).resolve().parents[2] / "shared"))


@pytest.fixture(scope="session", autouse=True)
def engine_cache(tmp_path_factory):
    os.environ["INSTSEG_CACHE"] = str(tmp_path_factory.mktemp("engines"))


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "parity").is_dir():
        pytest.skip(f"needs the goldens and real data in {SHARED} (set INSTSEG_TEST_DATA)")
    return SHARED


@pytest.fixture(scope="module")
def builder():
    try:
        return EngineBuilder()
    except BackendError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def starter():
    return load_model()


@pytest.fixture(scope="session")
def tuned(starter):
    return Segmenter(starter)


@pytest.fixture(scope="session")
def reference(starter):
    return Segmenter(starter, backend="torch", precision="fp32")


@pytest.fixture(scope="session")
def portrait_photo():
    return read_image(PROBE_PHOTO)


@pytest.fixture(scope="session")
def street():
    """The sample clip. Frames 108 to 136 show a cyclist, and 137 cuts to another street."""
    return list(Video.open(sample_clip()).frames())


@pytest.fixture(scope="session")
def stage(street, portrait_photo):
    return Stage(street, portrait_photo)


@pytest.fixture(scope="session")
def shared_tracker():
    return Tracker(max_objects=3, patience=40)


@pytest.fixture
def tracker(shared_tracker):
    shared_tracker.reset()
    return shared_tracker


@pytest.fixture(scope="session")
def tiny_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("tiny") / "tiny.safetensors"
    tiny_model().save(path)
    return path
