"""Environment variables for the ROS processes that we start."""

import os
import shutil
from collections.abc import Mapping

from instseg_ros.core.files import CONFIG

THIS_MACHINE_ONLY = {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}
LARGE_IMAGE_PROFILE = CONFIG / "fastdds_large_images.xml"
_OWN_CHOICES = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE", "FASTDDS_BUILTIN_TRANSPORTS"
_ROOM = 256 << 20  # each process takes over 32 MiB, and delivery stops altogether once /dev/shm is full


def large_image_transport(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Our Fast DDS profile, unless the user has chosen transports or there is no room for it."""
    # Under Humble's ROS_LOCALHOST_ONLY, the profile's UDP transport would reach other machines.
    has_chosen = any(environment.get(name) for name in _OWN_CHOICES) or environment.get("ROS_LOCALHOST_ONLY") == "1"
    if has_chosen or shutil.disk_usage("/dev/shm").free < _ROOM:
        return {}
    return {_OWN_CHOICES[0]: str(LARGE_IMAGE_PROFILE)}
