"""A ROS 2 or ROS 1 bag as frames. It is read directly, so no message is dropped and every run is the same."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..arrays import Array
from ..errors import InputError
from ..messages.incoming import depth_array, image_array, stamp_ns, to_calibration, to_detections, to_matrix
from ..messages.poses import PoseBuffer, StaticTransforms
from ..messages.sensors import TRUE_DEPTH, TRUE_OBJECTS, TRUE_ODOMETRY, to_truth
from ..messages.topics import Topics
from ..perception.rig.calibration import Calibration
from .bag_files import Bag
from .bag_topics import BagTopics, find_topics
from .frames import Frame, Recording

_PATIENCE_NS = 1_500_000_000  # how long a pair waits for its boxes, odometry and calibration
_MOST_WAITING = 100
_UNPAIRED = 30


def open_bag(path: Path, asked: Topics, pair_tolerance: float, truth: bool) -> Recording:
    losses: list[str] = []
    with Bag(path, losses) as bag:
        topics = find_topics({topic: kind for topic, kind in bag.types.items() if bag.counts[topic]}, asked)
        topics = topics if truth else replace(topics, truth={})
        count = bag.counts[topics.images[0]]

    def read() -> Iterator[Frame]:
        assembler = _Assembler(topics, round(pair_tolerance * 1e9))
        wanted = {*topics.images, *topics.infos, *assembler.stamped, *assembler.poses, "/tf_static"}
        with Bag(path, losses) as bag:
            for topic, message in bag.messages(wanted):
                assembler.add(topic, message)
                yield from assembler.ready()
        yield from assembler.ready(everything=True)
        losses.extend(text for text in assembler.report() if text not in losses)

    return Recording(path.stem, count, read, losses)


@dataclass
class _Pair:
    index: int
    stamp_ns: int
    images: tuple[Any, Any]
    calibrations: tuple[Calibration | None, ...]


class _Assembler:
    """Pairs images by stamp, and holds each pair until what belongs to it has been recorded too."""

    def __init__(self, topics: BagTopics, tolerance_ns: int):
        self._topics, self._tolerance = topics, tolerance_ns
        self._unpaired: tuple[deque[tuple[int, Any]], ...] = deque(maxlen=_UNPAIRED), deque(maxlen=_UNPAIRED)
        self._waiting: deque[_Pair] = deque()
        self._calibrations: list[Calibration | None] = [None, None]
        per_frame = (topics.detections, topics.truth.get(TRUE_OBJECTS), topics.truth.get(TRUE_DEPTH))
        self.stamped: dict[str, deque[Any]] = {topic: deque(maxlen=_MOST_WAITING) for topic in per_frame if topic}
        self.poses = {topic: PoseBuffer() for topic in (topics.odometry, topics.truth.get(TRUE_ODOMETRY)) if topic}
        self._transforms = StaticTransforms()
        self._body_frames: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._nearest_gap = float("inf")
        self._missing_transform = ""

    def add(self, topic: str, message: Any) -> None:
        self._counts[topic] += 1
        if topic in self._topics.images:
            self._pair(self._topics.images.index(topic), message)
        elif topic in self._topics.infos:
            calibration = to_calibration(message)
            if any(calibration.projection):
                self._calibrations[self._topics.infos.index(topic)] = calibration
        elif topic in self.stamped:
            self.stamped[topic].append(message)
        elif topic in self.poses:
            self.poses[topic].add(stamp_ns(message), message.pose.pose)
            self._body_frames[topic] = message.child_frame_id
        else:
            for entry in message.transforms:
                self._transforms.add(entry.header.frame_id, entry.child_frame_id, to_matrix(entry.transform))

    def ready(self, everything: bool = False) -> Iterator[Frame]:
        while self._waiting and (everything or self._complete(self._waiting[0])):
            pair = self._waiting.popleft()
            left, right = (own or latest for own, latest in zip(pair.calibrations, self._calibrations, strict=True))
            if left is None or right is None:
                self._counts["uncalibrated"] += 1
                continue
            self._counts["frames"] += 1
            truth = self._topics.truth
            boxes, objects, depth = (
                self._take(topic, pair)
                for topic in (self._topics.detections, truth.get(TRUE_OBJECTS), truth.get(TRUE_DEPTH))
            )
            yield Frame(
                pair.index,
                pair.stamp_ns,
                (left, right),
                partial(_decode, *pair.images),
                boxes and to_detections(boxes),
                self._pose(self._topics.odometry, pair),
                objects and to_truth(objects),
                self._pose(truth.get(TRUE_ODOMETRY), pair),
                depth and partial(depth_array, depth),
                pair.images[0].header.frame_id,
            )

    def report(self) -> Iterator[str]:
        counts, (left, right) = self._counts, self._topics.images
        if not counts["pairs"]:
            raise InputError(
                f"nothing pairs: {left} has {counts[left]} images and {right} has {counts[right]}, whose stamps are "
                f"at least {self._nearest_gap / 1e6:.1f} ms apart; `pair_tolerance` is {self._tolerance / 1e6:g} ms"
            )
        if not counts["frames"]:
            raise InputError(f"the calibration on {' or '.join(self._topics.infos)} is all zeros or unreadable")
        if lone := counts[left] + counts[right] - 2 * counts["pairs"]:
            yield f"{lone} images had no partner with the same stamp"
        if counts["uncalibrated"]:
            yield f"{counts['uncalibrated']} pairs came long before any calibration"
        if stray := counts[self._topics.detections or ""] - counts[f"used {self._topics.detections}"]:
            yield f"{stray} messages of boxes have the stamp of no pair: a detector must copy its image's stamp"
        if self._missing_transform:
            yield f"the odometry was not used: /tf_static has no transform {self._missing_transform}"

    def _pair(self, side: int, message: Any) -> None:
        stamp, own, others = stamp_ns(message), self._unpaired[side], self._unpaired[1 - side]
        gaps = [abs(stamp - stamp_ns(other)) for _, other in others]
        self._nearest_gap = min([self._nearest_gap, *gaps])
        own.append((self._counts[self._topics.images[side]] - 1, message))
        if gaps and min(gaps) <= self._tolerance:
            for _ in range(gaps.index(min(gaps))):
                others.popleft()
            (index, left), (_, right) = (own.pop(), others.popleft())[:: -1 if side else 1]
            own.clear()
            self._counts["pairs"] += 1
            self._waiting.append(_Pair(index, stamp_ns(left), (left, right), tuple(self._calibrations)))

    def _complete(self, pair: _Pair) -> bool:
        if not 0 <= self._waiting[-1].stamp_ns - pair.stamp_ns < _PATIENCE_NS or len(self._waiting) > _MOST_WAITING:
            return True
        stamped = all(
            queue and stamp_ns(queue[-1]) >= pair.stamp_ns - self._tolerance for queue in self.stamped.values()
        )
        return (
            stamped
            and all(poses.covers(pair.stamp_ns) for poses in self.poses.values())
            and None not in self._calibrations
        )

    def _take(self, topic: str | None, pair: _Pair) -> Any:
        """The message on `topic` that has the pair's stamp, if there is one. Those before it go."""
        queue = self.stamped.get(topic or "", deque())
        for count, message in enumerate(queue, 1):
            if abs(stamp_ns(message) - pair.stamp_ns) <= self._tolerance:
                self.stamped[topic or ""] = deque(list(queue)[count:], queue.maxlen)
                self._counts[f"used {topic}"] += 1
                return message
        return None

    def _pose(self, topic: str | None, pair: _Pair) -> Array | None:
        world_from_body = self.poses[topic].at(pair.stamp_ns) if topic else None
        if topic is None or world_from_body is None:
            return None
        body, camera = self._body_frames[topic], pair.images[0].header.frame_id
        body_from_camera = self._transforms.lookup(body, camera)
        if body_from_camera is None:
            self._missing_transform = f"from {camera} to {body}"
            return None
        return world_from_body @ body_from_camera


def _decode(left: Any, right: Any) -> tuple[Array, Array]:
    return image_array(left), image_array(right)
