"""The outcome of one evaluation."""

import heapq
from dataclasses import dataclass, field
from typing import Any

import cv2

from ..perception.result import Result
from .formulas import Tally

_WORST = 4


@dataclass
class Scores:
    ours: Tally
    baseline: Tally
    extra: dict[str, float] = field(default_factory=dict)  # figures that are not means, and so cannot be pooled
    tracks: list[dict[str, Any]] = field(default_factory=list)  # name, time, speed and true speed
    worst: list[tuple[str, bytes]] = field(default_factory=list)  # captions and JPEG pictures


class WorstFrames:
    """Keeps the few results with the highest error, and draws only those."""

    def __init__(self) -> None:
        self._kept: list[tuple[float, str, int, Result]] = []

    def offer(self, error: float, caption: str, result: Result) -> None:
        push = heapq.heappush if len(self._kept) < _WORST else heapq.heappushpop
        push(self._kept, (error, caption, id(result), result))

    def pictures(self) -> list[tuple[str, bytes]]:
        from ..drawing.dashboard import draw_dashboard

        return [
            (
                caption,
                cv2.imencode(".jpg", draw_dashboard(result)[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 80))[1].tobytes(),
            )
            for _, caption, _, result in sorted(self._kept, reverse=True)
        ]
