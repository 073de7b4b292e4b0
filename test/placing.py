"""Part of `make soak`: how exactly objects are placed in 3D, and what that and ids add to a frame."""

import json
import sys
import time
from pathlib import Path

import numpy as np
from rclpy.serialization import serialize_message
from std_msgs.msg import Header

from instseg_ros import Segmenter, locate
from instseg_ros.benchmark.scenes import Case, Footage, select_for
from instseg_ros.core.process import tune_process
from instseg_ros.io.depth import to_depth, to_lens
from instseg_ros.io.sample import sample_clip
from instseg_ros.pipeline.identities import Identities
from instseg_ros.ros.geometry import SOLID
from peer import camera_info, flat_depth
from scenes import LENSES, instances_of, plate, render, spoil

PLATES, FRAMES, SIZE = 50, 100, (480, 640)
CASES = Case(), *(Case(scene="crowd", instances=count) for count in (5, 20, 100))


def errors_mm(lens):
    random, errors = np.random.default_rng(100), []
    for _ in range(PLATES):
        points, centre, *_ = plate(random)
        mask, depth = spoil(*render(points, lens, 1.5), random)
        errors.append(1000 * np.linalg.norm(locate(instances_of(mask), depth, lens)[0].centroid - centre))
    return {"median": np.median(errors), "max": max(errors)}


def cost(segmenter, footage, case):
    """From the depth message to the bytes of ~/objects and ~/points."""
    select_for(segmenter, case, [footage.frame(case, index) for index in range(0, FRAMES, 20)], 0.3)
    stream, identities, rows = segmenter.stream(), Identities(), []
    depth, info = flat_depth(Header(), SIZE), camera_info(SIZE)
    for index in range(FRAMES):
        frame, started = footage.frame(case, index), time.perf_counter()
        found, segmented = stream(frame), time.perf_counter()
        found, named = identities.assign(found, index / 25), time.perf_counter()
        objects = locate(found, to_depth(depth), to_lens(info, False))
        for topic in ("objects", "points"):
            serialize_message(SOLID[topic][1](depth.header, found, objects))
        ids = named - segmented  # the stream has done the same work once already
        rows.append((len(found), segmented - started - ids, ids, time.perf_counter() - named))
    count, frame_ms, ids_ms, solid_ms = np.mean(rows[5:], 0) * (1, 1000, 1000, 1000)
    times = {"frame_ms": frame_ms, "ids_ms": ids_ms, "3d_ms": solid_ms}
    return {"instances": count, **times, "added": (ids_ms + solid_ms) / frame_ms}


if __name__ == "__main__":
    tune_process()
    segmenter, footage = Segmenter(), Footage(Path(sys.argv[1]) if sys.argv[1:] else sample_clip())
    costs = {str(case): cost(segmenter, footage, case) for case in CASES}
    errors = {name: errors_mm(lens) for name, lens in LENSES.items()}
    missed = [name for name, each in errors.items() if each["max"] > 5]
    missed += [str(case) for case in CASES if costs[str(case)]["added"] > 0.1]
    print(json.dumps({"centroid_error_mm": errors, "cost": costs, "missed": missed}, indent=1))
    sys.exit(bool(missed))
