"""The table of devices: each architecture's limits, and each GPU's peak rates."""

from __future__ import annotations

from typing import NamedTuple

from kernels_cu.runtime.elements import ELEMENTS
from refconv import dtypes
from refconv.dtypes import DType

SHARED_KIB = {
    "sm_75": 64,
    "sm_80": 163,
    "sm_86": 99,
    "sm_87": 163,
    "sm_89": 99,
    "sm_90": 227,
    "sm_90a": 227,
    "sm_100": 227,
    "sm_100a": 227,
    "sm_103": 227,
    "sm_110": 227,
    "sm_120": 99,
    "sm_120a": 99,
    "sm_121": 99,
}
"""The most shared memory that one block can ask for."""


class Device(NamedTuple):
    """All that planning may know about the hardware."""

    name: str
    arch: str
    """Such as ``"sm_80"``."""
    multiprocessors: int
    memory_bytes: int
    is_emulated: bool = False
    takes_overlapping_lines: bool = True
    """Whether its driver encodes a tensor map whose lines overlap."""

    @property
    def has_wgmma(self) -> bool:
        """And the tensor memory accelerator. The emulator has twins of neither."""
        return self.capability == 90 and not self.is_emulated

    @property
    def capability(self) -> int:
        """Such as 80."""
        return int(self.arch.removeprefix("sm_").rstrip("a"))

    @property
    def shared_bytes(self) -> int:
        """The most for one block. A GPU that is newer than the table gets what all since sm_80 have."""
        return 1024 * SHARED_KIB.get(self.arch, SHARED_KIB["sm_86"])

    def has_tensor_cores(self, dtype: DType) -> bool:
        first = ELEMENTS[dtype].tensor_cores_from
        return first is not None and self.capability >= first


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
