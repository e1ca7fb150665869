"""Which precision this machine trains in."""

from functools import cache

import torch


@cache
def has_bfloat16() -> bool:
    return torch.cuda.is_bf16_supported() if torch.cuda.is_available() else torch.cpu._is_avx512_bf16_supported()
