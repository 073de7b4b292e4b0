import pytest


@pytest.fixture(scope="module", autouse=True)
def ros():
    rclpy = pytest.importorskip("rclpy")
    rclpy.init()
    yield
    rclpy.shutdown()
