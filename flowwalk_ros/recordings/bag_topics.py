"""Finds a bag's stereo pair, and the topics that go with it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ..errors import InputError
from ..messages.incoming import DETECTION_TYPES
from ..messages.sensors import TRUE_DEPTH, TRUE_OBJECTS, TRUE_ODOMETRY
from ..messages.topics import Topics

_IMAGES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
_SIDES = (("left", "right"), ("Left", "Right"), ("infra1", "infra2"), ("cam0", "cam1"), ("_00", "_01"), ("_02", "_03"))
_TRUTH = {TRUE_OBJECTS: "sensor_msgs/msg/PointCloud2", TRUE_ODOMETRY: "nav_msgs/msg/Odometry", TRUE_DEPTH: _IMAGES[0]}
_OUR_OWN = re.compile(r"(^|/)(visual_odometry$|truth/)")


@dataclass(frozen=True)
class BagTopics:
    images: tuple[str, str]
    infos: tuple[str, str]
    detections: str | None
    odometry: str | None
    truth: dict[str, str]  # the bag's name for each of the truth topics that it has


def find_topics(types: Mapping[str, str], asked: Topics) -> BagTopics:
    """A name in `asked` is used where the bag has it. Where it is just the default, the bag is searched."""

    def having(*kinds: str) -> list[str]:
        return sorted(topic for topic, kind in types.items() if kind in kinds and not _OUR_OWN.search(topic))

    def refuse(cause: str, option: str) -> InputError:
        listing = ", ".join(f"{topic} ({kind})" for topic, kind in sorted(types.items())) or "none"
        return InputError(f"{cause}; choose with --{option.replace('_', '-')}. The bag's topics are: {listing}")

    def choose(role: str, candidates: list[str], found: list[str], what: str) -> str | None:
        name = "/" + asked.resolved(role).lstrip("/")
        for form in (name, f"{name}/compressed", name[1:]):
            if form in candidates:
                return form
        if asked.resolved(role) != Topics().resolved(role):
            raise refuse(f"the bag has no {what} on {name}", role)
        if len(found) > 1:
            raise refuse(f"the bag has more than one {what}: {', '.join(found)}", role)
        return found[0] if found else None

    images = having(*_IMAGES)
    rights = {
        left: left.replace(a, b) for left in images for a, b in _SIDES if a in left and left.replace(a, b) in images
    }
    lefts = [
        left
        for left in rights
        if left.removesuffix("/compressed") == left or left.removesuffix("/compressed") not in rights
    ]
    # One camera's raw and rectified streams are one pair. Those of two cameras are two.
    rectified = {re.sub(r"/[^/]*rect.*", "", left) for left in lefts if "rect" in left}
    lefts = [left for left in lefts if "rect" in left or re.sub(r"/[^/]*(raw|image).*", "", left) not in rectified]
    left = choose("left_image", images, lefts, "stereo pair")
    right = (
        choose("right_image", images, [rights[left]] if left in rights else [], "right image")
        if asked.right_image != Topics().right_image
        else rights.get(left or "")
    )
    if left is None or right is None:
        raise refuse("the bag has no stereo pair of image topics", "left_image and --right-image")

    infos = having("sensor_msgs/msg/CameraInfo")

    def info(role: str, image: str, other: str) -> str:
        shared = {topic: _shared_letters(topic, image) for topic in infos}
        own = [topic for topic in infos if shared[topic] > _shared_letters(topic, other)]
        nearest = [topic for topic in own if shared[topic] == max(shared[name] for name in own)]
        default = asked.resolved(role) == Topics().resolved(role)
        topic = choose(role, own if default else infos, nearest, f"calibration for {image}")
        if topic is None:
            raise refuse(f"the bag has no CameraInfo for {image}", role)
        return topic

    boxes, odometry = having(*DETECTION_TYPES), having("nav_msgs/msg/Odometry")
    return BagTopics(
        (left, right),
        (info("left_info", left, right), info("right_info", right, left)),
        choose("detections", boxes, boxes, "topic of detections"),
        choose("odometry", odometry, odometry if len(odometry) == 1 else [], "odometry"),
        {
            name: topic
            for name, kind in _TRUTH.items()
            for topic in types
            if topic.endswith(f"/{name}") and types[topic] == kind
        },
    )


def _shared_letters(first: str, second: str) -> int:
    return next((n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), len(first))
