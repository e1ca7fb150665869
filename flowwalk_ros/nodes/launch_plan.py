"""What the launch file starts for its arguments. It imports no ROS, so that it can be tested anywhere."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..messages.topics import Topics, preset_parameters
from ..perception.settings import Settings
from .options import NodeOptions

CANNOT_START = 2  # a node's exit status when a restart would not help

_DESCRIPTIONS = {
    entry.name: entry.metadata["description"] for group in (Settings, NodeOptions, Topics) for entry in fields(group)
}
_PASSED_ON = ("backend", "quality", "models", "target_frame", *(entry.name for entry in fields(Topics)))
# Each argument's default and description. An empty one leaves its setting to the preset or the parameter file.
ARGUMENTS = {
    "namespace": ("", "Namespace of the nodes and their topics."),
    "camera": ("", "A preset for the camera's topics: kitti, zed, realsense or oak."),
    "params_file": ("", "A parameter file, like config/perception.yaml."),
    **{name: ("", _DESCRIPTIONS[name]) for name in _PASSED_ON},
    "detector": ("false", "true starts the built-in detector; an ONNX file starts that one."),
    "bag": ("", "A ROS 2 bag to play, on simulated time."),
    "demo": ("false", "Play the rendered street instead of a camera."),
    "rviz": ("false", "Start RViz."),
    "use_sim_time": ("false", "Follow /clock. `bag` turns it on."),
}
_TRUE, _FALSE = ("true", "1"), ("false", "0", "")


@dataclass(frozen=True)
class Process:
    package: str
    executable: str
    parameters: list[str | dict[str, Any]] = field(default_factory=list)  # later ones win
    arguments: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Plan:
    environment: dict[str, str]
    nodes: list[Process]
    commands: list[list[str]]


def plan(arguments: Mapping[str, str], config: Path, environment: Mapping[str, str]) -> Plan:
    def flag(name: str) -> bool:
        if arguments[name].lower() not in (*_TRUE, *_FALSE):
            raise InputError(f"{name} must be true or false, not {arguments[name]!r}")
        return arguments[name].lower() in _TRUE

    def existing(name: str) -> str:
        path = Path(arguments[name]).expanduser().absolute()
        if not path.exists():
            raise InputError(f"{name}: {path} does not exist")
        return str(path)

    if flag("demo") and (arguments["bag"] or arguments["camera"]):
        raise InputError("demo:=true plays its own camera, so it cannot be combined with `bag` or `camera`")
    clock = {"use_sim_time": flag("use_sim_time") or bool(arguments["bag"])}
    given = {name: arguments[name] for name in _PASSED_ON if arguments[name]}
    Settings().updated(given)
    # A bag plays its topics where they were recorded, whatever the nodes' namespace.
    recorded = {"camera_prefix": "/", "detections": "/detections", "odometry": "/odometry"} if arguments["bag"] else {}
    preset = preset_parameters(arguments["camera"]) if arguments["camera"] else {}
    parameters: list[str | dict[str, Any]] = [
        clock | recorded | preset,
        *([existing("params_file")] if arguments["params_file"] else []),
    ]
    parameters += [given] if given else []

    nodes = [Process("flowwalk_ros", "perception", parameters)]
    if arguments["detector"].lower() not in _FALSE:
        model = [] if arguments["detector"].lower() in _TRUE else [{"detector_model": existing("detector")}]
        nodes.append(Process("flowwalk_ros", "detector_node", [*parameters, *model]))
    if flag("demo"):
        nodes.append(Process("flowwalk_ros", "demo_street", [clock]))
    if flag("rviz"):
        fixed = ["-f", given["target_frame"]] if "target_frame" in given else []
        nodes.append(Process("rviz2", "rviz2", [clock], ["-d", str(config / "perception.rviz"), *fixed]))
    commands = [["ros2", "bag", "play", existing("bag"), "--delay", "3", "--clock"]] if arguments["bag"] else []
    return Plan(dds_profiles(config, environment), nodes, commands)


def dds_profiles(config: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Our DDS profiles, unless the user has their own. Our UDP transport would undo ROS_LOCALHOST_ONLY."""
    own = (
        "FASTRTPS_DEFAULT_PROFILES_FILE",
        "FASTDDS_DEFAULT_PROFILES_FILE",
        "FASTDDS_BUILTIN_TRANSPORTS",
        "CYCLONEDDS_URI",
    )
    if (
        any(environment.get(name) for name in own)
        or environment.get("ROS_LOCALHOST_ONLY") == "1"
        or Path("DEFAULT_FASTRTPS_PROFILES.xml").exists()
    ):
        return {}
    return dict.fromkeys(own[:2], str(config / "fastdds.xml")) | {
        "CYCLONEDDS_URI": (config / "cyclonedds.xml").absolute().as_uri()
    }
