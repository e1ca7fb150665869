"""Stores random streets as examples: two stereo pairs, and all that is true of the first."""

import hashlib
from pathlib import Path

import numpy as np

from flowwalk_ros.arrays import Array
from flowwalk_ros.perception.camera import Camera
from flowwalk_ros.perception.images import grey
from flowwalk_ros.street import layouts
from flowwalk_ros.street.crowding import crowded
from flowwalk_ros.street.textures import atlas_with

from .store import save_example

_VERSION = b"1"
_WIDTH, _HEIGHT = 640, 256


class Renders:
    """Scene `n` is the same wherever and whenever it is rendered with the same photographs."""

    def __init__(self, photographs: list[Array], cache: Path, crowd: bool = False):
        self._crowd = crowd
        self._atlas = atlas_with(photographs, np.random.default_rng(0))
        self._folder = cache / hashlib.sha256(_VERSION + b"crowded" * crowd + self._atlas.tobytes()).hexdigest()[:16]

    def prepare(self, number: int) -> Path:
        folder = self._folder / f"{number:06}"
        if not folder.exists():
            save_example(folder, **render_example(np.random.default_rng([1, number]), self._atlas, self._crowd))
        return folder


def render_example(rng: np.random.Generator, atlas: Array, crowd: bool = False) -> dict[str, Array]:
    # The image is a window on a wider one, so the vanishing point can lie anywhere in it, or outside.
    focal = rng.uniform(380, 800)
    centre = _WIDTH / 2 + rng.uniform(-0.45, 0.45) * focal, rng.uniform(0.2, 0.55) * _HEIGHT
    baseline = rng.uniform(0.4, 0.75) if rng.uniform() < 0.75 else rng.uniform(0.06, 0.4)
    camera = Camera(_WIDTH, _HEIGHT, focal, focal, *centre, baseline)
    scene = layouts.random_street(camera, rng, atlas)
    scene = crowded(scene, rng) if crowd else scene
    interval = rng.choice([-0.1, 0.1]) * (1 if rng.uniform() < 0.8 else rng.uniform(0.2, 1))
    time = rng.uniform(-0.15, 0.15)
    view, other = scene.view(time), scene.view(time + interval)
    moved = view.points_in(other)
    rows = [(found.id, *found.box, found.pixels, np.linalg.norm(found.velocity)) for found in view.objects]
    return {
        "left": grey(view.left),
        "right": grey(view.right),
        "previous": grey(other.left),
        "previous_right": grey(other.right),
        "disparity": camera.focal_baseline / view.depth,
        "backward": (camera.project(moved) - camera.pixels()).clip(-2000, 2000),
        "moved_disparity": camera.focal_baseline / np.maximum(moved[..., 2], 0.2),
        "instances": view.instances,
        "objects": np.array(rows, np.float32).reshape(-1, 7),  # id, box, pixels, speed
        "intrinsics": np.array(camera.intrinsics),
        "motion": np.linalg.inv(other.world_from_camera) @ view.world_from_camera,
    }
