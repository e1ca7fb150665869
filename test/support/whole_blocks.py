"""Runs the step as a GPU does, with whole blocks of lanes, and with a check on every index. It must match one lane."""

import os
import sys
import tempfile
from dataclasses import replace

import numpy as np
import pytest
import warp as wp

from flowwalk_ros.engines.cuda import LANES
from flowwalk_ros.kernels import MODULES
from flowwalk_ros.offline.attention import Source, as_runs, attend, cell_grid
from flowwalk_ros.offline.wide_matcher import wide_flow
from flowwalk_ros.perception import pipeline
from flowwalk_ros.perception.camera import Camera
from flowwalk_ros.perception.detections import Detection
from flowwalk_ros.perception.rig.images import grey
from flowwalk_ros.perception.session import Session
from flowwalk_ros.perception.settings import Settings
from flowwalk_ros.street.layouts import demo_street
from flowwalk_ros.street.props import Props
from flowwalk_ros.street.scene import Arc, Body

from .tensorrt_double import install

if not hasattr(wp.config, "enable_cpu_blocks"):
    print(f"Warp {wp.config.version} cannot run whole blocks on a CPU")
    sys.exit(77)

CAMERA = Camera(403, 141, 280.0, 280.0, 201.0, 60.0, 0.54)  # odd sides, which no run or band divides
SCENE = demo_street(CAMERA)
CROSSING = Body(Props(np.random.default_rng(1), len(SCENE.atlas)).vehicle(), Arc(-5, 11, np.pi / 2, 5), "unboxed")
VIEWS = [replace(SCENE, bodies=[*SCENE.bodies, CROSSING]).view(frame / 10) for frame in range(4)]
CORNERS = [Detection(box, 0.9, "person") for box in ((-5, -5, 9, 30), (394, 110, 420, 150))]


def drive(lanes):
    """With late boxes, boxes in the corners, a mover without a box, and every map."""
    with pytest.MonkeyPatch.context() as patch:
        install(patch, lanes)
        patch.setattr(pipeline, "check_steps", lambda *_: None)
        settings, numbers = Settings(backend="tensorrt", quality="fast"), []
        stepper = pipeline.Pipeline(CAMERA, settings)
        for frame, view in enumerate(VIEWS):
            boxes = [true.detection for true in VIEWS[min(frame, 1)].objects if true.label != "unboxed"] + CORNERS
            if frame == 3:
                stepper.add_detections(150_000_000, boxes)
            result = stepper.step(view.left, view.right, frame * 100_000_000, boxes if frame < 2 else None)
        maps = (
            result.depth,
            result.depth_uncertainty / result.depth,
            result.flow,
            result.scene_flow,
            result.velocity,
            result.instances,
            result.dense_scene_flow()[1],
        )
        numbers += [*maps, result.ego_motion.previous_from_current, result.ground.axes]

        networks = Session(settings).host_networks(128, 64)
        numbers.append(wide_flow(networks, *(grey(view.left)[40:104, 100:228] for view in VIEWS[:2])))
        described = networks.descriptors(8)
        source = Source(as_runs(networks.device, described), described[..., :2], cell_grid(described.shape))
        numbers.append(attend(networks.device, source.descriptors, [source, source], 3))
        return result.objects, numbers


with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
    one_lane, expected = drive(1)
    wp.config.enable_cpu_blocks = True
    for module in MODULES.values():
        module.options |= {"mode": "debug", "optimization_level": 1}
        module.mark_modified()
    whole, found = drive(LANES)

assert {"unknown", "car"} <= {thing.label for thing in one_lane if thing.moving}
assert [(thing.id, thing.moving) for thing in whole] == [(thing.id, thing.moving) for thing in one_lane]
for ours, theirs in zip(whole, one_lane, strict=True):
    assert np.allclose(ours.box, theirs.box, atol=0.05)
    assert ours.velocity is theirs.velocity is None or np.allclose(ours.velocity, theirs.velocity, atol=0.02)
    assert ours.position is theirs.position is None or np.allclose(ours.position, theirs.position, atol=0.02)
for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
    assert np.isclose(ours, theirs, rtol=1e-3, atol=0.02, equal_nan=True).mean() > 0.999, number
