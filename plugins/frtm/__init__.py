"""FRTM: Learning Fast and Robust Target Models for Video Object Segmentation (Robinson et al., 2020).

The layouts `frtm_rn18` and `frtm_rn101` follow the paper. docs/tracking.md lists how the starter differs.
"""

from .network import Frtm

MODEL = Frtm
