"""Writes MCAP bags: a converted recording, or the nodes' own output topics."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rosbags.interfaces import Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import StoragePlugin, Writer

from ..files import atomic
from ..messages import sensors
from ..messages.bag_types import BagTypes
from ..messages.fields import ImageFields, header
from ..messages.outputs import OUTPUTS, Publication
from ..messages.topics import Topics
from ..perception.rig.calibration import Calibration, Rig
from ..perception.settings import Settings
from ..recordings.frames import Frame
from .playback import Step

# The largest maps are left out: each is several megabytes a frame, and follows from those that are kept.
_RECORDED = (
    "tracks/states", "tracks/objects", "tracks/markers", "scene_flow/objects", "visual_odometry", "depth/image_rect",
    "depth/camera_info", "tracks/instances", "flow", "flow/color/compressed", "tracks/overlay/compressed",
)  # fmt: skip
_NEVER = QosTime(0, 0)
_LATCHED = Qos(
    QosHistory.KEEP_LAST,
    1,
    QosReliability.RELIABLE,
    QosDurability.TRANSIENT_LOCAL,
    _NEVER,
    _NEVER,
    QosLiveliness.AUTOMATIC,
    _NEVER,
    False,
)


@contextmanager
def _bag_writer(path: Path) -> Iterator[Callable[[int, sensors.Message], None]]:
    types = BagTypes()
    connections: dict[str, Any] = {}
    with atomic(path) as draft:
        # rosbags names the file after its folder, so the folder has its final name from the start.
        with Writer(draft / path.name, version=8, storage_plugin=StoragePlugin.MCAP) as writer:

            def write(stamp_ns: int, message: sensors.Message) -> None:
                topic, kind, fields = "/" + message[0].lstrip("/"), *message[1:]
                if topic not in connections:
                    profiles = [_LATCHED] if topic == "/tf_static" else []
                    connections[topic] = writer.add_connection(
                        topic, kind, typestore=types.store, offered_qos_profiles=profiles
                    )
                writer.write(connections[topic], stamp_ns, types.store.serialize_cdr(types.make(kind, fields), kind))

            yield write
        for file in list((draft / path.name).iterdir()):
            file.rename(draft / file.name)
        (draft / path.name).rmdir()


@contextmanager
def result_writer(path: Path) -> Iterator[Callable[[Step], None]]:
    with _bag_writer(path) as write:
        mounted = set()

        def add(step: Step) -> None:
            publication, stamp_ns = Publication(step.result, step.frame.frame_id), step.frame.stamp_ns
            if step.frame.frame_id not in mounted:
                mounted.add(step.frame.frame_id)
                write(stamp_ns, sensors.mount_message(stamp_ns, step.frame.frame_id))
            for output in OUTPUTS:
                if output.topic in _RECORDED and (fields := output.build(publication)) is not None:
                    write(stamp_ns, (output.topic, output.kind, fields))

        yield add


def convert(frames: Iterable[Frame], path: Path, settings: Settings) -> int:
    """Write the bag that the launch file's defaults play. Returns the number of frames."""
    count = 0
    rigs: dict[object, Rig] = {}
    with _bag_writer(path) as write:
        for count, frame in enumerate(frames, 1):
            stamp_ns, frame_id, calibrations, images = (
                frame.stamp_ns,
                frame.frame_id,
                frame.calibrations,
                frame.decode(),
            )
            rig = rigs[calibrations] = rigs.get(calibrations) or Rig(*calibrations, settings.baseline, settings.rectify)
            aligned = rig.align(images[0], "left"), rig.align(images[1], "right")
            if settings.rectify or settings.baseline:
                calibrations, images = Calibration.pair(rig.camera), aligned
            messages = [sensors.mount_message(stamp_ns, frame_id)] if count == 1 else []
            for topic, place in (
                (Topics().odometry, frame.world_from_camera),
                (sensors.TRUE_ODOMETRY, frame.true_pose),
            ):
                messages += [] if place is None else [sensors.odometry_message(topic, stamp_ns, frame_id, place)]
            if frame.truth is not None:
                messages.append(sensors.truth_message(stamp_ns, frame_id, frame.truth))
            if frame.true_depth is not None:
                depth = ImageFields(header(stamp_ns, frame_id), frame.true_depth(), "32FC1")
                messages.append((sensors.TRUE_DEPTH, "sensor_msgs/msg/Image", depth))
            for message in (
                *messages,
                *sensors.input_messages(stamp_ns, frame_id, calibrations, images, frame.detections),
            ):
                write(stamp_ns, message)
    return count
