"""The rendered street as a recording."""

from collections.abc import Iterator
from functools import partial

from ..arrays import Array
from ..perception.rig.calibration import Calibration
from ..street.scene import Scene, View
from .frames import Frame, Recording

DEMO_FRAMES = 60


def street_recording(scene: Scene, count: int = DEMO_FRAMES, rate: float = 10) -> Recording:
    """Each frame carries its exact boxes, and the true objects for scoring."""

    def read() -> Iterator[Frame]:
        for index in range(count):
            view = scene.view(index / rate)
            seen = [found for found in view.objects if found.detectable]
            calibrations, stamp_ns = Calibration.pair(scene.camera), round(index * 1e9 / rate)
            yield Frame(
                index,
                stamp_ns,
                calibrations,
                partial(_images, view),
                [found.detection for found in seen],
                truth=seen,
                true_pose=view.world_from_camera,
                true_depth=partial(getattr, view, "depth"),
            )

    return Recording("street", count, read)


def _images(view: View) -> tuple[Array, Array]:
    return view.left, view.right
