import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support.street import CAMERA, boxes, depth_error, fresh_pipeline, play, velocity_errors, view

from flowwalk_ros.engines.choice import choose_backend
from flowwalk_ros.engines.cpu import CpuBackend
from flowwalk_ros.engines.models import QUALITIES, SHIPPED, Models, working_size
from flowwalk_ros.engines.networks import Networks
from flowwalk_ros.engines.self_check import check, noise_pattern, reference_tensors
from flowwalk_ros.engines.tensorrt_backend import TensorRtBackend
from flowwalk_ros.engines.tensorrt_build import build_plan
from flowwalk_ros.errors import EngineError, InputError
from flowwalk_ros.perception.pipeline import Pipeline
from flowwalk_ros.perception.settings import Settings

onnx = pytest.importorskip("onnx")
from support.tensorrt_double import Cuda, Status, TensorRt  # noqa: E402

SMALL = Models().graphs("fast", (192, 128))
KINDS = [("fast", None), ("accurate", None), ("fast", "nonparametric")]


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """The double, in the place of the real libraries, with an empty cache."""
    library = TensorRt(Cuda())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "tensorrt", library)
    monkeypatch.setitem(sys.modules, "cuda.bindings", SimpleNamespace(runtime=library.cuda))
    return library


@pytest.mark.parametrize(("quality", "walk"), KINDS)
def test_tensorrt_builds_every_shipped_model(quality, walk):
    tensorrt = pytest.importorskip("tensorrt_rtx")
    logger = tensorrt.Logger(tensorrt.Logger.ERROR)
    for graph in Models().graphs(quality, working_size(1242, 375, quality), walk).values():
        assert len(build_plan(tensorrt, logger, graph)) > 100_000


def test_those_are_all_the_shipped_models():
    assert {graph.path for kind in KINDS for graph in Models().graphs(kind[0], (64, 64), kind[1]).values()} == set(
        SHIPPED.glob("*.onnx")
    )


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.onnx")), ids=lambda path: path.stem)
def test_graphs_avoid_what_standard_tensorrt_gets_wrong(path):
    model = onnx.shape_inference.infer_shapes(onnx.load(path))
    types = {entry.name: entry.type.tensor_type for entry in (*model.graph.value_info, *model.graph.input)}
    types |= {entry.name: SimpleNamespace(elem_type=entry.data_type) for entry in model.graph.initializer}
    assert model.opset_import[0].version <= 18
    for node in model.graph.node:
        if node.op_type == "GridSample":
            assert types[node.input[1]].elem_type == onnx.TensorProto.FLOAT
            assert len(types[node.output[0]].shape.dim) == 4
        if node.op_type == "Conv":
            assert types[node.input[1]].elem_type == onnx.TensorProto.FLOAT16


def test_the_cpus_fast_precision_keeps_coordinates_exact():
    # Far to the right, where bf16 coordinates would be several pixels apart.
    images = [noise_pattern(1216, 64, x, 2) for x in (6.3, 26.7, 2)]
    answers = []
    for exact in (True, False):
        networks = Networks(CpuBackend(exact).load(Models().graphs("fast", (1216, 64))))
        other, frame = networks.encode(images[2]), networks.encode(*images[:2])
        networks.walk(frame, other)
        answers.append((frame.disparity()[0][:, 500:-20], networks.flow()[0][:, 250:-10]))
    for exact, fast, truth in zip(*answers, (20.4, (4.3, 0)), strict=True):
        assert np.abs(fast - exact).mean() < 0.05
        assert np.abs(np.median(fast, (0, 1)) - truth).max() < 0.4


def test_the_gpu_path_gives_the_cpus_results_and_keeps_features_on_the_device(gpu):
    pipeline = Pipeline(CAMERA, Settings(backend="auto", quality="fast"))
    results = play(pipeline, range(4))
    cuda, expected = gpu.cuda, play(fresh_pipeline(), range(5))[-1]
    allocations, launches, cuda.bytes_moved = cuda.allocations, cuda.launches, {"up": 0, "down": 0}
    results += play(pipeline, [4])

    assert np.nanmedian(np.abs(results[-1].depth / expected.depth - 1)) < 0.003
    assert max(velocity_errors(results[-1].objects, view(4))) < 0.6
    assert cuda.allocations == allocations
    assert cuda.launches - launches >= 5  # two encoders, stereo, the walk and the objects, all as graphs
    assert cuda.bytes_moved["up"] < 2 * 768 * 256 + 2000  # two 8-bit images, and the boxes


