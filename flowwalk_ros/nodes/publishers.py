"""Publishes each node's share of a result. Nothing is computed for a topic without subscribers."""

import time
from collections.abc import Sequence
from typing import Any

from rclpy.node import Node
from rclpy.qos_overriding_options import QoSOverridingOptions

from ..messages.outputs import OUTPUTS, Output, Publication
from .ros_types import RosTypes, message_class

_MONOCULAR = ("flow", "tracks/instances", "tracks/overlay")


class Publishers:
    def __init__(self, nodes: dict[str, Node], stereo: bool):
        """`nodes` has each node by its executable's name."""
        self.types = RosTypes()
        self._outputs: list[tuple[Output, Any]] = []
        self._previewed = 0.0
        for output in OUTPUTS:
            if output.node not in nodes or not (stereo or output.topic.startswith(_MONOCULAR)):
                continue
            try:
                kind = message_class(output.kind)
            except ImportError:
                if output.topic.startswith("autoware"):
                    continue
                raise
            overrides = QoSOverridingOptions.with_default_policies()
            self._outputs.append(
                (output, nodes[output.node].create_publisher(kind, output.topic, 5, qos_overriding_options=overrides))
            )

    def wanted(self, prefix: str) -> bool:
        return any(
            output.topic.startswith(prefix) and publisher.get_subscription_count()
            for output, publisher in self._outputs
        )

    def publish_objects(self, publication: Publication) -> None:
        self._publish(publication, [entry for entry in self._outputs if not entry[0].dense])

    def publish_maps(self, publication: Publication, preview_rate: float) -> None:
        previews = time.monotonic() - self._previewed > 0.9 / preview_rate
        self._previewed = time.monotonic() if previews else self._previewed
        self._publish(
            publication, [entry for entry in self._outputs if entry[0].dense and (previews or not entry[0].preview)]
        )

    def _publish(self, publication: Publication, outputs: Sequence[tuple[Output, Any]]) -> None:
        for output, publisher in outputs:
            if publisher.get_subscription_count() and (fields := output.build(publication)) is not None:
                publisher.publish(self.types.make(output.kind, fields))
