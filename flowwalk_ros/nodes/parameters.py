"""Declares a group of settings as ROS parameters."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, Generic, TypeVar

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.exceptions import ParameterException
from rclpy.node import Node

from ..errors import InputError
from ..perception.settings import Declared

_Group = TypeVar("_Group", bound=Declared)


class Parameters(Generic[_Group]):
    """`current` follows changes to the settings that may change while running."""

    def __init__(self, node: Node, defaults: _Group):
        values = {}
        for entry in fields(defaults):
            allowed, kind = entry.metadata["allowed"], type(entry.default)
            # Dynamic typing lets a file say 1 for 1.0. The declaration itself checks the type.
            descriptor = ParameterDescriptor(
                description=entry.metadata["description"], read_only=not entry.metadata["live"], dynamic_typing=True
            )
            if allowed and kind is str:
                descriptor.additional_constraints = f"One of {', '.join(allowed)}."
            elif allowed and kind is float:
                descriptor.floating_point_range = [FloatingPointRange(from_value=allowed[0], to_value=allowed[1])]
            elif allowed:
                descriptor.integer_range = [IntegerRange(from_value=allowed[0], to_value=allowed[1])]
            try:
                values[entry.name] = node.declare_parameter(entry.name, entry.default, descriptor).value
            except ParameterException as error:
                raise InputError(f"the setting `{entry.name}` is refused: {error}") from None
        self.current = defaults.updated(values)
        node.add_on_set_parameters_callback(self._change)

    def _change(self, parameters: Sequence[Any]) -> SetParametersResult:
        try:
            self.current = self.current.updated({parameter.name: parameter.value for parameter in parameters})
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)
