"""All that the device holds of the frame in hand and the few before it, for every later stage to read."""

import cv2
import numpy as np
import warp as wp

from ...arrays import Array
from ...engines.device import Mirror, Step
from ...engines.networks import Networks
from ...kernels import kernel, reshaped
from ..camera import Camera, rotation_vector
from ..geometry.algebra import Vec6, pinhole
from ..geometry.detail import LONGEST_SPAN, SLOTS, SPACING, BandPass
from ..rig.clock import Ring
from ..settings import Settings
from .depth import Depth
from .repeats import Repeats
from .state import Frame, Past, Scene
from .working_images import resizing

_EYES = ("left", "right")


class SceneBuffers:
    """Maps cover the image at the networks' strides, and hold lengths in the image's own pixels."""

    def __init__(self, networks: Networks, camera: Camera, mask: Array):
        self.networks, self.device, self.camera = networks, (device := networks.device), pinhole(camera)
        self.stereo = camera.baseline is not None
        self._images = [Mirror(device, (camera.height, camera.width), wp.uint8) for _ in _EYES[: 1 + self.stereo]]
        self.frame, self.scene = Mirror(device, 1, Frame), Mirror(device, 1, Scene)
        self.slots = Mirror(device, SLOTS, int)  # of the ring of detail, newest first
        self._ring, self._band_pass = Ring(SLOTS, LONGEST_SPAN, SPACING), BandPass(device, camera)
        self.detail, self.pasts, self.bias = self._band_pass.detail, device.zeros(SLOTS, Past), device.zeros(1, Vec6)
        self.working_image, self.flow_confidence = self._map("left_image"), self._map("flow_confidence")
        self.matched, self.spread = self._map("disparity"), self._map("spread")  # in the networks' own pixels
        self.repeats = Repeats(device, self.working_image)
        self.depth = Depth(device, self.camera, self.matched, self._map("confidence"), self.repeats.reaches, mask)
        self.flow = device.zeros(networks.buffers["flow"].shape[1:3], wp.vec2)  # to the previous frame
        self.grid: tuple[int, int] = self.flow_confidence.shape  # rows and columns at stride 8

    def reset(self) -> None:
        self._ring.forget()
        scene = self.scene.host
        scene[:] = np.zeros(1, scene.dtype)
        scene["unmeasured"], scene["ground_height"], scene["vertical_offset"] = np.inf, np.nan, np.nan
        scene["ground_axes"], scene["previous_from_current"] = np.eye(3), np.eye(4)
        self.scene.upload()

    def upload(
        self, images: list[Array], stamp_ns: int, interval: float | None, odometry: Array | None, settings: Settings
    ) -> None:
        """`images` are 8-bit, and go up grey. `odometry` is `previous_from_current`, if that is given."""
        for image, mirror in zip(images, self._images, strict=True):
            if image.ndim == 3:
                cv2.cvtColor(image, cv2.COLOR_RGB2GRAY, mirror.host)
            else:
                mirror.host[:] = image
            mirror.upload()
        slots, ages = self._ring.advance(stamp_ns)
        self.slots.host[: len(slots)] = slots
        twist = 0 if odometry is None else (*odometry[:3, 3], *rotation_vector(odometry))
        self.frame.host[0] = (
            *(interval or 0, len(slots), ages + [0] * (SLOTS - len(ages)), odometry is not None, twist),
            *(settings.min_confidence, settings.min_speed, settings.track_lifetime, settings.self_calibrate),
        )
        self.slots.upload()
        self.frame.upload()

    def encoding(self, eye: int) -> list[Step]:
        """From an eye's image to its descriptors."""
        name = _EYES[eye]
        return [
            *resizing(self.device, self._images[eye].array, self._map(f"{name}_image")),
            self.networks.encoder(name),
        ]

    def band_pass(self, eye: int) -> list[Step]:
        return self._band_pass.steps(self._images[eye].array, eye, self.slots.array)

    def walking(self) -> list[Step]:
        walked, width, height = self.networks.buffers["flow"], *self.networks.size
        scale = wp.vec2(self.camera.width / width, self.camera.height / height)
        source, target = (reshaped(array, (self.flow.size,), wp.vec2) for array in (walked, self.flow))
        return [self.networks.step("walk"), self.device.threads(_scaled, self.flow.size, source, scale, target)]

    def trusting_depth(self) -> list[Step]:
        return self.depth.steps(self.detail, self.slots.array, self.bias, self.frame.array, self.scene.array)

    def _map(self, name: str) -> wp.array:
        return reshaped(self.networks.buffers[name], self.networks.buffers[name].shape[2:])


@kernel
def _scaled(source: wp.array[wp.vec2], scale: wp.vec2, target: wp.array[wp.vec2]) -> None:
    n = wp.tid()
    target[n] = wp.cw_mul(source[n], scale)
