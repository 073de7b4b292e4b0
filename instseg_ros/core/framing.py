"""Where a frame lies in a network's input."""

from typing import NamedTuple

Size = tuple[int, int]  # height, width
Span = tuple[float, float]  # start and stop, as shares of a side
Extent = tuple[Span, Span]  # rows, columns
WHOLE: Extent = ((0, 1), (0, 1))


class Framing(NamedTuple):
    size: Size  # of the input
    resized: Size  # of the frame within it
    corner: Size = (0, 0)  # its top and left
    fill: tuple[float, float, float] = (0, 0, 0)  # RGB, around it

    @property
    def extent(self) -> Extent:
        rows, columns = (
            (start / side, (start + length) / side)
            for start, length, side in zip(self.corner, self.resized, self.size, strict=True)
        )
        return rows, columns


def fit_within(frame: Size, *limits: Size) -> Size:
    """The largest size of the frame's proportions that passes no limit."""
    scale = min(most / side for limit in limits for most, side in zip(limit, frame, strict=True))
    return max(int(frame[0] * scale + 0.5), 1), max(int(frame[1] * scale + 0.5), 1)
