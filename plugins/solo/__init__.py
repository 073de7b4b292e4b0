"""SOLO (Wang et al., ECCV 2020) and SOLOv2 (Wang et al., NeurIPS 2020).

`solov2_r50` and `solov2_light_r18` read MMDetection's checkpoints. SOLO's last mask layer comes before its upsampling.
"""

from .model import Solo

MODEL = Solo
