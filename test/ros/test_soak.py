"""Many frames with every kind of fault. FLOWWALK_SOAK_FRAMES=10000 gives the long form."""

import os
import re
from pathlib import Path

import numpy as np
from support.street import PERIOD, view

from flowwalk_ros.messages.sensors import read_cloud

FRAMES, ROUND = int(os.environ.get("FLOWWALK_SOAK_FRAMES", 220)), 11
FAULTS = (
    "one eye lost",
    "both lost",
    "late boxes",
    "repeated",
    "malformed",
    "covered",
    "camera restarts",
    "detector restarts",
    "none",
)
TOPICS = ("tracks/states", "tracks/markers", "depth/image_rect")


def megabytes(process):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def spoil(bench, fault, messages, frame, stamp):
    """Returns whether an answer is still due."""
    if fault == "one eye lost":
        del messages["right/image_rect"]
    elif fault == "both lost":
        messages.clear()
    elif fault == "late boxes":
        messages["detections"] = bench.messages(frame - 3, stamp - 3 * PERIOD)["detections"]
    elif fault == "repeated":
        bench.send(messages)
    elif fault in ("malformed", "covered"):
        kind, fields = messages["left/image_rect"]
        image = bench.types.make(kind, fields)
        image.data = image.data[:100] if fault == "malformed" else type(image.data)("B", bytes(len(image.data)))
        messages["left/image_rect"] = kind, image
    elif fault.endswith("restarts"):
        for topic in [topic for topic in messages if (topic == "detections") == ("detector" in fault)]:
            bench.node.destroy_publisher(bench.publishers.pop(topic))
            bench.publish(topic, *messages[topic])
            bench.wait(bench.publishers[topic].get_subscription_count)
    return fault not in ("one eye lost", "both lost", "malformed", "camera restarts")


def check(bench, frame, stamp, recovered):
    states, markers = read_cloud(bench.at("tracks/states", stamp)), bench.at("tracks/markers", stamp).markers
    assert markers[0].action == markers[0].DELETEALL
    assert {marker.id for marker in markers[1:]} == set(states["id"])
    places, velocities = (np.column_stack([states[prefix + axis] for axis in "xyz"]) for prefix in ("", "v"))
    for true in (true for true in view(frame).objects if true.clear and np.linalg.norm(true.position) < 15):
        errors = np.linalg.norm(
            velocities[np.linalg.norm(places - true.position, axis=1) < 1.3] - true.velocity, axis=1
        )
        # A known limit: a walker's first measurement can follow an arm, which may stand still.
        assert not (errors > (2 if true.label == "person" else 1.5)).any(), "a made-up velocity"
        assert (errors < 0.8).any() or not recovered


def test_soak(bench):
    node = bench.start("perception", detection_wait=0.03)
    bench.listen(*TOPICS)
    bench.connect(TOPICS)
    memory = []
    for lap in range(FRAMES // ROUND):  # each lap jumps back in time, as a looping bag does
        fault = FAULTS[lap % len(FAULTS)]
        for queue in bench.received.values():
            queue.clear()
        for frame in range(ROUND):
            stamp = 2000 * 10**9 + frame * PERIOD
            messages = bench.messages(frame, stamp)
            answered = spoil(bench, fault, messages, frame, stamp) if frame in (4, 5) else True
            bench.send(messages)
            if answered:
                bench.wait(lambda stamp=stamp: all(bench.at(topic, stamp) for topic in TOPICS), 30)
                check(bench, frame, stamp, recovered=frame == 3 or frame >= 8)
        memory.append(megabytes(node))
    print(f"{FRAMES} frames; memory in MB at each tenth: {np.round(memory[:: max(len(memory) // 10, 1)])}")
    assert memory[-1] - memory[len(memory) // 2] < 25
