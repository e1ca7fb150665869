import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rosbags import rosbag1
from rosbags.convert import convert
from rosbags.rosbag2 import CompressionFormat, CompressionMode
from support.bags import PERIOD, TINY, tiny_image, tiny_messages, write_bag
from support.street import CAMERA, calibration_text, view

from flowwalk_ros.errors import InputError
from flowwalk_ros.messages.fields import header
from flowwalk_ros.messages.sensors import mount_message, odometry_message
from flowwalk_ros.messages.topics import Topics, preset_parameters
from flowwalk_ros.perception.camera import rigid
from flowwalk_ros.perception.detections import Detection
from flowwalk_ros.perception.rig.calibration import Rig
from flowwalk_ros.recordings.detections_csv import read_detections, write_detections
from flowwalk_ros.recordings.kitti_calibration import read_calibrations
from flowwalk_ros.recordings.opening import Source

BOX = [Detection((10, 20, 30.5, 40), 0.5, "car")]


def read(path, **options):
    recording = Source(path, **options).open()
    return list(recording.read()), recording.losses


def check_tiny(frames, numbers):
    assert [frame.index for frame in frames] == list(numbers)
    for frame in frames:
        np.testing.assert_array_equal(frame.decode(), [tiny_image(frame.index, eye) for eye in (0, 1)])
        assert Rig(*frame.calibrations).camera == Rig(*TINY).camera


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
@pytest.mark.parametrize("form", ["folder", "file", "no metadata", "split", "FILE", "MESSAGE"])
def test_every_form_of_a_bag_reads_the_same(tmp_path, storage, form):
    messages, compression = tiny_messages(12, BOX), form.isupper() and (CompressionMode[form], CompressionFormat.ZSTD)
    path = write_bag(tmp_path / "bag", messages, storage, compression)
    (file,) = (file for file in path.iterdir() if file.suffix != ".yaml")
    if form in ("no metadata", "split"):
        (path / "metadata.yaml").unlink()
    if form == "split":
        file.unlink()
        for part in range(12):
            folder = write_bag(tmp_path / str(part), messages[5 * part : 5 * part + 5], storage)
            (folder / f"{part}{file.suffix}").rename(path / f"bag_{part}{file.suffix}")
    frames, losses = read(file if form == "file" else path)
    check_tiny(frames, range(12))
    assert all(frame.detections == BOX for frame in frames)
    assert not losses


def test_a_ros1_bag(tmp_path):
    convert(
        [write_bag(tmp_path / "bag", tiny_messages(3))],
        tmp_path / "old.bag",
        "mcap",
        8,
        None,
        "file",
        None,
        None,
        (),
        (),
        (),
        (),
    )
    with rosbag1.Reader(tmp_path / "old.bag"):
        check_tiny(read(tmp_path / "old.bag")[0], range(3))


@pytest.mark.parametrize(("storage", "count"), [("MCAP", 300), ("SQLITE3", 60)])
def test_a_bag_cut_off_by_a_power_loss_gives_what_is_there_and_says_so(tmp_path, storage, count):
    path = write_bag(tmp_path / "bag", tiny_messages(count), storage)
    (path / "metadata.yaml").unlink()
    (file,) = path.iterdir()
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 3 // 4])
    frames, losses = read(path)
    assert 0.45 < len(frames) / count < 0.77
    check_tiny(frames, range(len(frames)))
    assert "cut off" in losses[0]


