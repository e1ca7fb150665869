"""A subscription that follows its publishers' QoS and message type."""

import time
from collections.abc import Callable
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from .ros_types import message_class

IMAGE = "sensor_msgs/msg/Image"
_COMPRESSED = "sensor_msgs/msg/CompressedImage"
_POLL_SECONDS = 0.2
STEADY_CLOCK = Clock(clock_type=ClockType.STEADY_TIME)  # timers on it also run while simulated time stands still


class Input:
    """Reliable while all publishers are, since best effort loses large images. `kinds` begins with the usual type."""

    def __init__(
        self,
        node: Node,
        topic: str,
        kinds: tuple[str, ...],
        receive: Callable[[Any], None],
        reliability: str,
        depth: int = 3,
        latched: bool = False,
    ):
        self.topic = node.resolve_topic_name(topic)  # a remapping does not reach /compressed by itself
        self.count, self.last_seen = 0, -float("inf")
        self.problem: str | None = None
        self._node, self._kinds, self._receive = node, kinds, receive
        self._reliability, self._depth, self._latched = reliability, depth, latched
        self._subscription: Any = None
        self._form: tuple[str, str, bool, bool] | None = None
        self._follow()
        node.create_timer(_POLL_SECONDS, self._follow, clock=STEADY_CLOCK)

    def _follow(self) -> None:
        topic, kind = self.topic, self._kinds[0]
        publishers = self._node.get_publishers_info_by_topic(topic)
        if (
            kind == IMAGE
            and not publishers
            and (packed := self._node.get_publishers_info_by_topic(f"{topic}/compressed"))
        ):
            topic, publishers = f"{topic}/compressed", packed
        if not publishers and self._form:
            return
        offered = [entry.topic_type for entry in publishers] or [kind]
        kind = next((name for name in (*self._kinds, *[_COMPRESSED] * (kind == IMAGE)) if name in offered), "")
        try:
            message = message_class(kind) if kind else None
        except ImportError:
            message = None
        self.problem = (
            None if message else f"{topic} carries {offered[0]}, which is not {self._kinds[0]} or is not installed"
        )
        profiles = [entry.qos_profile for entry in publishers]
        reliable = all(profile.reliability == ReliabilityPolicy.RELIABLE for profile in profiles)
        reliable = reliable if self._reliability == "auto" else self._reliability == "reliable"
        durable = (
            self._latched
            and bool(profiles)
            and all(profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for profile in profiles)
        )
        if message and (topic, kind, reliable, durable) != self._form:
            self._form = topic, kind, reliable, durable
            if self._subscription:
                self._node.destroy_subscription(self._subscription)
            qos = QoSProfile(
                depth=self._depth,
                reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
                durability=DurabilityPolicy.TRANSIENT_LOCAL if durable else DurabilityPolicy.VOLATILE,
            )
            self._subscription = self._node.create_subscription(message, topic, self._on_message, qos)

    def _on_message(self, message: Any) -> None:
        self.count, self.last_seen = self.count + 1, time.monotonic()
        self._receive(message)
