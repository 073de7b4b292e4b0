import pytest


@pytest.fixture(scope="module", autouse=True)
def ros():
    rclpy = pytest.importorskip("rclpy")
    rclpy.init(signal_handler_options=rclpy.SignalHandlerOptions.NO)  # so that a signal ends the tests
    yield
    rclpy.shutdown()
