"""`/diagnostics`: why nothing comes out, and whether what does can be trusted."""

import math
import statistics
import threading
import time
from collections import deque
from collections.abc import Sequence

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from ..engines.interface import Backend
from ..engines.models import MAX_DISPARITY
from ..perception.objects.cuboid import DISPARITY_ERROR
from ..perception.result import Result

_REMEMBERED = 2.0  # seconds for which a fault or a frame counts as recent
_LOG_EVERY = 10.0


class Health:
    """The worker's thread reports to it, and the executor's publishes."""

    def __init__(self, nodes: Sequence[Node]):
        self._publishers = [(node, node.create_publisher(DiagnosticArray, "/diagnostics", 10)) for node in nodes]
        self._lock = threading.Lock()
        self._frames: deque[tuple[float, float]] = deque(maxlen=500)  # when each was published, and its latency
        self._errors: dict[str, float] = {}
        self._warnings: dict[str, float] = {}
        self._logged: dict[str, float] = {}
        self._figures: dict[str, object] = {}
        self._published = self._refused = 0

    def refused(self, cause: str) -> None:
        with self._lock:
            self._errors[cause], self._refused = time.monotonic(), self._refused + 1

    def published(self, result: Result, received: float, warnings: Sequence[str]) -> None:
        now, camera = time.monotonic(), result.camera
        figures: dict[str, object] = {"objects": len(result.objects)}
        if camera.baseline:
            nearest = camera.focal_baseline * result.working_width / camera.width / MAX_DISPARITY
            figures |= {
                "known_depth": f"{result.known_share:.2f}",
                "useful_depth_m": f"{nearest:.2f} to {0.05 * camera.focal_baseline / DISPARITY_ERROR:.0f}",  # to 5 %
                "ego_motion": result.ego_motion.source
                if result.ego_motion
                else "lost"
                if result.interval
                else "starting",
                "vertical_offset_px": f"{result.vertical_offset:.2f}",
            }
        with self._lock:
            self._frames.append((now, now - received))
            self._warnings.update(dict.fromkeys(warnings, now))
            self._figures, self._published = figures, self._published + 1

    def publish(self, backend: Backend, silences: list[str], doubts: list[str], counts: dict[str, object]) -> None:
        now, hardware = time.monotonic(), f"{backend.name} ({backend.description})"
        doubts = [backend.fallback, *doubts] if backend.fallback else doubts
        with self._lock:
            self._errors, self._warnings = (
                {text: when for text, when in kept.items() if now - when < _REMEMBERED}
                for kept in (self._errors, self._warnings)
            )
            errors, warnings = [*silences, *list(self._errors)[-3:]], [*doubts, *list(self._warnings)[-5:]]
            recent = [frame for frame in self._frames if now - frame[0] < _REMEMBERED]
        rate = (len(recent) - 1) / (recent[-1][0] - recent[0][0]) if len(recent) > 1 else 0
        values = {
            "backend": hardware,
            "rate_hz": f"{rate:.1f}",
            "latency_ms": f"{1000 * statistics.median(latency for _, latency in recent) if recent else math.nan:.1f}",
            "frames": self._published,
            "refused_frames": self._refused,
        } | counts | self._figures  # fmt: skip
        level = (
            DiagnosticStatus.ERROR
            if errors
            else DiagnosticStatus.WARN
            if warnings or not recent
            else DiagnosticStatus.OK
        )
        for node, publisher in self._publishers:
            status = DiagnosticStatus(
                level=level,
                name=node.get_fully_qualified_name(),
                message="; ".join(errors + warnings) or ("running" if recent else "starting"),
                hardware_id=hardware,
                values=[KeyValue(key=name, value=str(value)) for name, value in values.items()],
            )
            report = DiagnosticArray(status=[status])
            report.header.stamp = node.get_clock().now().to_msg()
            publisher.publish(report)

        self._logged = {kind: when for kind, when in self._logged.items() if now - when < _LOG_EVERY}
        for text in errors + warnings:
            kind = "".join(filter(str.isalpha, text))  # the same fault with other numbers is not news
            if kind not in self._logged:
                self._logged[kind] = now
                self._publishers[0][0].get_logger().warning(text)
