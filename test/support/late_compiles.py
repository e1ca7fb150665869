"""Prints each Warp module that real frames load and the start does not. Run it in a new process."""

from dataclasses import replace

from flowwalk_ros.kernels import MODULES
from flowwalk_ros.perception.session import Session
from flowwalk_ros.perception.settings import Settings

from .street import CALIBRATIONS, PERIOD, boxes, view


def loaded():
    return {(name, id(loaded)) for name, module in MODULES.items() for loaded in module.execs.values()}


session = Session(Settings(backend="cpu"))
pipeline = session.configure(CALIBRATIONS, view(0).left, view(0).right)
before = loaded()
assert len(before) > 20
for frame in range(8):
    seen = view(frame)
    pose = seen.world_from_camera if frame > 5 else None
    found = [replace(box, label="") if frame == 2 else box for box in boxes(seen)] if frame in (2, 3) else None
    if frame == 5:
        pipeline.add_detections(4 * PERIOD, boxes(view(4)))
    result = session.step(CALIBRATIONS, seen.left, seen.right, frame * PERIOD, found, pose)
    _ = result.depth, result.flow, result.scene_flow, result.velocity, result.instances
print(sorted(loaded() - before))
