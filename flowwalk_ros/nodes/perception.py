"""The scene-flow and tracking nodes: thin shells around one pipeline."""

import ctypes
import time
from typing import Any

import tf2_ros
from rclpy.node import Node
from rclpy.time import Time

from ..arrays import Array
from ..errors import InputError
from ..messages.autoware import is_upright
from ..messages.incoming import image_array, stamp_ns, to_matrix
from ..messages.outputs import SCENE_FLOW, Anchor, Publication, odometry_transform
from ..messages.topics import Topics
from ..perception.session import Session
from ..perception.settings import Settings
from .health import Health
from .inputs import Inputs, Pair
from .options import NodeOptions
from .parameters import Parameters
from .publishers import Publishers
from .subscriptions import STEADY_CLOCK
from .worker import Worker


class Perception:
    """The first of `names` listens and holds the parameters. Each node publishes its own topics."""

    def __init__(self, *names: str):
        by_name = {name: Node(name) for name in names}
        self.nodes, self._stereo = list(by_name.values()), SCENE_FLOW in names
        host = self.nodes[0]
        self._settings, self._options = Parameters(host, Settings()), Parameters(host, NodeOptions())
        topics, options = Parameters(host, Topics()).current, self._options.current
        if options.publish_odometry_tf and not options.base_frame:
            raise InputError("`publish_odometry_tf` needs `base_frame`")
        self._session = Session(self._settings.current)
        self._health = Health(self.nodes)
        self._publishers = Publishers(by_name, self._stereo)
        self._transforms = tf2_ros.Buffer()
        self._last_stamp = 0
        self._listener = tf2_ros.TransformListener(self._transforms, host)
        self._broadcaster = tf2_ros.TransformBroadcaster(host) if options.publish_odometry_tf else None

        # Maps are published by a second thread, so that neither they nor a slow viewer hold up the next frame.
        self._maps: Worker[Publication] = Worker(
            lambda out: self._publishers.publish_maps(out, self._options.current.preview_rate)
        )
        self._stepper: Worker[Pair] = Worker(self._step)
        self.workers: list[Worker[Any]] = [self._stepper, self._maps]
        tolerance = self._settings.current.pair_tolerance
        self._inputs = Inputs(host, topics, options.input_reliability, tolerance, self._stereo, self._stepper.offer)
        host.create_timer(1.0, self._diagnose, clock=STEADY_CLOCK)

    def _step(self, pair: Pair) -> None:
        inputs, session, options = self._inputs, self._session, self._options.current
        stamp, frame_id = stamp_ns(pair.left), pair.left.header.frame_id
        left, right = inputs.calibrations.get("left"), inputs.calibrations.get("right")
        if left is None or (self._stereo and right is None):
            return
        if stamp < self._last_stamp:
            self._transforms.clear()  # or TF would refuse all that follows as old
        self._last_stamp = stamp
        warnings = [] if stamp else ["the images' stamps are zero, so no motion can be measured"]
        try:
            images = image_array(pair.left), image_array(pair.right) if self._stereo else None
            session.settings = self._settings.current
            loading = session.pipeline is None
            pipeline = session.configure((left, right), *images)
            if loading:
                ctypes.CDLL(None).malloc_trim(0)  # the compilers' freed memory would otherwise stay with the process
            detections, late = inputs.take_boxes(
                stamp, max(pair.received + options.detection_wait - time.monotonic(), 0)
            )
            for when, boxes in late:
                pipeline.add_detections(when, boxes)
            result = session.step((left, right), *images, stamp, detections, self._odometry(stamp, frame_id, warnings))
        except InputError as error:
            self._health.refused(str(error))
            return

        target, base = (
            Anchor(name, self._lookup(name, frame_id, stamp, warnings)) if name else None
            for name in (options.target_frame, options.base_frame)
        )
        if self._publishers.wanted("autoware") and not (target and is_upright(target.from_camera)):
            warnings.append("the Autoware topics need a z-up `target_frame`, such as base_link")
        publication = Publication(result, frame_id, target, base, options.odometry_frame)
        self._publishers.publish_objects(publication)
        if self._broadcaster and (fields := odometry_transform(publication)):
            self._broadcaster.sendTransform(self._publishers.types.make("geometry_msgs/msg/TransformStamped", fields))
        self._maps.offer(publication)
        self._health.published(result, pair.received, warnings + result.warnings)

    def _odometry(self, stamp: int, frame_id: str, warnings: list[str]) -> Array | None:
        world_from_body = self._inputs.poses.at(stamp)
        if world_from_body is None:
            return None
        body_from_camera = self._lookup(self._inputs.odometry_frame, frame_id, stamp, warnings)
        return None if body_from_camera is None else world_from_body @ body_from_camera

    def _lookup(self, target: str, source: str, stamp: int, warnings: list[str]) -> Array | None:
        """`target_from_source` at the image's time. It never waits."""
        try:
            return to_matrix(self._transforms.lookup_transform(target, source, Time(nanoseconds=stamp)).transform)
        except tf2_ros.TransformException as error:
            warnings.append(f"TF has no transform from {source!r} to {target!r}, so what needs it is left out: {error}")
            return None

    def _diagnose(self) -> None:
        counts: dict[str, object] = {"skipped_frames": self._stepper.skipped, "skipped_maps": self._maps.skipped}
        counts |= {f"messages {entry.topic}": entry.count for entry in self._inputs.by_role.values()}
        counts |= {"stamp_gap_ms": f"{1000 * self._inputs.stamp_gap():.2f}"} if self._stereo else {}
        self._health.publish(self._session.backend, self._inputs.silences(), self._inputs.doubts(), counts)
