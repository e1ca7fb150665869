"""Muon (Jordan et al., 2024) for the hidden convolutions, AdamW for the rest.

Muon steps along the nearest orthogonal matrix to the momentum. PyTorch's own takes no convolutions.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .precision import has_bfloat16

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
        alike = defaultdict(list)  # matrices of one shape go together, since a GPU's time goes into launches
        for weight in group["params"]:
            if weight.grad is not None:
                alike[weight.shape].append(weight)
                if not self.state[weight]:
                    self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        with torch.no_grad():
            for weights in alike.values():
                gradients = [weight.grad for weight in weights]
                momenta = [self.state[weight]["momentum"] for weight in weights]
                torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
                torch._foreach_lerp_(gradients, momenta, _MOMENTUM)
                stacked = torch.stack(
                    [gradient.movedim(1, 3) for gradient in gradients]
                )  # as the weights lie in memory
                updates = _orthogonalised(stacked.flatten(2)).float()
                # This scale gives the update AdamW's usual size, so that one learning rate serves both.
                size = 0.2 * max(updates.shape[1:]) ** 0.5 * group["lr"]
                torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_sub_(weights, updates.view_as(stacked).movedim(4, 2).unbind(), alpha=size)
                for weight in weights:
                    weight.grad = None
        super().step()
        return loss


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, with Muon's published coefficients."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT.contiguous()
    x = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-9)
    x = x.bfloat16() if has_bfloat16() else x  # a processor without it would take ten times as long
    for _ in range(5):
        gram = torch.bmm(x, x.mT)
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
