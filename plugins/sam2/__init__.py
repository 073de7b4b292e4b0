"""SAM 2.1: Segment Anything in Images and Videos (Ravi et al., 2024), on the layers of transformers.

The memory is kept here, at a fixed size. docs/tracking.md lists how that differs from the paper's.
"""

from instseg_ros.core.errors import ModelError, first_line

try:
    from .network import Sam2
except ImportError as error:
    raise ModelError(
        f"SAM 2.1 needs the sam extra ({first_line(error)}). Run pip install '.[sam]' in instseg_ros's source folder"
    ) from error

MODEL = Sam2
