"""CRMask and BlendMask++ (Li and Li, 2023), on FCOS (Tian et al., 2019).

No weights were published. BlendMask's optional semantic loss is left out.
"""

from .model import Fcos

MODEL = Fcos
