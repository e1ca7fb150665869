"""The GPU's path, against a double. One test runs it on a real GPU."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.detector import write_detector
from support.street import CAMERA, PERIOD, boxes, depth_error, fresh_pipeline, play, velocity_errors, view

from flowwalk_ros.detector.model import Detector
from flowwalk_ros.engines.choice import choose_backend
from flowwalk_ros.engines.models import QUALITIES, Models, working_size
from flowwalk_ros.errors import EngineError, LoadError
from flowwalk_ros.perception.camera import Camera
from flowwalk_ros.perception.pipeline import Pipeline
from flowwalk_ros.perception.session import Session
from flowwalk_ros.perception.settings import Settings

pytest.importorskip("onnx")
from support.tensorrt_double import install

SMALL = Models().graphs("fast", (192, 128))
TINY = Camera(256, 128, 200.0, 200.0, 128.0, 64.0, 0.3)
FAULTS = {
    "could not build": lambda gpu: setattr(gpu, "builds_fail", True),
    "walk engine failed its check": lambda gpu: gpu.errors.update(flow=0.4),
    "capture is not permitted": lambda gpu: setattr(gpu.gpu, "capture_failure", "capture is not permitted"),
    "whole steps failed their check": lambda gpu: setattr(gpu.gpu, "skipped", ["align"]),
}


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """The double, in the place of the real libraries, with an empty cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return install(monkeypatch)


def test_a_frame_is_two_graphs_and_two_waits_and_gives_the_cpus_results(gpu):
    pipeline, cuda = Pipeline(CAMERA, Settings(backend="auto", quality="fast")), gpu.gpu
    earlier = play(pipeline, range(4))[-1]
    cuda.launches, cuda.waits, cuda.bytes_moved = 0, 0, {"up": 0, "down": 0}
    counted = dict(vars(pipeline.backend.device.traffic))
    result = play(pipeline, [4])[0]
    assert max(velocity_errors(result.objects, view(4))) < 0.6

    assert pipeline.backend.name == "tensorrt"
    assert (cuda.launches, cuda.waits) == (2, 2)
    assert 2 * 768 * 256 < cuda.bytes_moved["up"] < 2 * 768 * 256 + 8000  # two 8-bit images, and the tables
    assert 0 < cuda.bytes_moved["down"] < 1000 * (len(result.objects) + 1)
    traffic = {name: value - counted[name] for name, value in vars(pipeline.backend.device.traffic).items()}
    assert (traffic["waits"], traffic["upload_bytes"], traffic["download_bytes"]) == (2, *cuda.bytes_moved.values())

    expected, before = play(fresh_pipeline(), range(5))[-2:], cuda.bytes_moved["down"]
    for ours, theirs in zip((earlier, result), expected, strict=True):
        assert np.nanmedian(np.abs(ours.depth / theirs.depth - 1)) < 0.003
    assert cuda.bytes_moved["down"] - before == 2 * result.depth.nbytes


def test_fifty_objects_come_down_in_100_kilobytes_with_two_waits(gpu):
    from flowwalk_ros.evaluation.timing import rendered_case

    case, session = rendered_case(768, 256, 50), Session(Settings(quality="fast"))
    for frame in case.frames[:4]:
        gpu.gpu.waits, gpu.gpu.bytes_moved["down"] = 0, 0
        result = session.step(*frame)
    assert len(result.objects) > 40
    assert gpu.gpu.waits == 2
    assert gpu.gpu.bytes_moved["down"] < 100_000


def test_engines_are_cached_and_rebuilt_when_they_do_not_fit(gpu, tmp_path):
    choose_backend("tensorrt").load(SMALL)
    choose_backend("tensorrt").load(SMALL)
    assert gpu.builds == 4

    cut = next(tmp_path.glob("flowwalk/engines/stereo*"))
    cut.write_bytes(cut.read_bytes()[:-9])
    choose_backend("tensorrt").load(SMALL)
    assert gpu.builds == 5

    gpu.gpu.name = "Another"
    choose_backend("tensorrt").load(SMALL)
    gpu.__version__ = "11.0.1"
    choose_backend("tensorrt").load(SMALL)
    assert gpu.builds == 13


@pytest.mark.parametrize("error", [0.4, np.nan])
def test_an_engine_that_fails_its_check_is_neither_used_nor_kept(gpu, tmp_path, error):
    gpu.errors = {"flow": error}
    with pytest.raises(EngineError, match="walk engine failed its check"):
        choose_backend("tensorrt").load(SMALL)
    assert {path.name.split("-")[0] for path in tmp_path.glob("flowwalk/engines/*")} == {"encoder", "stereo_fast"}


