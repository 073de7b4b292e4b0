"""ROS parameters, declared from a settings class."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from pydantic.fields import FieldInfo
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.exceptions import ParameterException
from rclpy.node import Node
from rclpy.parameter import Parameter

from instseg_ros.core.errors import InputError
from instseg_ros.core.settings import Settings, validate

_log = logging.getLogger(__name__)


def declare_parameters(node: Node, kind: type[Settings], read_only: bool = True) -> Settings:
    """Declare each field, and return the starting values."""
    for name, field in kind.model_fields.items():
        try:
            node.declare_parameter(name, "" if field.default == () else field.default, _describe(field, read_only))
        except ParameterException as error:
            raise InputError(f"parameter {name} is invalid: {error.args[0]}") from error
    if unknown := [name for name in node._parameter_overrides if not node.has_parameter(name)]:
        _log.warning("ignoring unknown parameters %s; known: %s", ", ".join(unknown), ", ".join(kind.model_fields))
    return validate(kind, _values(node, kind))


def on_change(node: Node, kind: type[Settings], apply: Callable[[Settings], None]) -> None:
    """Call `apply` with all the new values. If they are invalid or it raises InputError, the change is refused."""

    def check(changes: Sequence[Parameter]) -> SetParametersResult:
        changed = {change.name: change.value for change in changes if change.name in kind.model_fields}
        try:
            apply(validate(kind, _values(node, kind) | changed))
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(check)


def _values(node: Node, kind: type[Settings]) -> dict[str, Any]:
    return {name: node.get_parameter_or(name).value for name in kind.model_fields}


def _describe(field: FieldInfo, read_only: bool) -> ParameterDescriptor:
    # Dynamic typing lets users write 1 for 1.0, or one class for a list. `validate` checks the types.
    descriptor = ParameterDescriptor(description=field.description, read_only=read_only, dynamic_typing=True)
    bounds = {name: getattr(limit, name) for limit in field.metadata for name in ("ge", "le") if hasattr(limit, name)}
    if bounds and field.annotation is int:
        descriptor.integer_range = [IntegerRange(from_value=bounds["ge"], to_value=bounds["le"], step=1)]
    elif bounds:
        descriptor.floating_point_range = [
            FloatingPointRange(from_value=float(bounds["ge"]), to_value=float(bounds["le"]))
        ]
    return descriptor
