"""For tests of SAM 2.1 and labelling: its published weights at a quick input size, and things for it to find."""

import copy

import numpy as np


def sam_file(folder, size=384):
    (path := folder / f"sam2_{size}.yaml").write_text(f"extends: sam2\ninput_size: {size}\n")
    return path


def with_egg(stage):
    """The stage's face has some backdrop around it, which SAM takes for another thing. The egg is one colour."""
    stage = copy.copy(stage)
    stage.looks = stage.looks | {"egg": np.full_like(stage.looks["face"], (200, 90, 30))}
    return stage


def pixels(crop, size):
    mask = np.zeros(size, bool)
    mask[crop.window] = crop.pixels()
    return mask
