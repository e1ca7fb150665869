"""Stores random streets as examples: two stereo pairs, and all that is true of the first."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from flowwalk_ros.arrays import Array
from flowwalk_ros.perception.camera import Camera
from flowwalk_ros.perception.rig.images import grey, read_image
from flowwalk_ros.street import layouts
from flowwalk_ros.street.crowding import crowded
from flowwalk_ros.street.library import Library
from flowwalk_ros.street.scene import Scene, View
from flowwalk_ros.street.textures import atlas_with
from flowwalk_ros.street.variety import varied_scene

from .store import IMAGES, save_example

_VERSION = b"2"
_WIDTH, _HEIGHT = 640, 256
_BLURRED, _LONGEST_EXPOSURE, _BLUR_SAMPLES = 0.3, 0.008, 7  # a share of the varied scenes; seconds
_CUTS = 3  # tiles from each photograph
_FAR = 1e4  # metres, for the sky
Kind = Literal["plain", "crowded", "varied"]


class Renders:
    """Scene `n` is the same wherever and whenever it is rendered with the same photographs and meshes."""

    def __init__(self, photographs: Sequence[Path], cache: Path, kind: Kind, library: Library):
        self._arguments = photographs, cache, kind, library
        atlas = atlas_with([grey(read_image(path)) for path in photographs] * _CUTS, np.random.default_rng(0))
        self._kind, self._scene = kind, partial(_scene, kind, atlas, library)
        content = {"plain": b"", "crowded": b"crowded", "varied": library.digest}[kind] + atlas.tobytes()
        self._folder = cache / hashlib.sha256(_VERSION + content).hexdigest()[:16]

    def __reduce__(self) -> tuple[object, ...]:
        """Another process reads the files itself, side by side with the rest."""
        return Renders, self._arguments

    def folder(self, number: int) -> Path:
        return self._folder / f"{number:06}"

    def store(self, number: int) -> None:
        varied = self._kind == "varied"
        rng = np.random.default_rng([1 + varied, number])
        save_example(self.folder(number), **render_example(rng, self._scene, _BLURRED * varied))


def _scene(kind: Kind, atlas: Array, library: Library, camera: Camera, rng: np.random.Generator) -> Scene:
    if kind == "varied":
        return varied_scene(camera, rng, atlas, library)
    scene = layouts.random_street(camera, rng, atlas)
    return crowded(scene, rng) if kind == "crowded" else scene


def exposed(view: View, seconds: float) -> tuple[Array, Array]:
    """The grey pair, smeared by the rig's own motion while the shutter is open."""
    if not seconds:
        return grey(view.left), grey(view.right)
    motion = np.linalg.inv(view.scene.world_from_camera(view.time + seconds)) @ view.world_from_camera
    pixels = view.camera.pixels()

    def smeared(image: Array, depth: Array) -> Array:
        flow = np.nan_to_num(view.camera.rigid_flow(np.minimum(depth, _FAR), motion))
        places = ((pixels + flow * moment).astype(np.float32) for moment in np.linspace(-0.5, 0.5, _BLUR_SAMPLES))
        samples = [cv2.remap(image, place, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) for place in places]
        return np.asarray(np.rint(np.mean(samples, 0, np.float32)), np.uint8)

    return smeared(grey(view.left), view.depth), smeared(grey(view.right), view.right_depth)


def render_example(
    rng: np.random.Generator, make_scene: Callable[[Camera, np.random.Generator], Scene], blurred_share: float = 0
) -> dict[str, Array]:
    # The image is a window on a wider one, so the vanishing point can lie anywhere in it, or outside.
    focal = rng.uniform(380, 800)
    centre = _WIDTH / 2 + rng.uniform(-0.45, 0.45) * focal, rng.uniform(0.2, 0.55) * _HEIGHT
    baseline = rng.uniform(0.4, 0.75) if rng.uniform() < 0.75 else rng.uniform(0.06, 0.4)
    scene = make_scene(Camera(_WIDTH, _HEIGHT, focal, focal, *centre, baseline), rng)
    camera = scene.camera
    interval = rng.choice([-0.1, 0.1]) * (1 if rng.uniform() < 0.8 else rng.uniform(0.2, 1))
    time = rng.uniform(-0.15, 0.15)
    view, other = scene.view(time), scene.view(time + interval)
    moved = view.points_in(other)
    rows = [(found.id, *found.box, found.pixels, np.linalg.norm(found.velocity)) for found in view.objects]
    shutter = rng.uniform(0, _LONGEST_EXPOSURE) * (rng.uniform() < blurred_share)
    return {
        **dict(zip(IMAGES, (*exposed(view, shutter), *exposed(other, shutter)), strict=True)),
        "disparity": camera.focal_baseline / view.depth,
        "backward": (camera.project(moved) - camera.pixels()).clip(-2000, 2000),
        "moved_disparity": camera.focal_baseline / np.maximum(moved[..., 2], 0.2),
        "instances": view.instances,
        "objects": np.array(rows, np.float32).reshape(-1, 7),  # id, box, pixels, speed
        "intrinsics": np.array(camera.intrinsics),
        "motion": np.linalg.inv(other.world_from_camera) @ view.world_from_camera,
    }
