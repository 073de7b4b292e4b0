"""UPSNet's fields. The defaults are the paper's for COCO."""

from pydantic import Field, PositiveFloat, PositiveInt

from instseg_ros.core.config import ClassName
from instseg_ros.models.pyramid import PyramidConfig


class UpsnetConfig(PyramidConfig):
    stuff_names: tuple[ClassName, ...] = Field(min_length=1, max_length=1024)
    anchor_scale: PositiveFloat = 8  # strides
    rpn_width: int = Field(256, ge=8, le=1024)
    proposals: int = Field(1000, ge=1, le=3000)  # from each level, and then from all
    detections: int = Field(100, ge=1, le=1000)
    aligned: bool = False  # RoIAlign without Detectron's shift of half a cell
    samples: int = Field(2, ge=1, le=4)  # a side, in each of its bins
    box_scale: PositiveFloat = 224  # the least size of a box that is pooled from stride 16, for the box head
    box_side: int = Field(7, ge=1, le=14)
    box_width: int = Field(1024, ge=8, le=4096)
    mask_convs: int = Field(4, ge=1, le=8)
    mask_width: int = Field(256, ge=8, le=1024)
    shared_outputs: bool = False  # one box and one mask for all classes
    semantic_inlet: int = Field(0, ge=0, le=1024)  # if set, the head reads the two coarsest maps and C5, this narrow
    semantic_widths: tuple[PositiveInt, ...] = Field((256, 128, 128), min_length=1, max_length=8)
    panoptic_score: float = Field(0.6, ge=0, le=1)  # an instance must beat this to be a segment
    min_stuff: float = Field(0.013, ge=0, le=1)  # as a share of the input
    trained_rois: int = Field(512, ge=4, le=4096)  # in a view
    trained_masks: int = Field(128, ge=1, le=1024)
    semantic_weight: PositiveFloat = 0.2
    panoptic_weight: PositiveFloat = 0.1
