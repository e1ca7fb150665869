"""A step's losses and gradients as a CUDA graph.

The networks are so small that a GPU would otherwise spend most of its time waiting for Python to launch their kernels.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .tasks.task import Batch

Losses = dict[str, Tensor]


class Replay:
    """For batches shaped like `batch`. `compute` gives the losses with their `total`, and never reads the device."""

    def __init__(self, compute: Callable[[Batch], Losses], batch: Batch, weights: Sequence[Tensor]):
        self._compute, self._weights = compute, weights
        self._batch = {name: values.clone() for name, values in batch.items()}
        self._graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self._run()  # cuDNN chooses its algorithms at the first run, which a capture may not contain
        # The loader's thread pins memory meanwhile, which the default mode would take for a fault.
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._losses, self._gradients = self._run()

    def __call__(self, batch: Batch) -> tuple[Losses, Sequence[Tensor | None]]:
        """The next call overwrites these."""
        for name, values in self._batch.items():
            values.copy_(batch[name])
        self._graph.replay()
        return self._losses, self._gradients

    def _run(self) -> tuple[Losses, Sequence[Tensor | None]]:
        # Autocast's cache would keep the weights as they were at the capture.
        with torch.autocast("cuda", torch.bfloat16, torch.is_autocast_enabled("cuda"), cache_enabled=False):
            losses = self._compute(self._batch)
        with torch.autocast("cuda", enabled=False):
            gradients = torch.autograd.grad(losses["total"], self._weights, allow_unused=True)
        return {name: loss.detach() for name, loss in losses.items()}, gradients
