"""Scenes with known masks: pieces of a photo that move over a street."""

import cv2
import numpy as np

_RADII = 45, 60


class Stage:
    def __init__(self, street, photo):
        self.background = cv2.resize(street[200], (640, 480))
        photo = cv2.resize(photo, (256, 256))
        size = 2 * _RADII[0], 2 * _RADII[1]
        self.looks = {"face": cv2.resize(photo[15:105, 75:150], size), "suit": cv2.resize(photo[130:230, 30:110], size)}
        self._oval = cv2.ellipse(np.zeros(size[::-1], np.uint8), _RADII, _RADII, 0, 0, 360, 1, cv2.FILLED) > 0

    def show(self, *objects, wall=None):
        """Each object is (look, x, y), and is labelled by its place in the list. Later ones are in front."""
        bgr, labels = self.background.copy(), np.zeros((480, 640), np.uint8)
        for number, (look, x, y) in enumerate(objects, 1):
            window = slice(y - _RADII[1], y + _RADII[1]), slice(x - _RADII[0], x + _RADII[0])
            bgr[window][self._oval], labels[window][self._oval] = self.looks[look][self._oval], number
        if wall:
            bgr[:, slice(*wall)], labels[:, slice(*wall)] = (70, 110, 60), 0
        return bgr, labels
