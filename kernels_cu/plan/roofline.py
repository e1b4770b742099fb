"""The least time that a pass can take: that of moving its bytes or of doing its arithmetic, if longer."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from refconv import dtypes
from refconv.dtypes import DType
from refconv.problem import ConvProblem

Bound = Literal["memory", "arithmetic"]


class Peaks(NamedTuple):
    """One GPU's rates, in bytes or floating-point operations per second."""

    memory: float
    float16: float
    """This and the next two are the tensor cores', without sparsity, and None where they lack the type."""
    bfloat16: float | None
    tf32: float | None
    float32: float
    """This and the next are those of plain fused multiply-adds."""
    float64: float
    source: str = "datasheet figures"

    def arithmetic(self, dtype: DType, precision: str) -> float:
        """The rate for operands of ``dtype``. Integers have no published peak, and get float32's."""
        if dtype == dtypes.FLOAT16:
            return self.float16
        if dtype == dtypes.BFLOAT16:
            return self.bfloat16 or self.float32
        if dtype == dtypes.FLOAT32 and precision == "tf32":
            return self.tf32 or self.float32
        return self.float64 if dtype.name in ("float64", "complex128") else self.float32


H100 = "NVIDIA H100 80GB HBM3"
PEAKS = {
    H100: Peaks(3.0e12, 989e12, 989e12, 495e12, 67e12, 33.5e12, "measured copy rate, datasheet arithmetic"),
    "NVIDIA A100-SXM4-40GB": Peaks(1.555e12, 312e12, 312e12, 156e12, 19.5e12, 9.7e12),
    "NVIDIA A100-SXM4-80GB": Peaks(2.039e12, 312e12, 312e12, 156e12, 19.5e12, 9.7e12),
    "NVIDIA L4": Peaks(300e9, 121e12, 121e12, 60e12, 30.3e12, 0.47e12),
    "Tesla T4": Peaks(320e9, 65e12, None, None, 8.1e12, 0.25e12),
}
"""By the name that the driver gives the GPU."""


def peaks_for(gpu: str) -> tuple[Peaks, str]:
    """The rates to use for the GPU of this name, and in words whose they are."""
    if gpu in PEAKS:
        return PEAKS[gpu], f"{gpu} ({PEAKS[gpu].source})"
    return PEAKS[H100], f"{H100}, as a stand-in: those of {gpu!r} are not known"


def flops(problem: ConvProblem, dtype: DType) -> int:
    """Any pass's: a multiplication and an addition for each term, padding included; eight if complex."""
    terms = math.prod(problem.y_shape) * math.prod(problem.w_shape[1:])
    return terms * (8 if dtype.kind == "c" else 2)


def floor(traffic: int, operations: int, byte_rate: float, operation_rate: float) -> tuple[float, Bound]:
    """The microseconds, and what sets them."""
    moving, computing = 1e6 * traffic / byte_rate, 1e6 * operations / operation_rate
    return (moving, "memory") if moving >= computing else (computing, "arithmetic")
