"""What holds for the repository as a whole."""

import ast
import re
import runpy
from pathlib import Path
from xml.etree import ElementTree

import pytest

import flowwalk_ros
from flowwalk_ros.engines.models import SHIPPED

ROOT = Path(__file__).parents[1]
ROS = {"rclpy", "message_filters", "cv_bridge", "tf2_ros", "launch", "launch_ros"}
# Each package may import those before it, and no other.
LAYERS = [
    "engines",
    "perception",
    "detector",
    "street",
    "drawing",
    "messages",
    "recordings",
    "offline",
    "evaluation",
    "nodes",
    "cli",
]


def imports(path):
    """Packages outside its own."""
    depth = len(path.relative_to(ROOT).parts) - 1
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level in (0, depth):
            yield (node.module or "").split(".")[0]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    used = {name for path in (ROOT / "flowwalk_ros" / layer).rglob("*.py") for name in imports(path)}
    assert not used & set(LAYERS[LAYERS.index(layer) + 1 :])
    assert layer == "nodes" or not {name for name in used if name in ROS or name.endswith(("_msgs", "_interfaces"))}
    assert layer == "cli" or not used & {"flowwalk_training", "torch", "lightning"}


@pytest.mark.parametrize(
    ("part", "allowed"), [("rig", ""), ("geometry", ""), ("scene", "rig geometry"), ("objects", "geometry scene")]
)
def test_the_parts_of_perception_import_one_way_too(part, allowed):
    parts = {"rig", "geometry", "scene", "objects", "tracking", "pipeline", "graphs", "result", "maps", "session"}
    for path in (ROOT / "flowwalk_ros/perception" / part).glob("*.py"):
        nodes = (
            node for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))) if isinstance(node, ast.ImportFrom)
        )
        assert {node.module.split(".")[0] for node in nodes if node.level == 2} & parts <= set(allowed.split()), path


def test_the_shipped_models_stay_small():
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*")) < 30_000_000


def test_there_is_one_version():
    assert ElementTree.parse(ROOT / "package.xml").findtext("version") == flowwalk_ros.__version__


def test_generated_files_match_the_code():
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["generated"]().items():
        assert path.read_text(encoding="utf-8") == text, "run `make docs`"


def test_links_between_the_docs_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), SHIPPED / "README.md"):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page, target)


def test_the_python_example_runs(capsys):
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(encoding="utf-8"), re.DOTALL)[1], {})
    speeds = [float(speed) for speed in re.findall(r"car ([\d.]+) m/s", capsys.readouterr().out)]
    assert min(abs(speed - 7) for speed in speeds) < 0.3
