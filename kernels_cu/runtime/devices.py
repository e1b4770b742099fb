"""The table of devices: what each architecture does in a cycle, and the peak rates of well-known GPUs."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from kernels_cu.runtime.elements import ELEMENTS
from refconv import dtypes
from refconv.dtypes import DType


class Architecture(NamedTuple):
    """One multiprocessor, by NVIDIA's programming guide and datasheets."""

    shared_kib: int
    """The most that one block can ask for."""
    float32_lanes: int
    float64_lanes: int
    tensor_flops: int
    """In one cycle, on float16 with float32 sums. GeForce cards have half of this."""


ARCHITECTURES = {
    "sm_75": Architecture(64, 64, 2, 1024),
    "sm_80": Architecture(163, 64, 32, 2048),
    "sm_87": Architecture(163, 128, 2, 2048),
    **dict.fromkeys(("sm_86", "sm_89", "sm_120", "sm_120a", "sm_121"), Architecture(99, 128, 2, 1024)),
    **dict.fromkeys(("sm_90", "sm_90a"), Architecture(227, 128, 64, 4096)),
    **dict.fromkeys(("sm_100", "sm_100a"), Architecture(227, 128, 64, 8192)),
    **dict.fromkeys(("sm_103", "sm_110"), Architecture(227, 128, 2, 8192)),
}
_MMA_SYNC_FLOPS = 2730
"""The most that ``mma.sync`` reaches in one cycle, as measured on an H100. More takes newer instructions."""


class Device(NamedTuple):
    """All that planning may know about the hardware."""

    name: str
    arch: str
    """Such as ``"sm_80"``."""
    multiprocessors: int
    memory_bytes: int
    is_emulated: bool = False
    clock: float = 1.5e9
    """In Hz. With the next field, it gives the rates of a GPU that is not in the table."""
    memory_rate: float | None = None
    """In bytes per second."""
    takes_overlapping_lines: bool = True
    """Whether its driver encodes a tensor map whose lines overlap."""
    has_cublas: bool = True

    @property
    def has_wgmma(self) -> bool:
        """And the tensor memory accelerator. The emulator has twins of neither."""
        return self.capability == 90 and not self.is_emulated

    @property
    def capability(self) -> int:
        """Such as 80."""
        return int(self.arch.removeprefix("sm_").rstrip("a"))

    @property
    def architecture(self) -> Architecture:
        """A GPU that is newer than the table gets what all since sm_80 have."""
        return ARCHITECTURES.get(self.arch, ARCHITECTURES["sm_86"])

    @property
    def shared_bytes(self) -> int:
        """The most for one block."""
        return 1024 * self.architecture.shared_kib

    @property
    def peaks(self) -> Peaks:
        return PEAKS.get(self.name) or _derived(self)

    def resident_blocks(self, shared_bytes: int) -> int:
        """How many blocks fit in a multiprocessor's shared memory. Since sm_80, each takes 1 KiB more."""
        reserved = 1024 * (self.capability >= 80)
        return (self.shared_bytes + reserved) // max(shared_bytes + reserved, 1)

    def fma_slots(self, dtype: DType) -> float:
        """One multiply-add of sums of ``dtype``, in a warp scheduler's cycles. It is 1 at best."""
        lanes = self.architecture.float64_lanes if dtype.char in "dD" else self.architecture.float32_lanes
        return 128 / lanes * (4 if dtype.kind in "ci" else 1)

    @property
    def mma_cycles(self) -> float:
        """For one ``mma.sync`` of 16 x 8 x 16, which is 4,096 FLOPs, on one multiprocessor."""
        return 4096 / min(self.peaks.float16 / self.peaks.clock / self.peaks.multiprocessors, _MMA_SYNC_FLOPS)

    def has_tensor_cores(self, dtype: DType) -> bool:
        first = ELEMENTS[dtype].tensor_cores_from
        return first is not None and self.capability >= first


class Peaks(NamedTuple):
    """One GPU's rates, in cycles, bytes or floating-point operations per second."""

    multiprocessors: int
    clock: float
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
    H100: Peaks(
        132,
        1.755e9,
        3.0e12,
        989e12,
        989e12,
        495e12,
        67e12,
        33.5e12,
        "measured copy rate, datasheet arithmetic",
    ),
    "Tesla T4": Peaks(40, 1.59e9, 320e9, 65e12, None, None, 8.1e12, 0.25e12),
    "NVIDIA A100-SXM4-40GB": Peaks(108, 1.41e9, 1.555e12, 312e12, 312e12, 156e12, 19.5e12, 9.7e12),
    "NVIDIA A100-SXM4-80GB": Peaks(108, 1.41e9, 2.039e12, 312e12, 312e12, 156e12, 19.5e12, 9.7e12),
    "NVIDIA A10": Peaks(72, 1.695e9, 600e9, 125e12, 125e12, 62.5e12, 31.2e12, 0.49e12),
    "NVIDIA L4": Peaks(58, 2.04e9, 300e9, 121e12, 121e12, 60e12, 30.3e12, 0.47e12),
    "NVIDIA GeForce RTX 3090": Peaks(82, 1.695e9, 936e9, 71e12, 71e12, 35.6e12, 35.6e12, 0.56e12),
    "NVIDIA GeForce RTX 4090": Peaks(128, 2.52e9, 1.008e12, 165e12, 165e12, 82.6e12, 82.6e12, 1.29e12),
    "NVIDIA GeForce RTX 5090": Peaks(170, 2.407e9, 1.792e12, 209.5e12, 209.5e12, 104.8e12, 104.8e12, 1.64e12),
    "NVIDIA B200": Peaks(148, 1.965e9, 7.7e12, 2250e12, 2250e12, 1100e12, 75e12, 37e12),
}
"""By the name that the driver gives the GPU."""


@lru_cache
def _derived(device: Device) -> Peaks:
    """With no memory rate, as on the emulator, each multiprocessor gets the share that is usual."""
    architecture, cycles = device.architecture, device.multiprocessors * device.clock
    tensor = architecture.tensor_flops * cycles / (2 if "GeForce" in device.name else 1)
    is_newer = device.capability >= 80
    return Peaks(
        device.multiprocessors,
        device.clock,
        memory=device.memory_rate or 10 * cycles,
        float16=tensor,
        bfloat16=tensor if is_newer else None,
        tf32=tensor / 2 if is_newer else None,
        float32=2 * architecture.float32_lanes * cycles,
        float64=2 * architecture.float64_lanes * cycles,
        source="derived from its attributes",
    )


def peaks_for(device: Device) -> tuple[Peaks, str]:
    """The rates for a floor, and in words whose they are."""
    if device.is_emulated:
        return PEAKS[H100], f"{H100}, as a stand-in: those of {device.name!r} are not known"
    return device.peaks, f"{device.name} ({device.peaks.source})"
