"""Options that several commands share. Those for settings come from the settings' declarations."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import click

from ..messages.topics import Topics, preset_parameters
from ..perception.settings import Declared, Settings, read_parameters

Options = dict[str, Any]
_Command = TypeVar("_Command", bound=Callable[..., Any])
_Item = TypeVar("_Item")
PATH = click.Path(path_type=Path)
FLOW_METHODS = ("scene", "walk", "nonparametric", "wide")


def _together(*decorators: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    def decorate(command: _Command) -> _Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _declared(group: type[Declared], *names: str) -> Callable[[_Command], _Command]:
    options = []
    for entry in fields(group):
        if entry.name in names or not names:
            kind: type = type(entry.default)
            allowed = entry.metadata["allowed"]
            form = (
                {"is_flag": True}
                if kind is bool
                else {"type": click.Choice(allowed) if kind is str and allowed else kind}
            )
            options.append(
                click.option(
                    f"--{entry.name.replace('_', '-')}", default=None, help=entry.metadata["description"], **form
                )
            )
    return _together(*options)


def out_option(default: str | None = None, what: str = "Folder for the results.") -> Callable[[_Command], _Command]:
    presence: Options = {"default": default} if default else {"required": True}
    return _together(
        click.option("--out", type=PATH, help=what, **presence),
        click.option("--overwrite", is_flag=True, help="Replace an earlier result there."),
    )


settings_options: Callable[[Any], Any] = _together(
    _declared(Settings, "backend", "quality", "models", "baseline", "rectify"),
    click.option("--params-file", type=PATH, help="The nodes' parameter file, for every other setting."),
    click.option("--camera", help="A preset: kitti, zed, realsense or oak."),
)
source_options: Callable[[Any], Any] = _together(
    click.option("--sequence", help="Which sequence of a KITTI tracking folder."),
    _declared(Topics, "camera_prefix", "left_image", "right_image", "left_info", "right_info", "odometry"),
    click.option("--detections-topic", help="Which of a bag's topics has the boxes."),
)
detector_option: Callable[[Any], Any] = click.option(
    "--detector",
    is_flag=False,
    flag_value="",
    metavar="[ONNX]",
    help="Find boxes with the built-in detector, or this one.",
)
box_options: Callable[[Any], Any] = _together(
    click.option("--detections", type=PATH, help="Boxes in a CSV file: frame,x_min,y_min,x_max,y_max,score,class."),
    detector_option,
)
selection_options: Callable[[Any], Any] = _together(
    click.option("--start", type=click.FloatRange(0), default=0.0, help="Seconds to skip."),
    click.option("--duration", type=click.FloatRange(0, min_open=True), help="Seconds to read."),
    click.option("--stride", type=click.IntRange(1), default=1, help="Take every nth frame."),
)
flow_option: Callable[[Any], Any] = click.option(
    "--flow",
    type=click.Choice(FLOW_METHODS),
    default="scene",
    help="From depth and rigid motions; the walk alone; that without its regressor; or the wide matcher.",
)


def _parameters(options: Options) -> Options:
    """As for the nodes: the preset, then the parameter file, then what the command line says."""
    values = preset_parameters(options["camera"]) if options.get("camera") else {}
    values |= read_parameters(options["params_file"]) if options.get("params_file") else {}
    given = options | {"detections": options.get("detections_topic")}
    return values | {name: value for name, value in given.items() if value is not None and value is not False}


def settings_from(options: Options) -> Settings:
    return Settings().updated(_parameters(options))


def source_from(path: Path, options: Options) -> Any:
    from ..recordings.opening import Source

    return Source(
        path,
        options.get("sequence"),
        options.get("detections"),
        options.get("detector"),
        Topics().updated(_parameters(options)),
    )


def selection_from(options: Options) -> Any:
    from ..offline.playback import Selection

    return Selection(options["start"], options["duration"], options["stride"])


def progress(items: Iterable[_Item], total: int) -> Iterable[_Item]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    with Progress(
        *Progress.get_default_columns()[1:],
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
    ) as bar:
        yield from bar.track(items, total)


def print_table(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*columns, box=SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(
            *(Text("-" if cell is None else f"{cell:.3g}" if isinstance(cell, float) else str(cell)) for cell in row)
        )
    Console(width=None if sys.stdout.isatty() else 200).print(table)
