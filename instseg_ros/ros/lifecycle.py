"""A managed node that serves one model: loaded on configure, fed while active, and released on cleanup."""

import gc
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, ClassVar

from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.parameter import Parameter

from instseg_ros.core.errors import InputError
from instseg_ros.core.settings import BackendChoice, CameraNode, Locating, Masking, ModelChoice, part, validate
from instseg_ros.ros.deferred import Answer, Services
from instseg_ros.ros.parameters import declare_parameters, on_change
from instseg_ros.ros.runtime import run_node, steady_timer
from instseg_ros.ros.worker import Worker
from instseg_ros.srv import LoadModel

_log = logging.getLogger(__name__)
_SUCCESS = TransitionCallbackReturn.SUCCESS


class Work(ABC):
    """What a configured node does. It is made from the node and a loaded model."""

    settings_class: ClassVar[type[CameraNode]]
    live: ClassVar[tuple[str, ...]] = (*Masking.model_fields, *Locating.model_fields)

    @abstractmethod
    def __init__(self, node: "ManagedNode", model: Any) -> None: ...

    @staticmethod
    @abstractmethod
    def load(settings: Any) -> Any:
        """Slow, and on any thread."""

    @abstractmethod
    def swap(self, model: Any) -> None:
        """Serve another model from now on, or raise InputError and change nothing."""

    def apply(self, settings: Any) -> None:  # noqa: B027 (those that are read from the node need no applying)
        """Take new live settings, or raise InputError and change nothing."""


class ManagedNode(LifecycleNode):
    settings: Any
    worker: Worker
    services_later: Services

    def __init__(self, work_class: type[Work], name: str) -> None:
        super().__init__(name)
        self._work_class = work_class
        self._work: Work | None = None
        self._configured = ExitStack()
        self._is_loading = False
        self.is_active = False
        change_state = self._service_change_state
        change_state.callback = partial(_refusing_bad_transitions, change_state.callback)

    def start(self, resources: ExitStack) -> None:
        self.settings = declare_parameters(self, self._work_class.settings_class, read_only=False)
        on_change(self, self._work_class.settings_class, self._apply)
        steady_timer(self, 0.5, lambda: None)  # signals are seen only when the executor wakes
        resources.callback(self._release)
        if not self.settings.autostart:
            _log.info("unconfigured; waiting for a lifecycle manager")
        elif self.trigger_configure() == _SUCCESS:
            self.trigger_activate()
        else:
            raise SystemExit(1)

    def on_configure(self, _: object) -> TransitionCallbackReturn:
        try:
            _log.info("loading %s", self.settings.weights or self.settings.model)
            model = self._work_class.load(self.settings)
            self.worker, self.services_later, self._loader = Worker(), Services(self), Worker()
            destroy_new = partial(self._destroy_all_but, self._entities())
            for undo in (self.services_later.close, destroy_new, self.worker.stop, self._loader.stop):
                self._configured.callback(undo)
            self._work = self._work_class(self, model)
            self.services_later.add(LoadModel, "~/load_model", self._load_model, needs_active=False)
        except Exception as error:  # rclpy would swallow it
            _log.error("%s", error)
            self._release()
            return TransitionCallbackReturn.FAILURE
        return _SUCCESS

    def on_activate(self, _: object) -> TransitionCallbackReturn:
        self.is_active = True
        return _SUCCESS

    def on_deactivate(self, _: object) -> TransitionCallbackReturn:
        self.is_active = False
        return _SUCCESS

    def on_cleanup(self, _: object) -> TransitionCallbackReturn:
        self._release()
        gc.collect()  # a model is held in cycles, and its memory is the point of cleaning up
        return _SUCCESS

    on_shutdown = on_error = on_cleanup

    def _release(self) -> None:
        self.is_active, self._is_loading, self._work = False, False, None
        self._configured.close()

    def _entities(self) -> list[tuple[Callable[[Any], bool], Any]]:
        subscriptions = [each for each in self.subscriptions if each.topic != "/clock"]  # the time source's own
        kinds = (
            (self.destroy_timer, self.timers),
            (self.destroy_subscription, subscriptions),
            (self.destroy_publisher, self.publishers),
        )
        return [(destroy, entity) for destroy, entities in kinds for entity in entities]

    def _destroy_all_but(self, kept: list[tuple[Callable[[Any], bool], Any]]) -> None:
        for destroy, entity in self._entities():
            if (destroy, entity) not in kept:
                destroy(entity)

    def _apply(self, settings: CameraNode) -> None:
        if self._work:
            for name, value in settings:
                if value != getattr(self.settings, name) and name not in self._work.live:
                    is_model = name in part(settings, ModelChoice, BackendChoice)
                    way = "through the ~/load_model service" if is_model else "only while the node is unconfigured"
                    raise InputError(f"{name} can be changed {way}")
            self._work.apply(settings)
        self.settings = settings

    def _load_model(self, request: LoadModel.Request, answer: Answer) -> None:
        if self._is_loading:
            raise InputError("another model is still loading")
        choice = {
            name: getattr(request, name) or getattr(self.settings, name) for name in ("model", "backend", "precision")
        }
        choice["weights"] = request.weights
        settings, work = validate(type(self.settings), self.settings.model_dump() | choice), self._work

        def load() -> None:
            try:
                outcome = self._work_class.load(settings)
            except Exception as error:  # whatever the cause, the old model stays
                outcome = error
            self.executor.create_task(finish, outcome)

        def finish(outcome: Any) -> None:
            if work is not None and work is self._work:  # or the node was cleaned up meanwhile
                self._is_loading = False
                answer(self._install(work, choice, outcome))

        self._is_loading = True
        self._loader.add_request(load)

    def _install(self, work: Work, choice: dict[str, str], outcome: Any) -> LoadModel.Response:
        try:
            if isinstance(outcome, Exception):
                raise outcome
            work.swap(outcome)
        except Exception as error:
            _log.warning("%s", message := f"keeping {self.settings.weights or self.settings.model}: {error}")
            return LoadModel.Response(message=message)
        self.settings = self.settings.model_copy(update=choice)
        self.set_parameters_atomically([Parameter(name, value=value) for name, value in choice.items()])
        _log.info("%s", message := f"now serving {choice['weights'] or choice['model']}, {outcome.backend_reason}")
        return LoadModel.Response(success=True, message=message)


def _refusing_bad_transitions(change_state: Callable[[Any, Any], Any], request: Any, response: Any) -> Any:
    """rclpy lets a transition that the present state does not have end the process."""
    try:
        return change_state(request, response)
    except rclpy_implementation.RCLError:
        return response


def run_managed(name: str, work_class: type[Work]) -> int:
    return run_node(name, ManagedNode.start, partial(ManagedNode, work_class))
