"""Everything that a node listens to: pairs the images, and keeps what goes with them."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from message_filters import ApproximateTimeSynchronizer, SimpleFilter
from rclpy.node import Node

from ..messages.incoming import DETECTION_TYPES, stamp_ns, to_calibration, to_detections
from ..messages.poses import PoseBuffer
from ..messages.topics import Topics
from ..perception.detections import Detection
from ..perception.rig.calibration import Calibration
from .subscriptions import IMAGE, Input

_QUEUE = 6
_SILENT_SECONDS = 2.0
_RECENT = 200

Boxes = tuple[int, list[Detection]]


@dataclass(frozen=True)
class Pair:
    left: Any
    right: Any | None
    received: float = field(default_factory=time.monotonic)


class Inputs:
    """Callbacks run on the executor's thread, and only hand things on. `take_boxes` is for the worker's."""

    def __init__(
        self,
        node: Node,
        topics: Topics,
        reliability: str,
        tolerance: float,
        stereo: bool,
        on_pair: Callable[[Pair], None],
    ):
        self.calibrations: dict[str, Calibration] = {}
        self.poses, self.odometry_frame = PoseBuffer(), ""
        self._on_pair, self._tolerance_ns = on_pair, round(tolerance * 1e9)
        self._sides = ("left", "right") if stereo else ("left",)
        self._stamps: dict[str, deque[int]] = {side: deque(maxlen=_RECENT) for side in self._sides}
        self._boxes: deque[Boxes] = deque(maxlen=32)
        self._boxes_changed = threading.Condition()
        self._paired_at, self._stray_boxes_at = time.monotonic(), -float("inf")
        self._filters = {side: SimpleFilter() for side in self._sides}
        self._pairing = (
            ApproximateTimeSynchronizer(list(self._filters.values()), _QUEUE, tolerance + 1e-9) if stereo else None
        )
        (self._pairing or self._filters["left"]).registerCallback(self._paired)

        def listen(role: str, kinds: tuple[str, ...], receive: Callable[[Any], None], **options: Any) -> None:
            self.by_role[role] = Input(node, topics.resolved(role), kinds, receive, reliability, **options)

        self.by_role: dict[str, Input] = {}
        for side in self._sides:
            listen(f"{side}_info", ("sensor_msgs/msg/CameraInfo",), partial(self._on_info, side), latched=True)
        listen("detections", DETECTION_TYPES, self._on_boxes, depth=10)
        if stereo:
            listen("odometry", ("nav_msgs/msg/Odometry",), self._on_odometry, depth=50)
        for side in self._sides:
            listen(f"{side}_image", (IMAGE,), partial(self._on_image, side))

    def take_boxes(self, stamp: int, wait: float) -> tuple[list[Detection] | None, list[Boxes]]:
        """This frame's own boxes, if they come within `wait` seconds; and those that came for earlier frames."""
        with self._boxes_changed:
            self._boxes_changed.wait_for(
                lambda: any(when >= stamp - self._tolerance_ns for when, _ in self._boxes), wait
            )
            due = [entry for entry in self._boxes if entry[0] <= stamp + self._tolerance_ns]
            self._boxes = deque(
                (entry for entry in self._boxes if entry[0] > stamp + self._tolerance_ns), self._boxes.maxlen
            )
            waiting, recent = list(self._boxes), list(self._stamps["left"])
        own = [boxes for when, boxes in due if when >= stamp - self._tolerance_ns]
        late = [entry for entry in due if entry[0] < stamp - self._tolerance_ns]
        # A stamp between frames may be one that was lost on the way. Many such stamps are made up.
        overdue = late + waiting[:1] * (len(waiting) == self._boxes.maxlen)
        if any(min(abs(when - seen) for seen in recent or [stamp]) > self._tolerance_ns for when, _ in overdue):
            self._stray_boxes_at = time.monotonic()
        return own[-1] if own else None, late

    def silences(self) -> list[str]:
        """Why nothing comes out, if that is down to the inputs."""
        now, reasons = time.monotonic(), [entry.problem for entry in self.by_role.values() if entry.problem]
        images = [self.by_role[f"{side}_image"] for side in self._sides]
        if now - self._paired_at > _SILENT_SECONDS:
            counts = ", ".join(f"{entry.topic} has had {entry.count} messages" for entry in images)
            if silent := [entry.topic for entry in images if now - entry.last_seen > _SILENT_SECONDS]:
                reasons.append(f"no images on {' or '.join(silent)} ({counts})")
            else:
                gap = f"the nearest stamps are {self.stamp_gap() * 1000:.1f} ms apart"
                reasons.append(
                    f"nothing pairs: {counts}; {gap}, and `pair_tolerance` is {self._tolerance_ns / 1e6:g} ms"
                )
        for side in self._sides:
            entry = self.by_role[f"{side}_info"]
            if side not in self.calibrations and (entry.count or any(image.count for image in images)):
                reasons.append(
                    f"waiting for calibration: {entry.topic} "
                    + ("is all zeros" if entry.count else "has had no message")
                )
        return reasons

    def doubts(self) -> list[str]:
        if time.monotonic() - self._stray_boxes_at < _SILENT_SECONDS:
            topic = self.by_role["detections"].topic
            return [f"boxes on {topic} have the stamp of no image: a detector must copy it, and not use now()"]
        return []

    def stamp_gap(self) -> float:
        """Seconds between the nearest left and right stamps of late."""
        left, right = (list(self._stamps.get(side, ()))[-_QUEUE:] for side in ("left", "right"))
        return min((abs(a - b) / 1e9 for a in left for b in right), default=float("nan"))

    def _on_image(self, side: str, message: Any) -> None:
        stamps, stamp = self._stamps[side], stamp_ns(message)
        if stamp < 0:  # rclpy's Time refuses these, inside the synchroniser
            return
        if stamps and stamp < stamps[-1]:
            # After a jump back, the synchroniser would keep its old messages and drop every new one.
            for queue in self._pairing.queues if self._pairing else ():
                for later in [when for when in queue if when > (stamp + stamps[-1]) // 2]:
                    del queue[later]
            with self._boxes_changed:
                self._boxes = deque(
                    (entry for entry in self._boxes if entry[0] <= stamp + self._tolerance_ns), self._boxes.maxlen
                )
        stamps.append(stamp)
        self._filters[side].signalMessage(message)

    def _paired(self, left: Any, right: Any = None) -> None:
        self._paired_at = time.monotonic()
        self._on_pair(Pair(left, right))

    def _on_info(self, side: str, message: Any) -> None:
        calibration = to_calibration(message)
        if any(calibration.projection):
            self.calibrations[side] = calibration

    def _on_boxes(self, message: Any) -> None:
        with self._boxes_changed:
            self._boxes.append((stamp_ns(message), to_detections(message)))
            self._boxes_changed.notify()

    def _on_odometry(self, message: Any) -> None:
        self.odometry_frame = message.child_frame_id
        self.poses.add(stamp_ns(message), message.pose.pose)
