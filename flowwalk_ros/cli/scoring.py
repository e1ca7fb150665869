"""Commands that measure accuracy and speed."""

import os
import re
import shutil
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from ..errors import FlowwalkError, InputError
from ..evaluation.catalogue import MEASURES
from ..evaluation.comparison import compare as find_changes
from ..evaluation.comparison import read_metrics
from ..files import refuse_existing, write_json
from ..perception.settings import Settings
from .options import (
    PATH,
    box_options,
    flow_option,
    out_option,
    print_table,
    progress,
    selection_from,
    selection_options,
    settings_from,
    settings_options,
    source_from,
    source_options,
)


@click.command(epilog="Example: flowwalk evaluate bags/*.mcap --out out/fleet")
@click.argument("data", type=PATH, nargs=-1, required=True)
@out_option()
@box_options
@click.option(
    "--boxes-every",
    type=click.IntRange(0),
    default=1,
    help="Give the recording's own or labelled boxes on every nth frame; 0 gives none.",
)
@flow_option
@click.option(
    "--workers",
    type=click.IntRange(1),
    default=max((os.cpu_count() or 1) // 4, 1),
    help="Local processes, for several recordings.",
)
@click.option("--scheduler", metavar="ADDRESS", help="A Dask scheduler to use instead.")
@settings_options
@selection_options
@source_options
def evaluate(
    data: tuple[Path, ...], out: Path, overwrite: bool, workers: int, scheduler: str | None, **options: Any
) -> None:
    """Score recordings, KITTI 2012 and 2015, DAVIS, DrivingStereo or ETH3D, beside the OpenCV baseline."""
    from ..evaluation import fleet, job
    from ..recordings.opening import expand

    sources = [inner for path in data for inner in expand(source_from(path, options))]
    if len(sources) > 1 and options["detections"]:
        raise InputError(
            "one --detections file cannot serve several recordings: choose one, with --sequence if it is KITTI's"
        )
    template = job.Job(
        sources[0],
        out,
        settings_from(options),
        selection_from(options),
        options["flow"],
        options["boxes_every"],
        overwrite,
    )
    if len(sources) == 1 and not scheduler:
        summary = job.evaluate(template, progress)
    else:
        with fleet.executor_for(scheduler, workers) as executor:
            summary = fleet.evaluate_fleet(sources, template, executor, progress)
    ours, theirs = summary["metrics"], summary["baseline"]
    print_table(
        ("measure", "flowwalk", "OpenCV", "unit"),
        [(kind.title, ours[name], theirs.get(name), kind.unit) for name, kind in MEASURES.items() if name in ours],
    )
    click.echo(f"The report is {(out / 'report.html').absolute()}")
    if summary.get("failed") or summary["skipped_frames"]:
        first = (summary.get("failed") or summary["problems"][-1:])[0]
        raise InputError(f"not everything could be scored. {first}; the report lists all")


@click.command(epilog="Example: flowwalk compare out/current out/candidate --allow velocity_error=0.02")
@click.argument("reference", type=PATH)
@click.argument("candidate", type=PATH)
@click.option("--tolerance", type=click.FloatRange(0), default=5.0, help="Percent by which a figure may worsen.")
@click.option(
    "--allow", multiple=True, metavar="NAME=AMOUNT", help="How much one figure may worsen instead, in its own unit."
)
def compare(reference: Path, candidate: Path, tolerance: float, allow: tuple[str, ...]) -> None:
    """Compare two results of `evaluate`. The exit status is 1 if the candidate is worse."""
    try:
        limits = {name: float(amount) for name, amount in (entry.rsplit("=", 1) for entry in allow)}
    except ValueError:
        raise InputError("--allow takes NAME=AMOUNT, such as velocity_error=0.02") from None
    before, after = read_metrics(reference), read_metrics(candidate)
    changes = find_changes(before["metrics"], after["metrics"], tolerance / 100, limits)
    print_table(
        ("figure", "reference", "candidate", ""),
        [(change.name, change.reference, change.candidate, "WORSE" * change.worse) for change in changes],
    )
    if after.get("failed"):
        raise FlowwalkError(f"the candidate failed on {after['failed'][0]}")
    if worse := [change.name for change in changes if change.worse]:
        raise FlowwalkError(f"the candidate is worse in {', '.join(worse)}")
    click.echo("The candidate is no worse.")


def parse_size(text: str) -> tuple[int, int]:
    from ..perception.camera import check_size

    if not (match := re.fullmatch(r"(\d{1,9})x(\d{1,9})", text.lower())):
        raise InputError(f"a size is written like 1280x720, not {text!r}")
    check_size(int(match[1]), int(match[2]))
    return int(match[1]), int(match[2])


def _fastest_backend(settings: Settings) -> Any:
    """Where there is a GPU but no TensorRT, PyTorch can still time the shipped networks on it."""
    from ..engines.choice import choose_backend

    backend = choose_backend(settings.backend)
    if (
        settings.backend == "auto"
        and backend.name == "cpu"
        and not settings.models
        and shutil.which("nvidia-smi")
        and find_spec("torch")
    ):
        import torch

        from flowwalk_training.torch_backend import TorchBackend

        return TorchBackend("default", "cuda") if torch.cuda.is_available() else backend
    return backend


@click.command(epilog="Example: flowwalk benchmark drive.mcap --quality fast")
@click.argument("recording", type=PATH, required=False)
@click.option(
    "--size",
    "sizes",
    multiple=True,
    default=("640x360", "1242x375", "1920x1080"),
    help="Size of the rendered images; may be repeated.",
)
@click.option(
    "--objects",
    "counts",
    multiple=True,
    type=click.IntRange(0, 60),
    default=(0, 10, 50),
    help="Road users in the rendered street; may be repeated.",
)
@click.option("--rounds", type=click.IntRange(1), default=5, help="Passes over the frames.")
@click.option("--out", type=PATH, help="A JSON file for the figures.")
@click.option("--overwrite", is_flag=True, help="Replace that file.")
@box_options
@settings_options
@selection_options
@source_options
def benchmark(
    recording: Path | None,
    sizes: tuple[str, ...],
    counts: tuple[int, ...],
    rounds: int,
    out: Path | None,
    overwrite: bool,
    **options: Any,
) -> None:
    """Time each stage beside the OpenCV baseline, on up to 200 frames of a recording, or else on a rendered street."""
    from ..evaluation.timing import measure, recorded_case, rendered_case
    from ..perception.session import Session

    if out:
        refuse_existing(out.parent, (out.name,), overwrite)
    settings, renders = settings_from(options), [(*parse_size(size), count) for size in sizes for count in counts]
    cases: Iterable[Any] = (rendered_case(*render) for render in renders)
    if recording:
        cases = [
            recorded_case(
                source_from(recording, options).open(settings, truth=True, label_boxes_every=1), selection_from(options)
            )
        ]
    backend, qualities = (
        _fastest_backend(settings),
        ("fast", "accurate") if settings.quality == "auto" else (settings.quality,),
    )
    sessions = [Session(settings.updated({"quality": quality}), backend=backend) for quality in qualities]
    measured = (measure(session, case, rounds) for case in cases for session in sessions)
    rows = list(progress(measured, len(sessions) * (1 if recording else len(renders))))

    case, stages = ("size", "quality", "objects"), ("scene", "tracks", "objects", "maps", "device", "python")
    click.echo(f"{rows[0]['backend']}\nMedian milliseconds of each stage, and then of the device and of Python in all:")
    print_table(
        (*case, *stages, "waits", "kB down"),
        [
            (*map(row.get, case), *map(row["ms"].get, stages), row["waits"], round(row["download_bytes"] / 1000))
            for row in rows
        ],
    )
    methods = () if recording else ("flowwalk", "opencv", "opencv_half")
    click.echo("A whole step" + (":" if recording else ", and outliers in percent as disparity / flow:"))
    print_table(
        (
            *case,
            "ms",
            "p99",
            "OpenCV",
            "half size",
            "ratio",
            "keeps up with",
            *("outliers", "OpenCV", "half size")[: len(methods)],
        ),
        [
            (
                *map(row.get, case),
                *(row["ms"][name] for name in ("step", "p99", "opencv", "opencv_half")),
                f"{row['ratio']:.2f}",
                f"{1000 / row['ms']['p99']:.0f} Hz",
                *(f"{row['outliers'][f'{name}_d1']:.1f} / {row['outliers'][f'{name}_fl']:.1f}" for name in methods),
            )
            for row in rows
        ],
    )
    if out:
        write_json(out, {"format": 1, "rows": rows})


COMMANDS = [evaluate, compare, benchmark]