@pytest.mark.parametrize("fault", FAULTS)
def test_auto_falls_back_to_the_cpu_and_says_why_where_tensorrt_ends(gpu, tmp_path, fault):
    FAULTS[fault](gpu)
    with pytest.raises(LoadError, match=f"tensorrt back end was asked for.*{fault}"):
        Pipeline(TINY, Settings(backend="tensorrt"))
    pipeline = Pipeline(TINY, Settings(backend="auto"))
    assert (pipeline.backend.name, pipeline.quality) == ("cpu", "fast")
    assert fault in pipeline.backend.fallback
    assert not list(tmp_path.glob("flowwalk/engines/steps*"))


def test_whole_steps_are_compared_only_at_the_first_start(gpu):
    Pipeline(TINY, Settings(backend="tensorrt"))
    first, gpu.gpu.launches = gpu.gpu.launches, 0
    assert Pipeline(TINY, Settings(backend="tensorrt")).backend.fallback is None
    assert (first >= 8, gpu.gpu.launches) == (True, 0)


def test_a_gpu_that_fails_while_driving_hands_over_to_the_cpu_and_no_id_comes_twice(gpu):
    asked, pipeline = (Pipeline(CAMERA, Settings(backend=name, quality="fast")) for name in ("tensorrt", "auto"))
    before = {found.id for found in play(pipeline, range(2))[-1].objects}
    gpu.gpu.failure = "an illegal memory access was encountered"
    with pytest.raises(EngineError, match="illegal memory access") as ended:
        asked.step(view(0).left, view(0).right, 0)
    assert not isinstance(ended.value, LoadError)  # a restart may well help
    first, *_, last = play(pipeline, range(2, 7))
    assert "illegal memory access" in pipeline.backend.fallback
    assert "afresh" in first.warnings[0]
    assert max(velocity_errors(last.objects, view(6))) < 0.6
    assert not before & {found.id for found in last.objects}


def test_the_detector_and_the_offline_tools_fall_back_too(gpu, tmp_path):
    path, image = str(write_detector(tmp_path / "detector.onnx")), view(0).left
    on_the_gpu = Detector(path, Settings()).detect_in(None, image)
    gpu.gpu.capture_failure = "capture is not permitted"
    assert Detector(path, Settings()).detect_in(None, image) == on_the_gpu != []
    with pytest.raises(LoadError):
        Detector(path, Settings(backend="tensorrt")).detect_in(None, image)
    session = Session(Settings())
    assert session.host_networks(192, 128).size == working_size(192, 128, "fast")
    assert session.backend.name == "cpu"


def test_build_engines_fills_the_cache_for_the_first_start(gpu, run):
    assert run("build-engines", "--size", "320x240")[0] == 0
    choose_backend("auto").load(Models().graphs("accurate", working_size(320, 240, "accurate")))
    assert gpu.builds == 4


@pytest.mark.parametrize("lack", ["not installed", "older than 10.3", "no usable GPU", "driver is probably too old"])
def test_auto_says_why_it_took_the_cpu_and_tensorrt_is_an_error(gpu, monkeypatch, run, fails, kitti, tmp_path, lack):
    gpu.__version__ = "8.6.1" if "older" in lack else gpu.__version__
    gpu.gpu.present, gpu.driver_too_old = "GPU" not in lack, "driver" in lack
    for name in ("tensorrt", "tensorrt_rtx") if "installed" in lack else ():
        monkeypatch.setitem(sys.modules, name, None)
    assert lack in fails("build-engines")
    status, _, errors = run("replay", kitti, "--out", tmp_path / "out", "--duration", 0.1)
    assert status == 0
    assert "Back end: cpu" in errors
    assert lack in errors
    assert (choose_backend("auto").fallback is None) == ("GPU" in lack)


@pytest.mark.parametrize("check", ["whole_blocks", "cubins"])
def test_kernels_as_a_gpu_would_have_them(check):
    """Each changes Warp's settings for the whole process, so it gets one of its own."""
    done = subprocess.run(
        [sys.executable, "-m", f"support.{check}"], cwd=Path(__file__).parent, capture_output=True, text=True
    )
    if done.returncode == 77:
        pytest.skip(done.stdout)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]


@pytest.mark.gpu
@pytest.mark.parametrize("quality", QUALITIES)
def test_on_a_real_gpu(quality):
    try:
        backend = choose_backend("tensorrt")
    except EngineError as error:
        pytest.skip(str(error))
    pipeline = Pipeline(CAMERA, Settings(backend="tensorrt", quality=quality), backend)
    play(pipeline, range(5), boxes)
    pipeline.add_detections(3 * PERIOD, boxes(view(3)))
    result = play(pipeline, [5], lambda _: None)[0]
    assert depth_error(result.depth, view(5)) < 0.015
    assert max(velocity_errors(result.objects, view(5))) < 0.6
