import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from support.street import CALIBRATIONS, PERIOD, boxes, view

from flowwalk_ros.messages.incoming import stamp_ns
from flowwalk_ros.messages.outputs import OUTPUTS
from flowwalk_ros.messages.sensors import input_messages
from flowwalk_ros.nodes.ros_types import RosTypes, message_class

ROOT = Path(__file__).parents[2]
KINDS = {output.topic: output.kind for output in OUTPUTS} | {"/diagnostics": "diagnostic_msgs/msg/DiagnosticArray"}
START = 1000 * 10**9
PATIENCE = 180  # seconds; the first start compiles
os.environ["FASTRTPS_DEFAULT_PROFILES_FILE"] = str(ROOT / "config/fastdds.xml")


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The environment of a workspace in which colcon has built the package."""
    workspace = tmp_path_factory.mktemp("workspace")
    subprocess.run(
        [sys.executable, "-m", "colcon", "build", "--paths", ROOT, "--merge-install"],
        cwd=workspace,
        check=True,
        capture_output=True,
    )
    prefix = workspace / "install"
    (packages,) = (path.parent for path in prefix.glob("**/*-packages/flowwalk_ros"))
    paths = {"PYTHONPATH": packages, "AMENT_PREFIX_PATH": prefix}
    return (
        os.environ
        | {name: os.pathsep.join(filter(None, [str(path), os.environ.get(name)])) for name, path in paths.items()}
        | {"PREFIX": str(prefix), "ROS_LOG_DIR": str(workspace / "ros_log")}
    )


class Bench:
    """A camera, a detector and a listener, around nodes that run as processes."""

    def __init__(self, environment, folder):
        self.environment, self.folder, self.processes = environment, folder, []
        self.node, self.types, self.executor = rclpy.create_node("bench"), RosTypes(), SingleThreadedExecutor()
        self.executor.add_node(self.node)
        self.publishers, self.received = {}, defaultdict(list)

    def start(self, executable, *arguments, **parameters):
        command = [f"{self.environment['PREFIX']}/lib/flowwalk_ros/{executable}", "--ros-args", *arguments]
        for name, value in {"backend": "cpu", **parameters}.items():
            command += ["-p", f"{name}:={str(value).lower() if isinstance(value, bool) else value}"]
        return self.spawn(command)

    def spawn(self, command, **environment):
        with (self.folder / "log").open("a") as log:
            self.processes.append(
                subprocess.Popen(
                    command,
                    env=self.environment | environment,
                    cwd=self.folder,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                    preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
                )
            )
        return self.processes[-1]

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def listen(self, *topics, namespace=""):
        for topic in topics:
            name = topic if topic.startswith("/") else namespace + topic
            self.node.create_subscription(message_class(KINDS[topic]), name, self.received[name].append, 50)

    def publish(self, topic, kind, fields, best_effort=False, latched=False):
        if topic not in self.publishers:
            qos = QoSProfile(
                depth=10,
                reliability=ReliabilityPolicy.BEST_EFFORT if best_effort else ReliabilityPolicy.RELIABLE,
                durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
            )
            self.publishers[topic] = self.node.create_publisher(message_class(kind), topic, qos)
        self.publishers[topic].publish(self.types.make(kind, fields) if not hasattr(fields, "SLOT_TYPES") else fields)

    def messages(self, frame, stamp=None, calibrations=CALIBRATIONS):
        """A frame's inputs, as a dictionary that a test may change before sending it."""
        stamp, seen = START + frame * PERIOD if stamp is None else stamp, view(frame)
        return {
            topic: (kind, fields)
            for topic, kind, fields in input_messages(
                stamp, "camera", calibrations, (seen.left, seen.right), boxes(seen)
            )
        }

    def send(self, messages, namespace="", **qos):
        for topic, (kind, fields) in messages.items():
            self.publish(namespace + topic, kind, fields, **qos)

    def wait(self, condition, seconds=PATIENCE, meanwhile=None):
        deadline, repeated = time.monotonic() + seconds, 0.0
        while not (found := condition()):
            assert time.monotonic() < deadline, self.log
            assert all(process.poll() is None for process in self.processes) or condition(), self.log
            if meanwhile and time.monotonic() - repeated > 0.3:
                repeated = time.monotonic()
                meanwhile()
            self.executor.spin_once(timeout_sec=0.01)
        return found

    def at(self, topic, stamp):
        return next(
            (
                message
                for message in self.received[topic][::-1]
                if stamp_ns(message.markers[0] if hasattr(message, "markers") else message) == stamp
            ),
            None,
        )

    def connect(self, topics, send=None):
        """Send one old frame again and again, until each of `topics` has answered."""
        stamps = iter(range(10**9, 10**13, 2 * 10**9))
        self.wait(
            lambda: all(self.received[topic] for topic in topics),
            meanwhile=lambda: (send or self.send)(self.messages(0, next(stamps))),
        )

    def play(self, frames, topics, send=None):
        """Each frame once its predecessor has been answered. Returns the last one's answers."""
        for frame in frames:
            (send or self.send)(self.messages(frame))
            self.wait(lambda frame=frame: all(self.at(topic, START + frame * PERIOD) for topic in topics), 30)
        return {topic: self.at(topic, START + frame * PERIOD) for topic in topics}

    def diagnosed(self, text, meanwhile=None):
        self.received["/diagnostics"].clear()
        return self.wait(
            lambda: next(
                (report.status[0] for report in self.received["/diagnostics"] if text in report.status[0].message), None
            ),
            60,
            meanwhile,
        )

    @staticmethod
    def pixels(message):
        dtype, channels = {"mono16": ("u2", 1), "rgb8": ("u1", 3)}.get(message.encoding) or (
            "f4",
            int(message.encoding[-1]),
        )
        return np.frombuffer(message.data, dtype).reshape(message.height, message.width, channels).squeeze()


@pytest.fixture
def bench(installed, tmp_path):
    rclpy.init()
    made = Bench(installed, tmp_path)
    try:
        yield made
        for process in made.processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGINT)
                assert process.wait(20) == 0, made.log
        assert "Traceback" not in made.log
    finally:
        for process in made.processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        made.node.destroy_node()
        rclpy.shutdown()
