import ctypes
import fcntl
import importlib.util
import os
import socket
import struct
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings


def _keep_to_loopback():
    """DDS multicasts. Where it is allowed, the tests and all they start get a network with nothing else in it."""
    os.environ |= {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_DOMAIN_ID": str(30 + os.getpid() % 60)}
    os.environ.pop("ROS_STATIC_PEERS", None)
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    new_network, set_flags, up_and_running = 0x40000000, 0x8914, 0x49
    if ctypes.CDLL(None).unshare(new_network) == 0:
        with socket.socket() as handle:
            fcntl.ioctl(handle, set_flags, struct.pack("16sH14x", b"lo", up_and_running))


_keep_to_loopback()
# Compiled kernels are named by their source, so the tests can share the user's instead of compiling their own.
os.environ.setdefault("WARP_CACHE_PATH", str(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "warp")))
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers fill the cores, so more threads would only wait for each other
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
os.environ.setdefault("AMENT_PREFIX_PATH", sys.prefix)
settings.register_profile(
    "quick", max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

collect_ignore = [
    name for name, needs in (("ros", "rclpy"), ("learning", "torch")) if not importlib.util.find_spec(needs)
]


def pytest_report_header():
    return [f"not collected, since their packages are absent: {', '.join(collect_ignore)}"] if collect_ignore else []


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("FLOWWALK_DATA") or Path(__file__).parents[2] / "shared/data")
    if not (folder / "dev").is_dir():
        pytest.skip("no real data: set FLOWWALK_DATA")
    return folder


@pytest.fixture
def run(capfd):
    """Runs a `flowwalk` command in this process. Returns its exit status, output and error output."""
    from flowwalk_ros.cli.main import main

    def command(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return (ended.value.code, *capfd.readouterr())

    return command


@pytest.fixture
def fails(run):
    """Checks that a command ends in one line of error, and returns that line."""

    def command(*arguments):
        status, _, errors = run(*arguments)
        assert status == 1
        assert errors.splitlines()[-1].startswith("error: ")
        return errors.splitlines()[-1]

    return command


@pytest.fixture(scope="session")
def kitti(tmp_path_factory):
    """The rendered street as a KITTI odometry sequence, with `boxes.csv` in it."""
    from support.street import write_kitti

    return write_kitti(tmp_path_factory.mktemp("odometry") / "my drive é", 6)
