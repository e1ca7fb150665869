"""Every setting, declared once. ROS parameters, command-line options and the manual come from here."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import yaml

from ..errors import InputError

_Self = TypeVar("_Self", bound="Declared")


def setting(default: Any, description: str, allowed: tuple[Any, ...] = (), live: bool = False) -> Any:
    """`allowed` is a number's lowest and highest value, or a text's choices. `live` ones may change while running."""
    return field(default=default, metadata={"description": description, "allowed": allowed, "live": live})


@dataclass(frozen=True)
class Declared:
    """A group of settings, each checked against its declaration."""

    def __post_init__(self) -> None:
        for entry in fields(self):
            value, kind, allowed = getattr(self, entry.name), type(entry.default), entry.metadata["allowed"]
            if kind is float and type(value) is int:
                object.__setattr__(self, entry.name, float(value))
            elif not isinstance(value, kind) or isinstance(value, bool) != (kind is bool):
                raise InputError(f"the setting `{entry.name}` must be of type {kind.__name__}, not {value!r}")
            if allowed and kind is str and value not in allowed:
                raise InputError(f"the setting `{entry.name}` must be one of {', '.join(allowed)}, not {value!r}")
            if allowed and kind is not str and not allowed[0] <= value <= allowed[1]:
                raise InputError(f"the setting `{entry.name}` must be from {allowed[0]} to {allowed[1]}, not {value}")

    def updated(self: _Self, values: Mapping[str, Any]) -> _Self:
        """A copy with those of `values` that are settings."""
        return replace(self, **{entry.name: values[entry.name] for entry in fields(self) if entry.name in values})


@dataclass(frozen=True)
class Settings(Declared):
    backend: str = setting(
        "auto", "What runs the networks; auto takes TensorRT where it works.", ("auto", "tensorrt", "cpu")
    )
    quality: str = setting("auto", "auto is fast on a CPU and accurate on a GPU.", ("auto", "fast", "accurate"))
    models: str = setting("", "default (also if empty), procedural, or a folder written by `flowwalk export`.")
    baseline: float = setting(0.0, "Metres between the cameras; 0 takes it from the calibration.", (0.0, 5.0))
    rectify: bool = setting(False, "The images are unrectified: rectify them with K, D and R.")
    mask_image: str = setting("", "An image that is black where the view is to be ignored, such as the bonnet.")
    pair_tolerance: float = setting(
        0.008, "Seconds by which the stamps of a left and a right image may differ.", (0.0, 0.1)
    )
    detector_width: int = setting(
        0, "Width of the detector's input, if boxes are in its pixels and not the image's.", (0, 8192), True
    )
    detector_height: int = setting(0, "Height of the detector's input, likewise.", (0, 8192), True)
    detector_fit: str = setting(
        "letterbox",
        "How the image was fitted to that input: centred, padded at the right and bottom, or stretched.",
        ("letterbox", "corner", "stretch"),
        True,
    )
    min_score: float = setting(0.3, "Boxes with a lower score are ignored.", (0.0, 1.0), True)
    max_objects: int = setting(64, "The most objects measured in a frame; the nearest are kept.", (1, 512), True)
    min_confidence: float = setting(
        0.65, "Depth that is less likely than this to be right is unknown.", (0.0, 1.0), True
    )
    min_speed: float = setting(0.5, "Metres per second below which nothing is called moving.", (0.0, 10.0), True)
    self_calibrate: bool = setting(
        True, "Learn and remove small errors of disparity from the parallax of the still world."
    )
    find_movers: bool = setting(True, "Report things that move but have no box, as class unknown.", live=True)
    track_lifetime: float = setting(1.5, "Seconds for which a track outlasts its last box.", (0.0, 10.0), True)
    max_gap: float = setting(1.5, "Seconds between frames beyond which everything starts afresh.", (0.01, 10.0), True)


def read_parameters(path: Path) -> dict[str, Any]:
    """The values in a ROS 2 parameter file, whichever nodes and namespaces it names."""

    def collect(section: object) -> dict[str, Any] | None:
        if not isinstance(section, dict):
            return None
        if isinstance(section.get("ros__parameters"), dict):
            return dict(section["ros__parameters"])
        found = [values for values in map(collect, section.values()) if values is not None]
        return {name: value for values in found for name, value in values.items()} if found else None

    try:
        values = collect(yaml.safe_load(path.read_bytes()))
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not YAML: {error}") from None
    if values is None:
        raise InputError(f"{path} is not a ROS 2 parameter file: it has no `ros__parameters`")
    return values
