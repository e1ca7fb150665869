"""`report.html`: one file that opens offline."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader
from matplotlib.figure import Figure

from ..files import atomic
from .catalogue import MEASURES, measure_of

_OURS, _THEIRS, _TRUTH = "#1f6feb", "#aab2bf", "#24292f"
_MOST_TRACKS = 12


def write_report(
    path: Path,
    summary: Mapping[str, Any],
    tracks: Sequence[Mapping[str, Any]] = (),
    worst: Sequence[tuple[str, bytes]] = (),
) -> None:
    """`summary` is the content of `metrics.json`."""
    ours, theirs = summary["metrics"], summary["baseline"]

    def parts(prefix: str) -> dict[str, tuple[float, float | None]]:
        return {
            name.partition("/")[2]: (value, theirs.get(name))
            for name, value in ours.items()
            if name.startswith(f"{prefix}/")
        }

    errors = dict(sorted(parts("velocity_error").items()))
    ranges = {name: pair for name, pair in errors.items() if name.endswith("0 m") and name[0].isdigit()}
    charts = [
        ("Velocity error by range", _bars(ranges, "m/s")),
        ("Velocity error by class", _bars({name: pair for name, pair in errors.items() if name not in ranges}, "m/s")),
        ("Mean time of each stage", _bars(parts("ms"), "ms")),
    ]
    template = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True).get_template("report.html")
    page = template.render(
        summary=summary,
        rows=[(measure_of(name), name, ours[name], theirs.get(name)) for name in MEASURES if name in ours],
        charts=[(title, picture) for title, picture in charts if picture],
        speeds=_speeds(tracks[:_MOST_TRACKS]),
        worst=[(caption, _embedded(picture, "jpeg")) for caption, picture in worst],
    )
    with atomic(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def _bars(values: Mapping[str, tuple[float, float | None]], unit: str) -> str | None:
    if not values:
        return None
    figure = Figure(figsize=(4.2, 2.8), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(values))
    ours, theirs = np.array(list(values.values()), float).T
    both = np.isfinite(theirs).any()
    axes.barh(places - 0.2 * both, ours, 0.4 if both else 0.7, color=_OURS, label="flowwalk")
    if both:
        axes.barh(places + 0.2, theirs, 0.4, color=_THEIRS, label="OpenCV")
        figure.legend(frameon=False, ncols=2, loc="outside upper right")
    axes.set_yticks(places, list(values), parse_math=False)
    axes.set(xlabel=unit, ylim=(len(values) - 0.4, -0.6))
    return _drawn(figure)


def _speeds(tracks: Sequence[Mapping[str, Any]]) -> str | None:
    if not tracks:
        return None
    figure = Figure(figsize=(12.6, 2.1 * ((len(tracks) + 3) // 4) + 0.3), layout="constrained")
    for place, track in enumerate(tracks, 1):
        axes = figure.add_subplot((len(tracks) + 3) // 4, 4, place)
        times, speeds, truths = np.array(track["points"], float).T
        axes.plot(times, truths, color=_TRUTH, linestyle="--", linewidth=1)
        axes.plot(times, speeds, color=_OURS, marker=".", markersize=2)
        axes.set_title(track["name"], parse_math=False, fontsize=10)
        axes.set(xlabel="s", ylabel="m/s", ylim=(0, 1.15 * max(np.nan_to_num([speeds, truths]).max(), 2)))
    return _drawn(figure)


def _drawn(figure: Figure) -> str:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(picture := io.BytesIO(), format="png", dpi=130)
    return _embedded(picture.getvalue(), "png")


def _embedded(picture: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
