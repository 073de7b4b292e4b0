"""A rendered data set of red discs and blue squares, saved as labelme would save it."""

import json

import cv2
import numpy as np


def shape(label, points, kind="polygon", **fields):
    return {"label": label, "points": points, "shape_type": kind, "group_id": None, **fields}


def save_labelme(path, image, shapes, **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    if image is not None:
        cv2.imwrite(str(path.with_suffix(".png")), image)
        fields = {"imagePath": f"{path.stem}.png", "imageHeight": len(image), "imageWidth": image.shape[1]} | fields
    path.write_text(json.dumps({"shapes": shapes, "imageData": None} | fields, ensure_ascii=False), encoding="utf-8")


def render_parts(folder, count, seed=0, on_table=False):
    random = np.random.default_rng(seed)
    for number in range(count):
        image = cv2.resize(random.integers(90, 170, (12, 16, 3), np.uint8), (160, 120))
        (x, y), (left, top) = (random.integers((25 + side, 25), (55 + side, 95)).tolist() for side in (0, 80))
        radius, half = random.integers(14, 24, 2).tolist()
        corners = [[left - half, top - half], [left + half, top + half]]
        cv2.circle(image, (x, y), radius, (40, 40, 220), cv2.FILLED)
        cv2.rectangle(image, *corners, (220, 90, 30), cv2.FILLED)
        shapes = [shape("washer", [[x, y], [x + radius, y]], "circle"), shape("plate", corners, "rectangle")]
        table = [shape("table", [[0, 0], [160, 120]], "rectangle")] * on_table
        save_labelme(folder / f"{number}.json", image, [*table, *shapes])
    return folder
