"""Small ONNX files with the inputs, outputs and metadata of YOLO-seg and RF-DETR-Seg exports.

They find one red, one green and one blue disc, so a test knows the right answer from its picture alone.
"""

import io
import warnings

import cv2
import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional as F

SIDE, RADIUS = 256, 20
NAMES = "red", "green", "blue"
GREEN_BOX = 11.3  # half the side of a green disc's box, which therefore cuts it
_WINDOW = 16  # cells of 4 pixels


def picture(size=(192, 256), **centres):
    """Discs on grey, placed as shares of the width and height, and each one's mask."""
    bgr, masks = np.full((*size, 3), 90, np.uint8), {}
    y, x = np.indices(size) + 0.5
    for name, (across, down) in centres.items():
        masks[name] = np.hypot(x - across * size[1], y - down * size[0]) < RADIUS * max(size) / SIDE
        bgr[masks[name]] = 255 * (np.arange(3) == 2 - NAMES.index(name))
    return cv2.GaussianBlur(bgr, (3, 3), 0), masks


class _Colours(nn.Module):
    """From RGB between 0 and 1, at a quarter of the size: how much of each cell has each pure colour."""

    def forward(self, rgb):
        return F.avg_pool2d(F.conv2d(rgb, (2 * torch.eye(3) - 1)[:, :, None, None]).relu(), 4)


class _Yolo(_Colours):
    def __init__(self, end_to_end, dynamic, strides):
        super().__init__()
        self.end_to_end, self.strides, self.side = end_to_end, strides, (lambda side: side) if dynamic else int
        offsets = 4 * (torch.arange(_WINDOW) - (_WINDOW - 1) / 2).expand(_WINDOW, -1)
        masses = torch.eye(3)[:, :, None, None].expand(-1, -1, _WINDOW, _WINDOW)
        moments = torch.stack((offsets, offsets.T))[:, None].expand(-1, 3, -1, -1)
        self.register_buffer("kernel", torch.cat((masses, moments)) / _WINDOW**2)
        self.register_buffer("cells", torch.eye(12).reshape(12, 3, 2, 2))
        self.register_buffer("shift", F.pad(torch.eye(12)[:, :, None, None], (2, 0, 2, 0)))
        self.register_buffer("last", 8 * self.shift[:3, :3])
        self.register_buffer("bias", torch.full((3,), -4.0))
        grids = [self._anchors(SIDE // stride, SIDE // stride, stride) for stride in strides]
        self.register_buffer("anchors", None if dynamic else torch.cat(grids, 1)[None])

    @staticmethod
    def _anchors(rows, columns, stride):
        y, x = torch.meshgrid(*(torch.arange(n, dtype=torch.float32) + 0.5 for n in (rows, columns)), indexing="ij")
        return stride * torch.stack((x, y)).reshape(2, -1)

    def _protonet(self, colours):
        """Layers as in the real one. Each 3x3 kernel undoes a shift, so a crop must be as wide as they reach."""
        features = F.conv2d(F.pad(colours, (3, -3, 3, -3)), self.cells, stride=2)
        upsampled = F.conv_transpose2d(F.conv2d(features, self.shift, padding=1).relu(), self.cells, stride=2)
        return F.conv2d(upsampled, self.last, self.bias, padding=1)

    def forward(self, images):
        colours, levels, grids = super().forward(images), [], []
        for stride in self.strides:
            level = F.conv2d(colours, self.kernel, stride=stride // 4, padding=(_WINDOW - stride // 4) // 2)
            rows, columns = map(self.side, level.shape[2:])
            # To a row of cells and back, as attention layers do.
            level = (level.reshape(1, 1, 5, rows * columns) * 2).reshape(1, 5, rows, columns) / 2
            levels.append(level.reshape(1, 5, -1))
            grids.append(self._anchors(rows, columns, stride))
        masses, moments = torch.cat(levels, 2).split((3, 2), 1)
        total = masses.sum(1, keepdim=True) + 0.02
        anchors = torch.cat(grids, 1)[None] if self.anchors is None else self.anchors
        centres, shares = anchors + moments / (total - 0.019), masses / (total - 0.019)
        halves = (24 + (GREEN_BOX - 24) * shares[:, 1:2]).expand(-1, 2, -1)
        scores = (40 * (masses - 0.28)).sigmoid()
        prototypes = 8 * colours - 4 if self.end_to_end else self._protonet(colours)
        coefficients = masses / total
        if not self.end_to_end:
            return torch.cat((centres, 2 * halves, scores, coefficients), 1), prototypes
        best, places = scores[0].max(1)
        rows = torch.cat((centres - halves, centres + halves, coefficients), 1).transpose(1, 2)
        boxes, weights = (
            part.gather(1, places[None, :, None].expand(1, 3, n))[0]
            for part, n in ((rows[..., :4], 4), (rows[..., 4:], 3))
        )
        table = torch.cat((boxes, best[:, None], torch.arange(3.0)[:, None], weights), 1)
        return table[best.topk(3).indices][None], prototypes


class _Detr(_Colours):
    def __init__(self, slots, count):
        super().__init__()
        self.register_buffer("slots", torch.eye(count)[list(slots)])

    def forward(self, image):
        mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]
        colours = super().forward(image * std + mean)[0]
        places, masses = (torch.arange(SIDE // 4) + 0.5) / (SIDE // 4), colours.mean((1, 2))
        centres = torch.stack([(colours * each).mean((1, 2)) for each in (places, places[:, None])], 1)
        boxes = torch.cat((centres / (masses[:, None] + 1e-4), torch.full((3, 2), 0.2)), 1)
        logits = self.slots * (8 * (100 * masses).tanh())[:, None] + self.slots - 6
        order = masses.topk(3).indices
        return boxes[order][None], logits[order][None], (8 * colours - 4)[order][None]


def write(path, module, inputs, outputs, metadata=None, shape=(1, 3, SIDE, SIDE), **options):
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        names = {"input_names": inputs, "output_names": outputs}
        torch.onnx.export(module, (torch.zeros(shape),), buffer, opset_version=17, dynamo=False, **names, **options)
    model = onnx.load_from_string(buffer.getvalue())
    onnx.helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


def write_yolo(path, end_to_end=False, dynamic=False, strides=(8, 16, 32), **metadata):
    metadata = {"task": "segment", "imgsz": str([SIDE, SIDE]), "names": str(dict(enumerate(NAMES)))} | metadata
    return write(
        path,
        _Yolo(end_to_end, dynamic, strides),
        ["images"],
        ["output0", "output1"],
        {key: value for key, value in metadata.items() if value},
        dynamic_axes={"images": {0: "batch", 2: "height", 3: "width"}} if dynamic else None,
    )


def write_detr(path, slots=(0, 1, 2), count=4, masks="masks", **metadata):
    return write(path, _Detr(slots, count), ["input"], ["dets", "labels", *filter(None, [masks])], metadata)
