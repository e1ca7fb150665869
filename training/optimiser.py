"""Muon (Jordan et al., 2024) for the hidden convolutions, AdamW for the rest.

Muon steps along the nearest orthogonal matrix to the momentum. PyTorch's own takes no convolutions.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.93


class Muon(torch.optim.AdamW):
    def __init__(self, module: nn.Module, learning_rate: float):
        parameters = list(module.parameters())
        hidden = [weight for weight in parameters if weight.ndim == 4 and len(weight) > 8]
        rest = [weight for weight in parameters if weight.ndim != 4 or len(weight) <= 8]
        groups = [{"params": hidden, "weight_decay": 0.03}, {"params": rest, "weight_decay": 0.0}]
        super().__init__(groups, learning_rate, (0.9, 0.98), foreach=True)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        group = self.param_groups[0]
        with torch.no_grad():
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
                ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
                update = _orthogonalised(ahead.flatten(1))
                # This scale gives the update AdamW's usual size, so that one learning rate serves both.
                size = 0.2 * max(update.shape) ** 0.5 * group["lr"]
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update.view_as(weight), alpha=size)
                weight.grad = None
        super().step()
        return loss


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps, with Muon's published coefficients."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T.contiguous()
    x = (matrix / (matrix.norm() + 1e-9)).bfloat16()
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
