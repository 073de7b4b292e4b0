"""Models whose last step needs a frame's own pixels."""

from abc import abstractmethod

from instseg_ros.core.instances import Instances
from instseg_ros.models.base import Model


class FinishingModel(Model):
    @abstractmethod
    def finish(self, instances: Instances) -> Instances:
        """Runs on the host, once the masks are at full size."""