@given(st.sets(st.integers(0, 7)), st.sets(st.integers(0, 7)), st.integers(-7_000_000, 7_000_000), st.integers(0, 3))
def test_pairing_drops_rather_than_mispairs(tmp_path_factory, lost_left, lost_right, skew, lag):
    messages = []
    for time, topic, kind, fields in tiny_messages(9):
        if topic == "/right/image_rect":
            fields = replace(fields, header=header(time + skew, "camera"))
        if (time - 10**9) // PERIOD not in {"/left/image_rect": lost_left, "/right/image_rect": lost_right}.get(
            topic, ()
        ):
            messages.append((time + lag * PERIOD * ("right" in topic), topic, kind, fields))
    frames, _ = read(write_bag(tmp_path_factory.mktemp("pairs") / "bag", messages))
    numbers = [(frame.stamp_ns - 10**9) // PERIOD for frame in frames]
    assert numbers == [number for number in range(9) if number not in lost_left | lost_right]
    for frame, number in zip(frames, numbers, strict=True):
        np.testing.assert_array_equal(frame.decode(), [tiny_image(number, eye) for eye in (0, 1)])


def test_late_boxes_calibration_and_odometry_reach_their_own_frame(tmp_path):
    delays = {"/detections": 3 * PERIOD, "/left/camera_info": 2 * PERIOD}
    messages = [(time + delays.get(topic, 0), topic, *rest) for time, topic, *rest in tiny_messages(6, BOX)]
    messages.append((10**9, *mount_message(0, "camera", 1.5)))
    for tick in range(30):
        stamp = 10**9 + (tick - 1) * 30_000_000
        messages.append(
            (stamp + PERIOD, *odometry_message("/wheels", stamp, "base_link", rigid((0, 0, 0), (stamp / 1e8, 0, 0))))
        )
    frames, losses = read(write_bag(tmp_path / "bag", messages))
    check_tiny(frames, range(6))
    assert all(frame.detections == BOX for frame in frames)
    assert frames[4].world_from_camera[:3, 3] == pytest.approx((14, 0, 1.5))
    assert not losses
    frames, losses = read(
        write_bag(tmp_path / "no_tf", [message for message in messages if message[1] != "/tf_static"])
    )
    assert frames[4].world_from_camera is None
    assert "from camera to base_link" in losses[0]


def test_stamps_that_do_not_fit_are_named(tmp_path):
    def restamped(name):
        return [
            (
                time,
                topic,
                kind,
                (
                    replace(fields, header=header(time + 4 * 10**7, ""))
                    if "image" in topic
                    else fields | {"header": header(time + 4 * 10**7, "")}
                )
                if topic == name
                else fields,
            )
            for time, topic, kind, fields in tiny_messages(4, BOX)
        ]

    with pytest.raises(InputError, match=r"nothing pairs.*4 images.*40\.0 ms"):
        read(write_bag(tmp_path / "a", restamped("/right/image_rect")))
    assert "must copy its image's stamp" in read(write_bag(tmp_path / "b", restamped("/detections")))[1][0]


@pytest.mark.parametrize("camera", ["kitti", "zed", "realsense", "oak"])
def test_a_drivers_topics_are_found_with_or_without_its_preset(tmp_path, camera):
    topics = Topics().updated(preset_parameters(camera))
    names = {
        f"/{getattr(Topics(), role)}": topics.resolved(role)
        for role in ("left_image", "right_image", "left_info", "right_info")
    }
    path = write_bag(tmp_path / "bag", [(time, names[topic], *rest) for time, topic, *rest in tiny_messages(2)])
    check_tiny(read(path)[0], range(2))
    check_tiny(read(path, topics=topics)[0], range(2))


def test_two_pairs_or_none_list_the_topics_and_the_option(tmp_path):
    two = write_bag(
        tmp_path / "two",
        [(time, rig + topic, *rest) for rig in ("/front", "/rear") for time, topic, *rest in tiny_messages(2)],
    )
    with pytest.raises(InputError, match=r"more than one stereo pair.*--left-image.*/rear/right/camera_info"):
        read(two)
    check_tiny(read(two, topics=Topics(left_image="/rear/left/image_rect"))[0], range(2))
    with pytest.raises(InputError, match=r"no stereo pair.*--left-image.*/left/image_rect"):
        read(write_bag(tmp_path / "one", [message for message in tiny_messages(2) if "left" in message[1]]))


def test_real_bags_without_a_pair_say_so(data):
    for path in (data / "field/bags").iterdir():
        with pytest.raises(InputError, match=r"no stereo pair.*topics are: /"):
            read(path)


def test_kitti_as_people_keep_it(kitti, tmp_path):
    copy = shutil.copytree(kitti, tmp_path / "copy")
    (copy / "calib.txt").write_bytes(
        b"\xef\xbb\xbf" + calibration_text().replace("P0: ", "").replace("P1: ", "").replace("\n", "\r\n").encode()
    )
    (copy / "times.txt").unlink()
    (copy / "image_1/000002.png").unlink()
    (copy / "image_0/.DS_Store").touch()
    frames, losses = read(copy)
    assert [(frame.index, frame.stamp_ns) for frame in frames] == [(n, n * PERIOD) for n in (0, 1, 3, 4, 5)]
    assert Rig(*frames[0].calibrations).camera == CAMERA
    np.testing.assert_array_equal(frames[2].decode()[1], view(3).right)
    assert "first being 2" in losses[0]


TEXT = st.text("0123456789.,;:e-+ \t\r\n\"'Pnaif#\ufeff\0é", max_size=30)


@given(st.integers(0, 200), st.integers(0, 20), TEXT)
def test_damaged_calibration_text_gives_a_camera_or_a_clear_error(tmp_path, start, length, text):
    clean = calibration_text() + "S_rect_00: 768 256\nS_rect_01: 768 256\n"
    (tmp_path / "calib.txt").write_text(clean[:start] + text + clean[start + length :], encoding="utf-8")
    try:
        assert Rig(*read_calibrations(tmp_path / "calib.txt", 0, 768, 256)).camera.focal_baseline > 0
    except InputError as error:
        assert str(error)  # noqa: PT017


CLEAN = "frame,x_min,y_min,x_max,y_max,score,class\n3,10,20,30.5,40,0.5,car\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        'Boxes\n\n"Class", Score ,X Min,Y_MIN,x_max,y_max,Frame,n\n,,,,,,,\ncar,50%,10,20,"30,5",40,3.0,fine\n\n',
    ],
)
def test_a_csv_as_spreadsheets_save_it(tmp_path, text):
    (tmp_path / "boxes.csv").write_bytes(text.encode())
    assert read_detections(tmp_path / "boxes.csv") == {3: BOX}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("3,ten,2,3,4,1,car", "x_min is 'ten'"),
        ("1.5,1,2,3,4,1,car", "whole number"),
        ('3,"1,107",2,3,4,1,car', "thousand"),
        ("3,1,5,2,3,4,1,car", "more cells"),
    ],
)
def test_a_bad_csv_row_names_its_line(tmp_path, row, cause):
    (tmp_path / "boxes.csv").write_text(CLEAN + row)
    with pytest.raises(InputError, match=f"line 3: .*{cause}"):
        read_detections(tmp_path / "boxes.csv")


@given(st.integers(0, 70), st.integers(0, 9), TEXT)
def test_a_damaged_csv_gives_boxes_or_a_clear_error(tmp_path, start, length, text):
    (tmp_path / "boxes.csv").write_text(CLEAN[:start] + text + CLEAN[start + length :], encoding="utf-8")
    try:
        assert all(frame >= 0 for frame in read_detections(tmp_path / "boxes.csv"))
    except InputError as error:
        assert "boxes.csv" in str(error)  # noqa: PT017


@pytest.mark.parametrize("label", ["=cmd()", "-1", "'=x", 'a,"b"', "car"])
def test_labels_stay_text_and_empty_frames_are_kept(tmp_path, label):
    boxes = {0: [replace(BOX[0], label=label)], 1: []}
    write_detections(tmp_path / "boxes.csv", boxes.items())
    assert read_detections(tmp_path / "boxes.csv") == boxes
    assert ",=" not in (tmp_path / "boxes.csv").read_text()
