"""Runs the detector in a process of its own, on the newest image, so that it holds nothing up."""

from typing import Any

from rclpy.node import Node

from ..detector.model import Detector
from ..errors import InputError
from ..messages.fields import header
from ..messages.incoming import image_array, stamp_ns, to_calibration
from ..messages.sensors import detection_fields
from ..messages.topics import Topics
from ..perception.rig.calibration import Calibration
from ..perception.settings import Settings
from .options import DetectorOptions, NodeOptions
from .parameters import Parameters
from .ros_types import RosTypes, message_class
from .subscriptions import IMAGE, Input
from .worker import Worker

_KIND = "vision_msgs/msg/Detection2DArray"


class DetectorNode:
    def __init__(self) -> None:
        self._node, self._types = Node("detector_node"), RosTypes()
        settings, topics = Parameters(self._node, Settings()).current, Parameters(self._node, Topics()).current
        options, own = Parameters(self._node, NodeOptions()).current, Parameters(self._node, DetectorOptions()).current
        self._detector, self._rectify = Detector(own.detector_model, settings), settings.rectify
        self._calibration: Calibration | None = None
        self._publisher = self._node.create_publisher(message_class(_KIND), topics.detections, 5)
        self.nodes, self.workers = [self._node], [Worker(self._detect)]
        Input(
            self._node,
            topics.resolved("left_image"),
            (IMAGE,),
            self.workers[0].offer,
            options.input_reliability,
            depth=1,
        )
        if self._rectify:
            Input(
                self._node,
                topics.resolved("left_info"),
                ("sensor_msgs/msg/CameraInfo",),
                self._on_info,
                options.input_reliability,
                latched=True,
            )

    def _on_info(self, message: Any) -> None:
        self._calibration = to_calibration(message)

    def _detect(self, message: Any) -> None:
        if self._rectify and self._calibration is None:
            return
        try:
            detections = self._detector.detect_in(self._calibration, image_array(message))
        except InputError as error:
            self._node.get_logger().warning(str(error), throttle_duration_sec=10)
            return
        stamp = header(stamp_ns(message), message.header.frame_id)
        self._publisher.publish(self._types.make(_KIND, detection_fields(stamp, detections)))