def test_engines_are_cached_and_rebuilt_when_they_do_not_fit(gpu, tmp_path):
    choose_backend("tensorrt").load(SMALL)
    choose_backend("tensorrt").load(SMALL)
    assert gpu.builds == 4

    cut = next(tmp_path.glob("flowwalk/engines/stereo*"))
    cut.write_bytes(cut.read_bytes()[:-9])
    choose_backend("tensorrt").load(SMALL)
    assert gpu.builds == 5

    for other in (TensorRt(Cuda(b"Another")), TensorRt(Cuda(), "11.0.1")):
        TensorRtBackend(other, other.cuda).load(SMALL)
        assert other.builds == 4


@pytest.mark.parametrize("error", [0.4, np.nan])
def test_an_engine_that_fails_its_check_is_neither_used_nor_kept(gpu, tmp_path, error):
    gpu.errors = {"flow": error}
    with pytest.raises(EngineError, match="walk engine failed its check"):
        choose_backend("tensorrt").load(SMALL)
    assert {path.name.split("-")[0] for path in tmp_path.glob("flowwalk/engines/*")} == {"encoder", "stereo_fast"}


def test_the_check_passes_half_precision():
    for name, reference in reference_tensors(SMALL).items():
        check(CpuBackend().load(SMALL)[name], reference, name)  # bf16, where there is any, is coarser than FP16
        reference[SMALL[name].outputs[0]] += 0.5
        with pytest.raises(EngineError):
            check(CpuBackend().load(SMALL)[name], reference, name)


def test_a_gpu_fault_while_running_is_an_engine_error(gpu):
    networks = Networks(choose_backend("tensorrt").load(SMALL))
    gpu.cuda.status = Status.cudaErrorLaunchFailure
    with pytest.raises(EngineError, match="cudaErrorLaunchFailure"):
        networks.encode(np.zeros((128, 192), np.uint8))


def test_build_engines_fills_the_cache_for_the_first_start(gpu, run):
    assert run("build-engines", "--size", "320x240")[0] == 0
    choose_backend("auto").load(Models().graphs("accurate", working_size(320, 240, "accurate")))
    assert gpu.builds == 4


@pytest.mark.parametrize("lack", ["not installed", "older than 10.3", "no usable GPU"])
def test_auto_says_why_it_took_the_cpu_and_tensorrt_is_an_error(gpu, monkeypatch, run, fails, kitti, tmp_path, lack):
    gpu.__version__ = "8.6.1" if "older" in lack else gpu.__version__
    gpu.cuda.status = Status.cudaErrorNoDevice
    if "installed" in lack:
        monkeypatch.setitem(sys.modules, "tensorrt", None)
    assert lack in fails("build-engines")
    status, _, errors = run("replay", kitti, "--out", tmp_path / "out", "--duration", 0.1)
    assert status == 0
    assert "Back end: cpu" in errors
    assert lack in errors


def test_damaged_models_are_refused(tmp_path):
    with pytest.raises(InputError, match="flowwalk export"):
        Models(tmp_path)
    for file in SHIPPED.glob("*.*"):
        (tmp_path / file.name).write_bytes(file.read_bytes())
    assert Models(tmp_path).digest == Models().digest
    (tmp_path / "encoder.onnx").write_bytes(b"cut")
    with pytest.raises(InputError, match=r"encoder\.onnx is missing or damaged"):
        Models(tmp_path)
    (tmp_path / "models.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="newer flowwalk"):
        Models(tmp_path)


@pytest.mark.gpu
@pytest.mark.parametrize("quality", QUALITIES)
def test_on_a_real_gpu(quality):
    try:
        backend = choose_backend("tensorrt")
    except EngineError as error:
        pytest.skip(str(error))
    result = play(Pipeline(CAMERA, Settings(quality=quality), backend), range(6), boxes)[-1]
    assert depth_error(result.depth, view(5)) < 0.015
    assert max(velocity_errors(result.objects, view(5))) < 0.6
