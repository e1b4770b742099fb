"""The bias, residual and ReLU of a 1x1 layer as separate kernels, to compare with the fused call."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from kernels_cu.api.raw_kernel import RawKernel
from kernels_cu.bench.studies.dense_layers import BOTTLENECK, Bottleneck
from kernels_cu.course.stage import require
from kernels_cu.plan.indexing import INT_LIMIT, ceil_div
from refconv.dtypes import FLOAT16, Array

SOURCE = Path(__file__).with_name("stages") / "bottleneck_unfused.cu"
_VECTOR, _THREADS = 8, 256


@cache
def _kernel(name: str) -> RawKernel:
    return RawKernel(SOURCE.read_text(encoding="utf-8"), name, filename=SOURCE.name)


def epilogue_steps(y: Array, bias: Array, residual: Array) -> dict[str, Callable[[], None]]:
    """The launches that finish a channels-last float16 ``y`` in place, in order."""
    require("y", y, FLOAT16, "NHWK")
    require("bias", bias, FLOAT16, "K", y.shape[-1:])
    require("residual", residual, FLOAT16, "NHWK", y.shape)
    if bias.size % _VECTOR or y.size >= INT_LIMIT:
        raise ValueError(
            f"y has shape {y.shape}; expected filters in multiples of 8, and under 2**31 elements"
        )
    vectors = y.size // _VECTOR
    launch = ceil_div(vectors, _THREADS), _THREADS
    return {
        "bias": partial(_kernel("add"), *launch, (y, bias, vectors, bias.size // _VECTOR)),
        "residual": partial(_kernel("add"), *launch, (y, residual, vectors, vectors)),
        "relu": partial(_kernel("relu"), *launch, (y, vectors)),
    }


LAYER = Bottleneck(BOTTLENECK, SOURCE, epilogue_steps)
"""What the study of this layer needs."""
