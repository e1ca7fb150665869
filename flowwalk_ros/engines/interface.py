"""What a back end provides. Tensors stay in its buffers, so features never leave a GPU."""

from collections.abc import Mapping
from typing import Protocol

from ..arrays import Array
from .models import Graph


class Buffer(Protocol):
    def write(self, values: Array) -> None: ...

    def read(self) -> Array:
        """A copy, once everything queued has run. Half precision comes back as float32."""


class Engine(Protocol):
    """One network at one size."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    def allocate(self, name: str) -> Buffer:
        """A zeroed buffer for the input or output `name`."""

    def run(self, buffers: Mapping[str, Buffer]) -> None:
        """Queue one run. `buffers` has every input and output, and may have more."""


class Backend(Protocol):
    name: str
    description: str

    def load(self, graphs: Mapping[str, Graph]) -> dict[str, Engine]:
        """Engines for the graphs that `Models.graphs` gives."""
