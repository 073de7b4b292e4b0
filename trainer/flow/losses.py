"""How far propagated features, and what the frozen heads make of them, are from full inference."""

import torch
from torch import Tensor
from torch.nn import functional as F

from instseg_ros.models.yolact import Yolact, priors_for
from instseg_ros.nn.flow import Features
from instseg_ros.ops.boxes import decode_boxes

_WINDOW = 24  # P3 cells a side; the protonet on all of P3 would take most of a step
_MASKS = 12


def flow_losses(model: Yolact, propagated: Features, full: Features) -> dict[str, Tensor]:
    head = model.prediction_layers[0]
    offsets, logits, coefficients = (x.float() for x in head(model.fpn.coarse_levels(*propagated[1:])))
    with torch.no_grad():
        true_offsets, true_logits, true_coefficients = (x.float() for x in head(model.fpn.coarse_levels(*full[1:])))
        probabilities = true_logits.softmax(2)
        # Squaring favours the priors that go on to win suppression.
        weights = probabilities[..., 1:].amax(2).square()
        total = weights.sum(1, keepdim=True) + 0.1
        size = model.config.input_size
        priors = priors_for(model.config, size, size, weights.device)[-weights.shape[1] :]
        top_weights, top = weights.topk(min(_MASKS, weights.shape[1]))
        boxes = torch.stack(
            [decode_boxes(each[rows], priors[rows]) for each, rows in zip(true_offsets, top, strict=True)]
        )

    divergence = F.kl_div(logits.log_softmax(2), probabilities, reduction="none").sum(2)
    # Only the best prior of an object is published, and averaging over neighbours would lower its score.
    peaks = (_class_peaks(logits.softmax(2)) - _class_peaks(probabilities)).square().sum(1)
    box_error = (offsets - true_offsets).abs().mean(2)
    top_rows = top[..., None].expand(-1, -1, coefficients.shape[2])
    mask_error = _mask_error(
        model,
        (propagated.merged3, coefficients.gather(1, top_rows)),
        (full.merged3, true_coefficients.gather(1, top_rows)),
        boxes,
    )
    return {
        "features": _relative_error(propagated.merged4, full.merged4)
        + _relative_error(propagated.merged5, full.merged5),
        "classes": 0.1 * (divergence / total).sum(1).mean(),
        "peaks": 2 * peaks.mean(),
        "boxes": (box_error * weights / total).sum(1).mean(),
        "masks": 3 * ((mask_error * top_weights).sum(1) / (top_weights.sum(1) + 0.05)).mean(),
    }


def _class_peaks(probabilities: Tensor) -> Tensor:
    return probabilities[..., 1:].amax(1)


def _relative_error(features: Tensor, target: Tensor) -> Tensor:
    return F.mse_loss(features.float(), target.float()) / (target.float().var((2, 3)).mean() + 1e-6)


def _mask_error(model: Yolact, propagated: tuple[Tensor, Tensor], full: tuple[Tensor, Tensor], boxes: Tensor) -> Tensor:
    """Each mask's divergence inside its box, on a window around a random point of the best box."""
    cells = full[0].shape[2]
    window = min(_WINDOW, cells)
    points = torch.lerp(boxes[:, 0, :2], boxes[:, 0, 2:], torch.rand_like(boxes[:, 0, :2]))
    origins = (points * cells - window / 2).clamp(0, cells - window).long()

    def mask_logits(merged3: Tensor, coefficients: Tensor) -> Tensor:
        crops = [
            each[:, y : y + window, x : x + window] for each, (x, y) in zip(merged3, origins.tolist(), strict=True)
        ]
        prototypes = model.proto_net(
            model.fpn.smooth(3, torch.stack(crops).contiguous(memory_format=torch.channels_last))
        )
        return torch.einsum("bnk,bkhw->bnhw", coefficients.tanh(), prototypes.float())

    with torch.no_grad():
        true_logits = mask_logits(*full)
        target = true_logits.sigmoid()
        entropy = F.binary_cross_entropy_with_logits(true_logits, target, reduction="none")
        positions = (origins[:, None, :, None] + torch.arange(2 * window, device=boxes.device) / 2) / cells
        within = (positions >= boxes[..., :2, None]) & (positions <= boxes[..., 2:, None])
        inside = within[:, :, 1, :, None] & within[:, :, 0, None, :]
    error = F.binary_cross_entropy_with_logits(mask_logits(*propagated), target, reduction="none") - entropy
    return (error * inside).sum((2, 3)) / (inside.sum((2, 3)) + 16)
