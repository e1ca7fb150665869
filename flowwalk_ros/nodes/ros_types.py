"""Builds rclpy messages from nested fields."""

import array
import importlib
from functools import cache
from typing import Any

import numpy as np
from cv_bridge import CvBridge

from ..messages.fields import Fields, ImageFields


@cache
def message_class(kind: str) -> Any:
    """`kind` is "package/Name" or "package/msg/Name"."""
    return getattr(importlib.import_module(f"{kind.split('/')[0]}.msg"), kind.rsplit("/", 1)[1])


@cache
def _element_class(owner: Any, name: str) -> Any:
    return message_class(owner.get_fields_and_field_types()[name].removeprefix("sequence<").removesuffix(">"))


class RosTypes:
    """Fields that are left out keep their defaults."""

    def __init__(self) -> None:
        self._bridge = CvBridge()

    def make(self, kind: str, fields: Fields | ImageFields) -> Any:
        if isinstance(fields, ImageFields):
            return self._filled(
                self._bridge.cv2_to_imgmsg(fields.pixels), {"header": fields.header, "encoding": fields.encoding}
            )
        return self._filled(message_class(kind)(), fields)

    def _filled(self, message: Any, fields: Fields) -> Any:
        for name, value in fields.items():
            if isinstance(value, dict):
                self._filled(getattr(message, name), value)
            elif isinstance(value, list) and value and isinstance(value[0], dict):
                element = _element_class(message.__class__, name)
                getattr(message, name).extend(self._filled(element(), item) for item in value)
            elif isinstance(value, np.ndarray) and isinstance(target := getattr(message, name), array.array):
                target.frombytes(value.data.cast("B"))  # assigning an ndarray checks each byte in Python
            else:
                setattr(message, name, self.make("", value) if isinstance(value, ImageFields) else value)
        return message
