"""The exported models, and the CPU's engines."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from support.street import CAMERA, depth_error, play, velocity_errors, view

from flowwalk_ros.engines import tensorrt_build
from flowwalk_ros.engines.cpu import CpuBackend
from flowwalk_ros.engines.models import SHIPPED, Graph, Models, working_size
from flowwalk_ros.engines.networks import HostNetworks
from flowwalk_ros.engines.quantisation import weight_steps
from flowwalk_ros.engines.self_check import noise_pattern
from flowwalk_ros.engines.tensorrt_build import build_plan
from flowwalk_ros.engines.two_threads import side_by_side
from flowwalk_ros.errors import InputError
from flowwalk_ros.perception.pipeline import Pipeline
from flowwalk_ros.perception.rig.images import grey
from flowwalk_ros.perception.settings import Settings

onnx = pytest.importorskip("onnx")

KINDS = [("fast", None), ("accurate", None), ("fast", "nonparametric")]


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


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.onnx")), ids=lambda path: path.stem)
def test_an_8_bit_input_feeds_only_a_cast(path):
    graph = onnx.load(path).graph
    images = {entry.name for entry in graph.input if entry.type.tensor_type.elem_type == onnx.TensorProto.UINT8}
    assert {node.op_type for node in graph.node if images & set(node.input)} <= {"Cast"}


def test_the_shape_of_an_8_bit_input_is_taken_from_its_cast(tmp_path, monkeypatch):
    """As the object network that 0.1.0 exported needs."""
    tensorrt = pytest.importorskip("tensorrt_rtx")
    text = """<ir_version: 8, opset_import: ["" : 18]> old (uint8[1, "h", "w"] image) => (float[1, "h", "w"] out) {
        sides = Shape(image)  wide = Cast<to = 1>(image)  out = Expand(wide, sides) }"""
    onnx.save(onnx.parser.parse_model(text.replace('"h", "w"', "h, w")), tmp_path / "old.onnx")
    readers, shield = [], tensorrt_build._shield_bytes

    def watched(library, network):
        for change in (lambda *_: None, shield):
            change(library, network)
            layers = [layer for layer in map(network.get_layer, range(network.num_layers)) if layer.num_inputs]
            readers.append({layer.type for layer in layers if layer.get_input(0).name == "image"})

    monkeypatch.setattr(tensorrt_build, "_shield_bytes", watched)
    graph = Graph(tmp_path / "old.onnx", "", {"image": (1, 8, 8)}, ("out",))
    assert build_plan(tensorrt, tensorrt.Logger(tensorrt.Logger.ERROR), graph)
    assert readers == [{tensorrt.LayerType.CAST, tensorrt.LayerType.SHAPE}, {tensorrt.LayerType.CAST}]


@pytest.mark.parametrize(("precision", "pixels"), [("bf16", 0.05), ("int8", 0.15)])  # int8 rounds every layer too
def test_the_cpus_fast_precisions_keep_coordinates_exact(precision, pixels):
    # Far to the right, where bf16 coordinates would be several pixels apart.
    images = [noise_pattern(1216, 64, x, 2) for x in (6.3, 26.7, 2)]
    answers = []
    for backend in (CpuBackend("f32"), CpuBackend(precision)):
        networks = HostNetworks(backend.device, backend.load(Models().graphs("fast", (1216, 64))))
        networks.encode(images[2])
        networks.encode(*images[:2])
        answers.append((networks.disparity()[0][:, 500:-20], networks.flow()[:, 250:-10]))
    for exact, fast, truth in zip(*answers, (20.4, (4.3, 0)), strict=True):
        assert np.abs(fast - exact).mean() < pixels
        assert np.abs(np.median(fast, (0, 1)) - truth).max() < 0.4


def test_int8_does_not_shift_the_disparity():
    disparities = []
    for backend in (CpuBackend("f32"), CpuBackend("int8")):
        networks = HostNetworks(backend.device, backend.load(Models().graphs("fast", (768, 256))))
        networks.encode(grey(view(0).left), grey(view(0).right))
        disparities.append(networks.disparity()[0])
    assert abs(np.median(np.subtract(*disparities))) < 0.035  # the change of disparity that the noise model allows


@pytest.mark.skipif(not weight_steps(), reason="this processor has no 8-bit convolutions")
def test_convolutions_really_run_in_int8():
    backend = CpuBackend()
    for engine in backend.load(Models().graphs("fast", (192, 128))).values():
        layers = [node.rt_info for node in engine._compiled.get_runtime_model().get_ops()]
        kinds = [info["primitiveType"].astype(str) for info in layers if info["layerType"].astype(str) == "Convolution"]
        assert np.mean([kind.lower().endswith("i8") for kind in kinds]) > 0.8
    assert "int8" in backend.description


def test_procedural_runs_by_name_unless_a_folder_of_that_name_is_at_hand(tmp_path, monkeypatch):
    result = play(Pipeline(CAMERA, Settings(backend="cpu", models="procedural")), range(5))[-1]
    assert depth_error(result.depth, view(4)) < 0.015
    assert max(velocity_errors(result.objects, view(4))) < 0.6
    assert Models("procedural").digest != Models().digest == Models("default").digest
    monkeypatch.chdir(tmp_path)
    (tmp_path / "procedural").symlink_to(SHIPPED)
    assert Models("procedural").digest == Models().digest


@pytest.mark.parametrize("side", [0, 1])
def test_a_failure_on_either_thread_reaches_the_caller_after_both_have_ended(side):
    done = []
    steps = [[lambda: 1 / 0], [lambda: done.append(True)]]
    with pytest.raises(ZeroDivisionError):
        side_by_side([steps[side], steps[1 - side]])
    assert done == [True]


def test_two_threads_do_each_job_once_and_its_steps_in_order():
    done = [[] for _ in range(50)]
    side_by_side([[partial(own.append, step) for step in range(2000)] for own in done])
    assert done == [list(range(2000))] * 50


def test_damaged_models_are_refused(tmp_path):
    with pytest.raises(InputError, match="flowwalk export"):
        Models(tmp_path)
    for file in SHIPPED.glob("*.*"):
        (tmp_path / file.name).write_bytes(file.read_bytes())
    assert Models(tmp_path).digest == Models().digest
    (tmp_path / "encoder.onnx").write_bytes(b"cut")
    with pytest.raises(InputError, match=r"encoder\.onnx is missing or damaged"):
        Models(tmp_path)
    (tmp_path / "models.json").write_text('{"format": 3}')
    with pytest.raises(InputError, match="newer flowwalk"):
        Models(tmp_path)
