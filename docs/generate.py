"""Writes the reference page and the commented parameter file from the declarations in the code."""

import json
import textwrap
from collections.abc import Iterable
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

from flowwalk_ros.messages.outputs import OUTPUTS, SCENE_FLOW, TRACKING
from flowwalk_ros.messages.topics import Topics
from flowwalk_ros.nodes.launch_plan import ARGUMENTS
from flowwalk_ros.nodes.options import DetectorOptions, NodeOptions
from flowwalk_ros.perception.settings import Settings

ROOT = Path(__file__).parents[1]
SETTINGS = [entry for group in (Settings, NodeOptions, DetectorOptions) for entry in fields(group)]

PAGE = """# Topics and parameters

`make docs` writes this page from the code.

Units are SI. Every output describes the newest frame, and keeps that image's stamp and pixel grid.
Positions and velocities are in the left camera's optical frame (x right, y down, z forward), or in
`target_frame` for objects. **Velocity is over the ground**: the camera's own motion is removed. An
object's position is the centre of its 3D box. Nothing is computed for a topic without subscribers.

| Executable | Runs |
|---|---|
| `perception` | Both nodes in one process, around one pipeline. `scene_flow_node` holds the parameters |
| `scene_flow_node` | That node alone |
| `tracking_node` | That node alone, on the left camera only: flow, masks and ids, without 3D |
| `detector_node` | [The built-in detector](your_rig.md#a-detector) |
| `demo_street` | The rendered street, as a camera and a detector |

## Launch arguments

An argument beats `params_file`, which beats the `camera` preset.

{arguments}

## Inputs

These names are parameters, and can be remapped too. Images are `sensor_msgs/Image` or `CompressedImage`,
boxes are `vision_msgs/Detection2DArray` or `yolo_msgs/DetectionArray`, and odometry is `nav_msgs/Odometry`.

{inputs}

## Outputs of `scene_flow_node`

{scene_flow}

## Outputs of `tracking_node`

{tracking}

Both nodes publish [`/diagnostics`](troubleshooting.md#diagnostics). Outputs are reliable, with a depth of 5;
`qos_overrides` parameters change that.

### Fields of `tracks/states`

| Field | Holds |
|---|---|
| `x y z`, `vx vy vz` | Position and velocity. Velocity is NaN until the second frame, and while the camera's motion is lost |
| `id` | `uint32`, and the value in `tracks/instances`. All other fields are `float32` |
| `moving` | 1 or 0, by a chi-square test at 99 %. NaN where the velocity is too uncertain to say |
| `time_to_collision` | Seconds until the camera comes within 1 m of the object's footprint; infinite if it passes by |
| `yaw_rate` | Radians per second to the left; NaN where it is not seen |
| `position_covariance_xx` to `_zz`, `velocity_covariance_xx` to `_zz` | The six values of each: xx, xy, xz, yy, yz, zz |

An object without known depth has a mask and an id, but is in none of the 3D topics.

## Parameters

The commands take the same ones through `--params-file`. Those marked *live* can be set while running.

{parameters}
"""


def table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    names = list(header)
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in (names, ["---"] * len(names), *rows))


def allowed(entry: Field[Any]) -> str:
    return (", " if isinstance(entry.default, str) else " to ").join(map(str, entry.metadata["allowed"]))


def generated() -> dict[Path, str]:
    def outputs(node: str) -> str:
        rows = [
            (f"`{out.topic}`", f"`{out.kind.replace('/msg', '')}`", out.description)
            for out in OUTPUTS
            if out.node == node
        ]
        return table(("Topic", "Type", "Holds"), rows)

    parameters = [
        (
            f"`{entry.name}`",
            f"`{json.dumps(entry.default)}`",
            allowed(entry),
            entry.metadata["description"] + " *Live.*" * entry.metadata["live"],
        )
        for entry in SETTINGS
    ]
    page = PAGE.format(
        arguments=table(("Argument", "Does"), [(f"`{name}`", text) for name, (_, text) in ARGUMENTS.items()]),
        inputs=table(
            ("Parameter", "Default", "Is"),
            [
                (f"`{entry.name}`", f"`{json.dumps(entry.default)}`", entry.metadata["description"])
                for entry in fields(Topics)
            ],
        ),
        scene_flow=outputs(SCENE_FLOW),
        tracking=outputs(TRACKING),
        parameters=table(("Parameter", "Default", "Allowed", "Does"), parameters),
    )
    lines = [
        "# Every parameter at its default. Copy this file, and pass it as params_file:= or --params-file.",
        "/**:",
        "  ros__parameters:",
    ]
    for entry in SETTINGS:
        comment = entry.metadata["description"] + (f" ({allowed(entry)})" if allowed(entry) else "")
        lines += [
            *textwrap.wrap(comment, 110, initial_indent="    # ", subsequent_indent="    # "),
            f"    {entry.name}: {json.dumps(entry.default)}",
        ]
    lines += ["", "    # The input topics. They are left out so that a camera preset can set them."]
    lines += [f"    # {entry.name}: {json.dumps(entry.default)}" for entry in fields(Topics)]
    return {ROOT / "docs/reference.md": page, ROOT / "config/perception.yaml": "\n".join(lines) + "\n"}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
