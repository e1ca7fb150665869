"""Small bags, written with rosbags directly."""

import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer

from flowwalk_ros.messages.bag_types import BagTypes
from flowwalk_ros.messages.sensors import input_messages
from flowwalk_ros.perception.camera import Camera
from flowwalk_ros.perception.rig.calibration import Calibration

TYPES = BagTypes()
TINY = Calibration.pair(Camera(96, 64, 80.0, 80.0, 48.0, 32.0, 0.2))
PERIOD = 100_000_000


def tiny_image(frame, eye):
    return np.random.default_rng([frame, eye]).integers(0, 256, (64, 96), np.uint8)


def tiny_messages(count, detections=None, start=10**9):
    """Each entry is the time of recording, topic, type and fields."""
    return [
        (start + frame * PERIOD, f"/{topic}", kind, fields)
        for frame in range(count)
        for topic, kind, fields in input_messages(
            start + frame * PERIOD, "camera", TINY, (tiny_image(frame, 0), tiny_image(frame, 1)), detections
        )
    ]


def write_bag(path, messages, storage="MCAP", compression=None):
    writer, connections = Writer(path, version=8, storage_plugin=StoragePlugin[storage]), {}
    if compression:
        writer.set_compression(*compression)
    with writer:
        for time, topic, kind, fields in sorted(messages, key=lambda message: message[0]):
            connections[topic] = connections.get(topic) or writer.add_connection(topic, kind, typestore=TYPES.store)
            writer.write(connections[topic], time, TYPES.store.serialize_cdr(TYPES.make(kind, fields), kind))
    return path
