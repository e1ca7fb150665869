"""Commands that run the pipeline and write what it finds."""

import math
import os
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from ..errors import InputError
from ..files import atomic, refuse_existing, write_json
from .options import (
    PATH,
    box_options,
    flow_option,
    out_option,
    print_table,
    progress,
    selection_from,
    selection_options,
    settings_from,
    settings_options,
    source_from,
    source_options,
)

_DEMO_RANGE = 30.0


@click.command(epilog="Example: flowwalk demo --out out/demo")
@out_option("out/demo", "Folder for the results. An earlier demo there is replaced.")
@settings_options
def demo(out: Path, overwrite: bool, **options: Any) -> None:
    """Render a street, replay it, and print estimated against true velocities."""
    import numpy as np

    from ..evaluation.objects import match_objects
    from ..offline.playback import Playback, Step
    from ..offline.replay import RESULTS, Extras, replay
    from ..perception.session import Session
    from ..recordings.street import street_recording
    from ..street.layouts import demo_street

    refuse_existing(out, RESULTS, overwrite or (out / "truth.json").exists())
    sightings: defaultdict[tuple[int, str], list[tuple[Any, Any]]] = defaultdict(list)

    def watch(playback: Playback) -> Iterator[Step]:
        for step in progress(playback, playback.recording.count):
            matches = match_objects(step.result.objects, step.frame.truth or [])
            for true in step.frame.truth or []:
                found = matches.get(true.id)
                if found and found.velocity is not None and math.hypot(*true.position) < _DEMO_RANGE:
                    sightings[found.id, true.label].append((found.velocity, true.velocity))
            yield step

    timing = replay(
        Playback(street_recording(demo_street()), Session(settings_from(options))), out, Extras(video=True), watch
    )
    rows = []
    for (number, label), pairs in sorted(sightings.items()):
        estimated, true = np.array(pairs).transpose(1, 0, 2)
        error = np.linalg.norm(estimated - true, axis=1)
        speeds = (round(float(np.linalg.norm(values, axis=1).mean()), 2) for values in (true, estimated))
        rows.append((number, label, len(pairs), *speeds, round(float(error.mean()), 2), round(float(error.max()), 2)))
    columns = "id", "class", "frames", "true speed", "estimated", "mean error", "worst error"
    write_json(out / "truth.json", {"format": 1, "objects": [dict(zip(columns, row, strict=True)) for row in rows]})
    click.echo(f"Velocity over the ground within {_DEMO_RANGE:.0f} m, in m/s. The error is that of the 3D vector.")
    print_table(columns, rows)
    click.echo(f"{timing['median_ms']:.0f} ms a frame. The video is {(out / 'video.mp4').absolute()}")


