import re
from glob import glob
from pathlib import Path

from setuptools import find_packages, setup

NAME = "flowwalk_ros"
VERSION = re.findall(r"<version>(.*)</version>", Path("package.xml").read_text(encoding="utf-8"))[0]
EXECUTABLES = ["perception", "scene_flow_node", "tracking_node", "detector_node", "demo_street"]
TRAINING = ["flowwalk_training", *(f"flowwalk_training.{name}" for name in find_packages("training"))]

setup(
    name=NAME,
    version=VERSION,
    description="Stereo images and boxes in; depth, flow, masks and each object's 3D velocity out.",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=[*find_packages(include=[NAME, f"{NAME}.*"]), *TRAINING],
    package_dir={"flowwalk_training": "training"},
    package_data={
        NAME: ["py.typed", "models/*.*", "models/*/*", "config/*.xml", "config/cameras/*.yaml", "evaluation/*.html"],
        "flowwalk_training": ["recipes/*.yaml"],
    },
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.launch.py")),
        (f"share/{NAME}/config", glob("config/*.*")),
        (f"share/{NAME}/config/cameras", glob("config/cameras/*.yaml")),
    ],
    install_requires=[
        "av>=12",
        "click>=8.1",
        "jinja2>=3",
        "matplotlib>=3.7",
        "mcap>=1.1",
        "motmetrics>=1.4",
        "numpy>=1.22",
        "opencv-python-headless>=4.8,<6",
        "openvino>=2025.1",
        "pillow>=9",
        "pyyaml>=5.4",
        "rich>=13",
        "rosbags>=0.11,<0.12",
        "scipy>=1.10",
        "warp-lang>=1.17,<2",
        "zstandard>=0.20",
    ],
    extras_require={
        "train": ["torch>=2.6,<3", "lightning>=2.6,<3", "onnx>=1.16", "pydantic>=2", "tensorboard>=2.14"],
        "detector": ["torch>=2.6,<3", "onnx>=1.16", "transformers>=5,<6"],
        "tensorrt": ["tensorrt>=10.3,<12; platform_machine == 'x86_64'"],
        # Warp 1.17 is built on CUDA 12. A Jetson has its TensorRT from JetPack.
        "tensorrt-cu12": ["warp-lang<1.18", "tensorrt-cu12>=10.3,<12; platform_machine == 'x86_64'"],
        "cluster": ["distributed>=2024.1"],
    },
    entry_points={
        "console_scripts": [
            "flowwalk = flowwalk_ros.cli.main:main",
            *(f"{name} = flowwalk_ros.nodes.entry:{name}" for name in EXECUTABLES),
        ]
    },
    zip_safe=False,
)
