"""The type of the arrays that cross between modules."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