@click.command(epilog="Example: flowwalk replay drive.mcap --out out/drive --video")
@click.argument("recording", type=PATH)
@out_option()
@click.option("--video", is_flag=True, help="Also write video.mp4.")
@click.option("--depth", is_flag=True, help="Also write depth/NNNNNN.npy, in metres.")
@click.option("--bag", is_flag=True, help="Also write the nodes' output topics to an MCAP bag.")
@box_options
@settings_options
@selection_options
@source_options
def replay(recording: Path, out: Path, overwrite: bool, video: bool, depth: bool, bag: bool, **options: Any) -> None:
    """Run the pipeline on every frame of a bag or a KITTI folder."""
    from ..offline import replay as work
    from ..offline.playback import Playback
    from ..perception.session import Session
    from ..recordings.frames import raise_faults

    refuse_existing(out, work.RESULTS, overwrite)
    settings = settings_from(options)
    playback = Playback(source_from(recording, options).open(settings), Session(settings), selection_from(options))
    timing = work.replay(
        playback,
        out,
        work.Extras(video, depth, bag),
        lambda steps: progress(steps, playback.recording.count // options["stride"]),
    )
    click.echo(f"{timing['frames']} frames, {timing['median_ms']:.1f} ms each. Results are in {out}")
    raise_faults(playback.faults)


@click.command(epilog="Example: flowwalk predict kitti2015 --out out/kitti --detections boxes.csv")
@click.argument("kitti_dir", type=PATH)
@out_option()
@box_options
@flow_option
@settings_options
@selection_options
def predict(kitti_dir: Path, out: Path, overwrite: bool, flow: str, **options: Any) -> None:
    """Write a submission for the KITTI 2012 or 2015 benchmark. --start and --duration count scenes."""
    from ..offline.playback import provenance
    from ..offline.predict import FOLDERS, box_source, predict_scene, write_prediction
    from ..perception.session import Session
    from ..recordings.kitti_benchmark import benchmark_scenes

    scenes = benchmark_scenes(kitti_dir)
    if not scenes:
        raise InputError(
            f"{kitti_dir} "
            + ("has no image_2/NNNNNN_10.png or image_0/NNNNNN_10.png" if kitti_dir.exists() else "does not exist")
        )
    scenes = scenes[int(options["start"]) :][: options["duration"] and math.ceil(options["duration"])][
        :: options["stride"]
    ]
    refuse_existing(out, FOLDERS, overwrite)
    session = Session(settings_from(options), "nonparametric" if flow == "nonparametric" else None)
    boxes, faults = box_source(options["detections"], options["detector"], session.settings), []
    with ExitStack() as stack:
        folders = {name: stack.enter_context(atomic(out / name)) for name in FOLDERS}
        for folder in folders.values():
            folder.mkdir()
        for scene in progress(scenes, len(scenes)):
            try:
                write_prediction(folders, scene.name, predict_scene(session, scene, boxes and boxes(scene), flow))
            except InputError as error:
                faults.append(f"scene {scene.number}: {error}")
        if len(faults) == len(scenes):
            raise InputError(faults[0] if faults else "no scene is in the chosen range")
    write_json(out / "prediction.json", provenance(session) | {"flow": flow, "scenes": len(scenes), "failed": faults})
    click.echo(f"{len(scenes) - len(faults)} scenes. Results are in {out}")
    if faults:
        raise InputError(f"{faults[0]} (scenes left out: {len(faults)})")


@click.command(epilog="Example: flowwalk convert kitti_tracking out/0000_bag --sequence 0000")
@click.argument("recording", type=PATH)
@click.argument("out", type=PATH)
@click.option("--overwrite", is_flag=True, help="Replace an earlier bag there.")
@box_options
@settings_options
@selection_options
@source_options
def convert(recording: Path, out: Path, overwrite: bool, **options: Any) -> None:
    """Write a recording, or the rendered `street`, as a bag that the launch file plays."""
    from ..offline import bag_output
    from ..recordings.frames import raise_faults, readable

    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        if not (out / "metadata.yaml").exists() or (
            recording.exists() and recording.resolve().is_relative_to(out.resolve())
        ):
            raise InputError(f"{out} exists, and is not an earlier bag that could be replaced")
        refuse_existing(out, ("metadata.yaml",), overwrite)
    settings = settings_from(options)
    source = source_from(recording, options).open(settings, truth=True, label_boxes_every=1)
    faults: list[str] = []
    frames = readable(selection_from(options).frames(source), faults)
    count = bag_output.convert(progress(frames, source.count), out, settings)
    for loss in source.losses:
        click.echo(f"warning: {loss}", err=True)
    click.echo(f"{count} frames. Play them with: ros2 launch flowwalk_ros perception.launch.py bag:={out.absolute()}")
    raise_faults(faults)


@click.command(epilog="Example: flowwalk propagate frames/ first_mask.png --out out/masks")
@click.argument("frames", type=PATH)
@click.argument("first_labels", type=PATH)
@out_option()
@settings_options
def propagate(frames: Path, first_labels: Path, out: Path, overwrite: bool, **options: Any) -> None:
    """Carry a mask (PNG) or keypoints (CSV: id,x,y) through a folder of frames."""
    from ..offline import propagate as work
    from ..perception.session import Session

    if out.resolve() == frames.resolve():
        raise InputError("--out must not be the folder of frames")
    suffix = ".csv" if first_labels.suffix.lower() == ".csv" else ".png"
    refuse_existing(out, tuple(path.stem + suffix for path in work.frame_files(frames)), overwrite)
    count = work.propagate(
        Session(settings_from(options)), frames, first_labels, out, lambda paths: progress(paths, len(paths))
    )
    click.echo(f"{count} frames. Results are in {out}")


@click.command(epilog="Example: flowwalk detect drive.mcap --out boxes.csv")
@click.argument("recording", type=PATH)
@out_option(what="The CSV file to write.")
@click.option("--detector", default="", metavar="ONNX", help="Another model than the built-in one.")
@settings_options
@selection_options
@source_options
def detect(recording: Path, out: Path, overwrite: bool, **options: Any) -> None:
    """Find road users in a recording's left images."""
    from ..recordings.detections_csv import write_detections
    from ..recordings.frames import raise_faults, readable

    refuse_existing(out.parent, (out.name,), overwrite)
    source = source_from(recording, options).open(settings_from(options))
    faults: list[str] = []
    frames = progress(readable(selection_from(options).frames(source), faults), source.count)
    write_detections(out, ((frame.index, frame.detections or []) for frame in frames))
    click.echo(f"The boxes are in {out}")
    raise_faults(faults)


@click.command(epilog="Example: flowwalk record --camera zed --out drives/monday")
@click.option("--out", type=PATH, required=True, help="The bag to write.")
@settings_options
@source_options
def record(out: Path, **options: Any) -> None:
    """Record what replay and training need, with `ros2 bag record`, until Ctrl-C."""
    from ..messages.topics import CONFIG
    from ..nodes.launch_plan import dds_profiles

    if not shutil.which("ros2"):
        raise InputError("ros2 is not on the PATH: source your ROS 2 install first")
    topics = source_from(out, options).topics
    roles = "left_image", "right_image", "left_info", "right_info", "detections", "odometry"
    names = ["/" + topics.resolved(role).lstrip("/") for role in roles]
    command = ["ros2", "bag", "record", "--storage", "mcap", f"--output={out}", *names, "/tf", "/tf_static"]
    os.execvpe("ros2", command, os.environ | dds_profiles(CONFIG, os.environ))


COMMANDS = [demo, replay, predict, record, convert, propagate, detect]
