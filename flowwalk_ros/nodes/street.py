"""Plays the rendered street as a camera and a detector would, round and round."""

from collections.abc import Sequence
from typing import Any

import tf2_ros
from rclpy.node import Node

from ..arrays import Array
from ..messages.sensors import input_messages, mount_message
from ..recordings.frames import Frame
from ..recordings.street import street_recording
from ..street.layouts import demo_street
from ..street.scene import Scene
from .ros_types import RosTypes, message_class
from .worker import Worker

_PERIOD_NS = 100_000_000
_PAUSE = 17  # periods between rounds: longer than `max_gap`, so that each round starts afresh


class Street:
    def __init__(self) -> None:
        self._node, self._types, self._scene = Node("demo_street"), RosTypes(), demo_street()
        self._frames: list[tuple[Frame, tuple[Array, Array]]] = []
        self._publishers: dict[str, Any] = {}
        self._mounts = tf2_ros.StaticTransformBroadcaster(self._node)
        self._start_ns: int | None = None
        self._last = -1
        self.nodes = [self._node]
        self.workers: Sequence[Worker[Scene]] = [Worker(self._render)]
        self.workers[0].offer(self._scene)
        self._node.create_timer(_PERIOD_NS / 5e9, self._play)

    def _render(self, scene: Scene) -> None:
        self._node.get_logger().info("Rendering the street; it plays in a few seconds")
        self._frames = [(frame, frame.decode()) for frame in street_recording(scene).read()]

    def _play(self) -> None:
        if not self._frames:
            return
        now_ns = self._node.get_clock().now().nanoseconds
        if self._start_ns is None:
            self._start_ns = now_ns
            _, kind, fields = mount_message(now_ns, self._frames[0][0].frame_id, -self._scene.mount[1, 3])
            self._mounts.sendTransform(self._types.make(kind, fields).transforms)
        # Stamps come from the frame's number, so that a late timer does not bend the speeds.
        tick = (now_ns - self._start_ns) // _PERIOD_NS
        index = tick % (len(self._frames) + _PAUSE)
        if tick == self._last or index >= len(self._frames):
            return
        self._last, (frame, images) = tick, self._frames[index]
        stamp_ns = self._start_ns + tick * _PERIOD_NS
        for topic, kind, fields in input_messages(
            stamp_ns, frame.frame_id, frame.calibrations, images, frame.detections
        ):
            if topic not in self._publishers:
                self._publishers[topic] = self._node.create_publisher(message_class(kind), topic, 3)
            self._publishers[topic].publish(self._types.make(kind, fields))
