"""The names of the input topics, and the camera presets that set them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..perception.settings import Declared, read_parameters, setting

CONFIG = Path(__file__).parents[1] / "config"


@dataclass(frozen=True)
class Topics(Declared):
    camera_prefix: str = setting("", "Put before the four camera topics, unless they begin with a slash.")
    left_image: str = setting("left/image_rect", "The left image. Its /compressed form serves where there is no other.")
    right_image: str = setting("right/image_rect", "The right image, likewise.")
    left_info: str = setting("left/camera_info", "The left camera's calibration.")
    right_info: str = setting("right/camera_info", "The right camera's calibration.")
    detections: str = setting("detections", "Boxes in left image pixels, with that image's stamp.")
    odometry: str = setting("odometry", "The vehicle's odometry. Without it, motion is estimated from the images.")

    def resolved(self, role: str) -> str:
        name: str = getattr(self, role)
        prefixed = self.camera_prefix and role.startswith(("left", "right")) and not name.startswith("/")
        return f"{self.camera_prefix.rstrip('/')}/{name}" if prefixed else name


def preset_parameters(camera: str) -> dict[str, Any]:
    presets = {path.stem: path for path in (CONFIG / "cameras").glob("*.yaml")}
    if camera not in presets:
        raise InputError(f"there is no camera preset {camera}: choose one of {', '.join(sorted(presets))}")
    return read_parameters(presets[camera])
