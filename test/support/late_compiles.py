"""Prints each compiled function that real frames reach and the warm-up does not. Run it in a new process."""

import sys
from dataclasses import replace

from flowwalk_ros.perception import objects
from flowwalk_ros.perception.session import Session
from flowwalk_ros.perception.settings import Settings

from .street import CALIBRATIONS, PERIOD, boxes, view


def loaded():
    modules = [module for name, module in sys.modules.items() if name.startswith("flowwalk_ros.perception")]
    return {
        (name, str(signature))
        for module in modules
        for name, function in vars(module).items()
        for signature in getattr(function, "signatures", ())
    }


session = Session(Settings(backend="cpu"))
pipeline = session.configure(CALIBRATIONS, view(0).left, view(0).right)
before = loaded()
objects._POOR_FITTING = 1.0
for frame in range(8):
    seen = view(frame)
    pose = seen.world_from_camera if frame > 5 else None
    found = [replace(box, label="") if frame == 2 else box for box in boxes(seen)] if frame in (2, 3) else None
    if frame == 5:
        pipeline.add_detections(4 * PERIOD, boxes(view(4)))
    result = session.step(CALIBRATIONS, seen.left, seen.right, frame * PERIOD, found, pose)
    _ = result.depth, result.scene_flow, result.velocity
print(sorted(loaded() - before))
