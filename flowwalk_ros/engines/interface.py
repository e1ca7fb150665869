"""What a back end provides. Tensors are Warp arrays on its device, where kernels read and write them."""

from collections.abc import Mapping
from typing import Any, Protocol

import warp as wp

from .device import Device, Step
from .models import Graph

Buffers = Mapping[str, wp.array]


class Engine(Protocol):
    """One network at one size."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    def layout(self, name: str) -> tuple[tuple[int, ...], Any]:
        """The shape and Warp type of an input or output."""

    def bind(self, buffers: Buffers) -> Step:
        """The step that queues one run, for use in one graph. `buffers` has every input and output, or more."""


class Backend(Protocol):
    name: str
    fallback: str | None  # why this back end stands in for a GPU that is there
    device: Device

    @property
    def description(self) -> str: ...

    def load(self, graphs: Mapping[str, Graph]) -> dict[str, Engine]:
        """Engines for the graphs that `Models.graphs` gives."""
