"""A slower teacher mends real frames' weak disparities: the same weights at `accurate`, from both eyes."""

import hashlib
import tempfile
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from rich.progress import track

from flowwalk_ros.arrays import Array
from flowwalk_ros.engines.networks import HostNetworks
from flowwalk_ros.files import cache_folder
from flowwalk_ros.perception.rig.images import resized
from flowwalk_ros.perception.session import Session
from flowwalk_ros.perception.settings import Settings

from .data.store import load_example, save_example
from .data.weak_labels import seen_from_the_right
from .export import export
from .networks.model import Model

_SURE = 0.8  # the teacher's confidence
_AGREES = 1.0  # pixels between two matches that count as one


def self_labelled(frames: Sequence[Path], model: Model) -> dict[Path, Path]:
    """For each stored frame, an example with its better `disparity`, which is model-labelled."""
    weights = b"".join(values.cpu().half().numpy().tobytes() for values in model.state_dict().values())
    cache = cache_folder() / "training/self_labels" / hashlib.sha256(weights).hexdigest()[:16]
    if missing := [frame for frame in frames if not (cache / frame.name).exists()]:
        with tempfile.TemporaryDirectory() as models:
            export(model, Path(models))
            session = Session(Settings(models=models, quality="accurate"))
            for frame in track(missing, "Labelling with the weights so far"):
                example = load_example(frame)
                left, right, weak = (np.array(example[name]) for name in ("left", "right", "disparity"))
                networks = session.host_networks(*left.shape[::-1])
                save_example(cache / frame.name, disparity=taught_disparity(networks, left, right, weak))
    return {frame: cache / frame.name for frame in frames}


def taught_disparity(networks: HostNetworks, left: Array, right: Array, weak: Array) -> Array:
    """The teacher's, where it is sure and finds the same from the right. Where SGBM contradicts it, neither counts."""
    size = left.shape[::-1]

    def matched(first: Array, second: Array) -> Array:
        networks.encode(resized(first, networks.size), resized(second, networks.size))
        disparity, confidence = (cv2.resize(values, size) for values in networks.disparity())
        return np.where(confidence > _SURE, disparity * size[0] / networks.size[0], np.nan)

    own = matched(left, right)
    opposite = seen_from_the_right(matched(right[:, ::-1], left[:, ::-1])[:, ::-1], own)
    own = np.where(np.abs(own - opposite) < _AGREES, own, np.nan)
    return np.where(np.abs(own - weak) > 2 * _AGREES, np.nan, np.where(np.isnan(own), weak, own))
