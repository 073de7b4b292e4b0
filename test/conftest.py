import os
import sys
from pathlib import Path

# Keep DDS on this machine and away from other ROS processes.
os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
os.environ.pop("ROS_STATIC_PEERS", None)
os.environ.pop("ROS_DISCOVERY_SERVER", None)
os.environ["ROS_DOMAIN_ID"] = str(1 + os.getpid() % 100)
os.environ.setdefault("AMENT_PREFIX_PATH", sys.prefix)
# Unchecked, a NumPy float in a float field is sent as 0.0.
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"

import pytest

SHARED = Path(os.environ.get("INSTSEG_TEST_DATA", Path(__file__).resolve().parents[2] / "shared"))


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "parity").is_dir():
        pytest.skip(f"needs the goldens and real data in {SHARED} (set INSTSEG_TEST_DATA)")
    return SHARED
