"""Gives a test environment the ROS packages that PyPI lacks, in the least form that the nodes need.

Run it with that environment's Python. Wherever the real package is present, the real one is used.
"""

import importlib.util
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

from flowwalk_ros.messages.bag_types import VISION_MSGS

INTERFACES = {"vision_msgs": VISION_MSGS, "tf2_msgs": {"TFMessage": "geometry_msgs/TransformStamped[] transforms"}}
MANIFEST = """<package format="3"><name>{name}</name><version>0.0.0</version><description>Stand-in</description>
<maintainer email="nobody@example.org">nobody</maintainer><license>Apache-2.0</license>
<member_of_group>rosidl_interface_packages</member_of_group></package>"""
PROJECT = """cmake_minimum_required(VERSION 3.16)
project({name})
foreach(package ament_cmake rosidl_default_generators std_msgs geometry_msgs)
  find_package(${{package}} REQUIRED)
endforeach()
rosidl_generate_interfaces({name} {files} DEPENDENCIES std_msgs geometry_msgs)
ament_package()
"""


def repair_include_paths():
    """The wheels name the folders of the machine that built them."""
    for path in Path(sys.prefix).glob("share/*/cmake/*.cmake"):
        text = path.read_text()
        if "/opt/python/" in text:
            text = re.sub(r"/opt/python/[^;\"]*/numpy/[^;\"]*", np.get_include(), text)
            path.write_text(re.sub(r"/opt/python/[^;\"]*", sysconfig.get_paths()["include"], text))


def build(name, messages):
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder)
        (source / "msg").mkdir()
        for message, text in messages.items():
            (source / f"msg/{message}.msg").write_text(text + "\n")
        (source / "package.xml").write_text(MANIFEST.format(name=name))
        files = " ".join(f"msg/{message}.msg" for message in messages)
        (source / "CMakeLists.txt").write_text(PROJECT.format(name=name, files=files))
        environment = os.environ | dict.fromkeys(("AMENT_PREFIX_PATH", "CMAKE_PREFIX_PATH"), sys.prefix)
        environment["PATH"] = f"{sys.prefix}/bin:{environment['PATH']}"
        options = [
            f"-DCMAKE_INSTALL_PREFIX={sys.prefix}",
            f"-DPython3_EXECUTABLE={sys.executable}",
            "-DBUILD_TESTING=OFF",
        ]
        for arguments in (
            ["-S", ".", "-B", "build", *options],
            ["--build", "build", "--target", "install", "-j", str(os.cpu_count())],
        ):
            done = subprocess.run(["cmake", *arguments], cwd=source, env=environment, capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stdout[-3000:] + done.stderr[-3000:])


if __name__ == "__main__" and importlib.util.find_spec("rclpy"):
    # Lines of a .pth file go to the end of sys.path, behind any real package.
    Path(sysconfig.get_paths()["purelib"], "zz_flowwalk_standins.pth").write_text(
        f"{Path(__file__).resolve().parent / 'python'}\n"
    )
    repair_include_paths()
    for name, messages in INTERFACES.items():
        if not importlib.util.find_spec(name):
            build(name, messages)
