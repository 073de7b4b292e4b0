"""`.ci/check-installs` also runs this under the NumPy versions of Humble and Jazzy."""

from types import SimpleNamespace

import pytest

from instseg_ros.io.sensors import to_bgr


@pytest.mark.parametrize("order", ["big", "little"])
def test_mono16_gives_exact_pixels(order):
    data = b"".join(value.to_bytes(2, order) for value in (0x0000, 0x00FF, 0x8001, 0xFF00))
    message = SimpleNamespace(encoding="mono16", height=1, width=4, step=8, is_bigendian=order == "big", data=data)
    assert to_bgr(message).tolist() == [[[grey] * 3 for grey in (0, 1, 128, 254)]]
