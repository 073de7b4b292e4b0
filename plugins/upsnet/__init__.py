"""UPSNet: A Unified Panoptic Segmentation Network (Xiong et al., 2019).

It differs from the paper in two details. A thing is dropped when better candidates of its class cover it, whether or
not those are kept themselves. There is no RoI loss for the semantic head.
"""

from .model import Upsnet

MODEL = Upsnet
