"""Compiles every kernel that may run on a GPU, for a Jetson Orin and for a desktop card. That needs no GPU."""

import tempfile
from concurrent.futures import ThreadPoolExecutor

import warp as wp

import flowwalk_ros.offline.predict
import flowwalk_ros.offline.propagate  # noqa: F401  (these import all the kernels)
from flowwalk_ros.engines.cuda import LANES
from flowwalk_ros.kernels import MODULES, start_warp

ORIN, ADA = 87, 89


def cubins(module):
    module.options["block_dim"] = LANES
    with tempfile.TemporaryDirectory() as folder:
        paths = wp.compile_aot_module(module, arch=[ORIN, ADA], module_dir=folder, use_ptx=False)
        return [path.read_bytes() for path in paths]


start_warp()
assert len(MODULES) > 20
with ThreadPoolExecutor(2) as pool:
    for module, built in zip(MODULES.values(), pool.map(cubins, MODULES.values()), strict=True):
        assert len(built) == 2
        for name in (kernel.func.__name__.encode() for kernel in module.kernels.values()):
            assert all(cubin.startswith(b"\x7fELF") and name in cubin for cubin in built), name
