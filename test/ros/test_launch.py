"""The real `ros2 launch`, where it is installed. test_launch_plan.py covers the arguments everywhere."""

import os
import re
import shutil
import signal

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("ros2"), reason="ros2 launch is not installed")
LAUNCH = ["ros2", "launch", "flowwalk_ros", "perception.launch.py"]


def test_the_demo_publishes_markers_restarts_a_dead_node_and_ends_on_ctrl_c(bench):
    launch = bench.spawn(
        [*LAUNCH, "demo:=true", "namespace:=car", "target_frame:=base_link", "backend:=cpu"],
        FASTRTPS_DEFAULT_PROFILES_FILE="",
        PYTHONUNBUFFERED="1",
    )
    bench.listen("tracks/markers", namespace="/car/")
    arrays = bench.received["/car/tracks/markers"]

    def the_car_ahead():
        arrows = [marker for array in arrays for marker in array.markers if marker.ns == "velocity"]
        return [
            arrow
            for arrow in arrows
            if abs(arrow.points[1].x - arrow.points[0].x - 7) < 0.3 and arrow.header.frame_id == "base_link"
        ]

    bench.wait(the_car_ahead)
    assert "stamp of no image" not in bench.log, "boxes that pile up while the node loads are no fault"
    assert {"scene_flow_node", "tracking_node"} <= set(bench.node.get_node_names())
    os.kill(int(re.search(r"perception-\d+\]: process started with pid \[(\d+)", bench.log)[1]), signal.SIGKILL)
    bench.wait(lambda: len(re.findall(r"perception-\d+\]: process started", bench.log)) == 2)
    arrays.clear()
    bench.wait(the_car_ahead)

    os.killpg(launch.pid, signal.SIGINT)
    assert launch.wait(20) == 0
    assert bench.log.count("process has finished cleanly") == 2


def test_a_setting_that_cannot_work_ends_the_launch(bench):
    bench.spawn([*LAUNCH, "models:=/nowhere"]).wait(60)
    assert "has no models.json" in bench.log
    assert bench.log.count("process started") == 1
