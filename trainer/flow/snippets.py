"""An endless supply of short, augmented runs of frames, from videos and from stills."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from instseg_ros.core.images import Image
from instseg_ros.io.frames import IMAGE_SUFFIXES, VIDEO_SUFFIXES, Video, find_files, is_video, read_image

SNIPPET_LENGTH = 5
_STILL_SHARE = 0.3  # when there is video too: stills add variety, but only video shows how things really move


class Snippets:
    def __init__(self, inputs: Sequence[Path], size: int, stills: Sequence[Callable[[], Image]] = ()) -> None:
        """`stills` reads images to use beside those in `inputs`."""
        files = find_files(inputs, IMAGE_SUFFIXES | VIDEO_SUFFIXES)
        self.videos = [Video.open(file) for file in files if is_video(file)]
        self.stills: list[Callable[[], Image]] = [
            *stills,
            *(partial(read_image, file) for file in files if not is_video(file)),
        ]
        self._size = size
        self.identity = len(stills), [(str(file.resolve()), file.stat().st_size) for file in files]

    def draw(self, random: np.random.Generator) -> list[Image]:
        """Consecutive square frames, as a camera that drifts over the footage would see them."""
        if self.videos and not (self.stills and random.random() < _STILL_SHARE):
            frames, drift = self._from_video(random), float(random.choice([0, 0.008]))
        else:
            frames, drift = [self.stills[random.integers(len(self.stills))]()] * SNIPPET_LENGTH, 0.012
        zoom = random.uniform(0.65, 1, 2) if random.random() < 0.7 else np.ones(2)
        corners = random.uniform(0, 1 - zoom) + zoom * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        if random.random() < 0.5:
            corners = corners[[1, 0, 3, 2]]
        velocity = random.normal(0, drift, 2) + random.normal(0, drift / 2, (4, 2))
        gain = random.uniform(0.75, 1.25)
        return [self._view(frame, corners + velocity * time, gain) for time, frame in enumerate(frames, -2)]

    def _from_video(self, random: np.random.Generator) -> list[Image]:
        video = self.videos[random.integers(len(self.videos))]
        start = int(random.integers(max(video.length - SNIPPET_LENGTH, 0) + 1))
        # A container can overstate its length, leaving nothing at `start`.
        frames = list(islice(video.frames(start), SNIPPET_LENGTH)) or list(islice(video.frames(), SNIPPET_LENGTH))
        return frames + frames[-1:] * (SNIPPET_LENGTH - len(frames))

    def _view(self, frame: Image, corners: Image, gain: float) -> Image:
        square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32) * self._size
        transform = cv2.getPerspectiveTransform((corners * frame.shape[1::-1]).astype(np.float32), square)
        view = cv2.warpPerspective(frame, transform, (self._size, self._size), borderMode=cv2.BORDER_REFLECT)
        return cv2.convertScaleAbs(view, alpha=gain)
