from xml.etree import ElementTree

import pytest
import yaml

from flowwalk_ros.errors import InputError
from flowwalk_ros.messages.outputs import OUTPUTS
from flowwalk_ros.messages.topics import CONFIG, Topics
from flowwalk_ros.nodes.launch_plan import ARGUMENTS, plan
from flowwalk_ros.perception.settings import read_parameters


def planned(environment=None, **arguments):
    return plan({name: default for name, (default, _) in ARGUMENTS.items()} | arguments, CONFIG, environment or {})


def parameters(process):
    from pathlib import Path

    return {
        name: value
        for entry in process.parameters
        for name, value in (read_parameters(Path(entry)) if isinstance(entry, str) else entry).items()
    }


def test_arguments_beat_the_parameter_file_which_beats_the_preset(tmp_path):
    (tmp_path / "rig.yaml").write_text(
        "/**:\n  ros__parameters: {camera_prefix: /front, quality: fast, left_info: a}\n"
    )
    (node,) = planned(camera="zed", params_file=str(tmp_path / "rig.yaml"), left_info="/b").nodes
    topics = Topics().updated(parameters(node))
    assert (topics.resolved("left_image"), topics.resolved("left_info")) == ("/front/left/color/rect/image", "/b")
    assert parameters(node)["quality"] == "fast"


def test_what_each_flag_starts(tmp_path):
    assert [node.executable for node in planned(demo="true", detector="true", rviz="True").nodes] == [
        "perception",
        "detector_node",
        "demo_street",
        "rviz2",
    ]
    played = planned(bag=str(tmp_path), namespace="car")
    assert played.commands[0][:4] == ["ros2", "bag", "play", str(tmp_path)]
    assert parameters(played.nodes[0])["use_sim_time"] is True
    assert Topics().updated(parameters(played.nodes[0])).resolved("left_image") == "/left/image_rect"


@pytest.mark.parametrize(
    "arguments",
    [
        {"camera": "gopro"},
        {"backend": "gpu"},
        {"bag": "/nowhere"},
        {"demo": "maybe"},
        {"demo": "true", "camera": "zed"},
    ],
)
def test_bad_arguments_are_refused_before_anything_starts(arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        planned(**arguments)


def test_the_dds_profile_yields_to_the_users_own():
    assert ElementTree.parse(planned().environment["FASTRTPS_DEFAULT_PROFILES_FILE"]).find(
        ".//{*}segment_size"
    ).text == str(64 * 2**20)
    for own in (
        {"FASTRTPS_DEFAULT_PROFILES_FILE": "mine.xml"},
        {"CYCLONEDDS_URI": "mine.xml"},
        {"ROS_LOCALHOST_ONLY": "1"},
    ):
        assert planned(own).environment == {}


@pytest.mark.parametrize("layout", ["perception", "remote"])
def test_rviz_layouts_show_topics_that_exist(layout):
    displays = yaml.safe_load((CONFIG / f"{layout}.rviz").read_text())["Visualization Manager"]["Displays"]
    assert (
        {"tracks/markers"}
        < {display["Topic"]["Value"] for display in displays if "Topic" in display}
        <= {output.topic for output in OUTPUTS}
    )
