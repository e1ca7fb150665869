"""Whether one evaluation is worse than another."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError
from .catalogue import measure_of

FORMAT = 1
_NOISE = 1e-3  # a figure near zero may change by this much, whatever its relative tolerance


def read_metrics(path: Path) -> dict[str, Any]:
    """`path` is a `metrics.json`, or its folder."""
    path = path / "metrics.json" if path.is_dir() else path
    try:
        stored: dict[str, Any] = json.loads(path.read_bytes())
        if stored["format"] != FORMAT:
            raise InputError(f"{path} has format {stored['format']}, which needs a newer flowwalk")
        stored["metrics"] = {name: float(value) for name, value in stored["metrics"].items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path} is not a result of `flowwalk evaluate`") from None
    return stored


@dataclass(frozen=True)
class Change:
    name: str
    reference: float
    candidate: float | None
    worse: bool


def compare(
    reference: Mapping[str, float], candidate: Mapping[str, float], tolerance: float, limits: Mapping[str, float]
) -> list[Change]:
    """A figure may worsen by the share `tolerance`, or by its amount in `limits`. One that has gone is worse."""
    if unknown := [name for name in limits if name not in reference or not measure_of(name).better]:
        raise InputError(f"the reference has no figure {unknown[0]} that can be worse")
    changes = []
    for name, before in reference.items():
        if measure_of(name).better and ("/" not in name or name in limits):
            after, allowed = candidate.get(name), limits.get(name, max(tolerance * abs(before), _NOISE))
            changes.append(
                Change(name, before, after, after is None or not (before - after) * measure_of(name).better <= allowed)
            )
    return changes
