"""A slower teacher mends real frames' weak disparities: the same weights at `accurate`, from both eyes."""

import copy
import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from rich.progress import track
from torch.nn import functional

from flowwalk_ros.arrays import Array
from flowwalk_ros.engines.models import QUALITIES, working_size
from flowwalk_ros.files import cache_folder
from flowwalk_ros.perception.rig.images import resized

from .data.store import load_example, save_example
from .data.weak_labels import seen_from_the_right
from .networks.model import Model
from .precision import has_bfloat16

_GPU_THREADS = 4  # so that files and NumPy do not keep a GPU waiting
_SURE = 0.8  # the teacher's confidence
_AGREES = 1.0  # pixels between two matches that count as one


def self_labelled(frames: Sequence[Path], model: Model) -> dict[Path, Path]:
    """For each stored frame, an example with its better `disparity`, which is model-labelled."""
    matching = (*model.encoder.parameters(), *model.stereo.parameters())
    weights = b"".join(values.detach().cpu().half().contiguous().numpy().tobytes() for values in matching)
    cache = cache_folder() / "training/self_labels" / hashlib.sha256(weights).hexdigest()[:16]
    if missing := [frame for frame in frames if not (cache / frame.name).exists()]:
        on_gpu = torch.cuda.is_available()
        teacher = copy.deepcopy(model).to("cuda" if on_gpu else "cpu").to(memory_format=torch.channels_last)

        def label(frame: Path) -> None:
            example = load_example(frame)
            left, right, weak = (np.array(example[name]) for name in ("left", "right", "disparity"))
            save_example(cache / frame.name, disparity=taught_disparity(teacher, left, right, weak))

        with ThreadPoolExecutor(_GPU_THREADS if on_gpu else 1) as pool:
            list(track(pool.map(label, missing), "Labelling with the weights so far", len(missing)))
    return {frame: cache / frame.name for frame in frames}


@torch.no_grad()
def taught_disparity(model: Model, left: Array, right: Array, weak: Array) -> Array:
    """The teacher's, where it is sure and finds the same from the right. Where SGBM contradicts it, neither counts."""
    size, device = left.shape[::-1], next(model.parameters()).device
    working = working_size(size[0], size[1], "accurate")
    pair = torch.from_numpy(np.stack([resized(image, working) for image in (left, right)]))[:, None].to(device)
    with torch.autocast(device.type, torch.bfloat16, has_bfloat16()):
        features = model.encode(torch.cat([pair[:1], pair[1:].flip(3)]), torch.cat([pair[1:], pair[:1].flip(3)]))
        estimate = model.stereo(features[0], features[1], QUALITIES["accurate"].stereo_passes)
    disparity, confidence = (
        functional.interpolate(values, left.shape, mode="bilinear")[:, 0]
        for values in (estimate.disparity * 2 * size[0] / working[0], estimate.confidence.sigmoid())
    )
    own, mirrored = disparity.where(confidence > _SURE, torch.nan).cpu().numpy()
    opposite = seen_from_the_right(mirrored[:, ::-1], own)
    own = np.where(np.abs(own - opposite) < _AGREES, own, np.nan)
    return np.where(np.abs(own - weak) > 2 * _AGREES, np.nan, np.where(np.isnan(own), weak, own))
