"""What ``algorithm="auto"`` means. The thresholds are crossovers that were measured on an H100.

They depend on the filter, and hardly on the image's size, so that new sizes need few new kernels.
"""

from __future__ import annotations

import math

from kernels_cu.algorithms.im2col import launches as im2col
from kernels_cu.algorithms.implicit_gemm import launches as implicit_gemm
from kernels_cu.algorithms.sliding_window import launches as sliding_window
from kernels_cu.algorithms.tiled_direct import launches as tiled_direct
from kernels_cu.algorithms.toeplitz import launches as toeplitz
from kernels_cu.runtime.devices import Device
from refconv import dtypes
from refconv.call import Call

_MANY_TAPS = 101
"""From here on the sliding window cannot hold the filter in registers, and is about three times slower."""
_NARROW_MAP = 56
"""Up to this width, tensor cores take whole rows and read no halo."""


def automatic(call: Call, device: Device, channels_last: bool) -> tuple[str, str]:
    """The algorithm, and why."""
    op, problem, dtype = call.op, call.problem, call.promoted
    # The tiled kernel takes the last axis eight taps at a time.
    can_tile = problem.taps[-1] >= 5 and not tiled_direct.refusal(op, problem, dtype, device)
    if not problem.is_depthwise:
        if can_tile and _is_too_narrow_for_a_gemm(call, device):
            return "tiled_direct", "so few channels would leave most of a matrix tile empty"
        return "implicit_gemm", "the problem is not depthwise"
    if _is_a_dense_stem(call, device):
        return "implicit_gemm", "each channel has enough filters to fill a tile"
    unfit = sliding_window.refusal(op, problem, dtype, device)
    if not unfit and not sliding_window.fits_registers(op, problem, dtype, channels_last):
        unfit = "the filter's window does not fit a thread's registers"
    if not unfit and problem.in_channels == 1 and problem.group_out_channels >= 8 and _has_many_taps(call):
        unfit = "one channel with a large filter gives it few threads, each with a long sum"
    if can_tile and _is_a_few_long_signals(call):
        return "tiled_direct", "so few signals would leave most rows of a tensor core's tile empty"
    if not toeplitz.refusal(op, problem, dtype, device):
        terms = toeplitz.terms_per_mma(op, problem, dtype, call.precision)
        if unfit and terms >= (0.02 if op == "grad_input" else 0.08):
            return "toeplitz", f"sliding_window does not suit: {unfit}"
        if _repays_tensor_cores(call, channels_last, terms):
            if channels_last and _is_a_short_weight_gradient(call, device):
                return "implicit_gemm", "the sums are too short to repay transposing the operands"
            return "toeplitz", "the problem is depthwise, with enough taps to repay tensor cores"
    if unfit:
        name = "tiled_direct" if can_tile else _last_resort(call, device)
        return name, f"sliding_window does not suit: {unfit}"
    if can_tile and _repays_shared_memory(call):
        return "tiled_direct", "the problem is depthwise, with enough taps to repay a tile in shared memory"
    return "sliding_window", "the problem is depthwise, and its window fits in registers"


def _has_many_taps(call: Call) -> bool:
    return math.prod(call.problem.taps) >= _MANY_TAPS


def _is_a_dense_stem(call: Call, device: Device) -> bool:
    """Such as a network's first layer on grey images. With few taps, only its input gradient gains."""
    problem = call.problem
    has_work = call.op == "grad_input" or 49 <= math.prod(problem.taps) < _MANY_TAPS
    on_tensor_cores = implicit_gemm.uses_tensor_cores(call.promoted, call.precision, device)
    return problem.in_channels == 1 and problem.out_channels >= 32 and has_work and on_tensor_cores


def _is_too_narrow_for_a_gemm(call: Call, device: Device) -> bool:
    problem, taps = call.problem, math.prod(call.problem.taps)
    if implicit_gemm.uses_tensor_cores(call.promoted, call.precision, device):
        return taps >= 49 and max(problem.in_channels, problem.out_channels) <= 4
    results = problem.group_in_channels if call.op == "grad_input" else problem.group_out_channels
    return taps >= 25 and results <= 8


def _is_a_few_long_signals(call: Call) -> bool:
    problem = call.problem
    return problem.rank == 1 and problem.batch <= 8 and call.promoted.itemsize > 2 and _has_many_taps(call)


def _repays_shared_memory(call: Call) -> bool:
    taps, dtype = call.problem.taps, call.promoted
    if call.op == "grad_weight":  # A block takes one plane of dw, which must have work for a warp.
        return (_has_many_taps(call) and math.prod(taps[-2:]) >= 81) or math.prod(taps) >= 1000
    if dtypes.is_complex(dtype):
        return math.prod(taps) >= 49
    return math.prod(taps) >= (_MANY_TAPS if call.op == "grad_input" else 128 if dtype.itemsize == 8 else 300)


def _is_a_short_weight_gradient(call: Call, device: Device) -> bool:
    problem = call.problem
    is_short = call.op == "grad_weight" and problem.batch <= 4 and problem.size[-1] <= 16
    return is_short and not _has_many_taps(call) and _merges_well(call, device)


def _merges_well(call: Call, device: Device) -> bool:
    """Tensor cores are faster than the direct kernel even when they multiply 31 zeros for each weight."""
    is_plain = max(call.problem.stride) == 1 and call.problem.groups % 16 == 0
    return is_plain and implicit_gemm.uses_tensor_cores(call.promoted, call.precision, device)


def _last_resort(call: Call, device: Device) -> str:
    """For a large depthwise filter that no tuned algorithm takes."""
    op, problem, dtype = call.op, call.problem, call.promoted
    if _merges_well(call, device):
        return "implicit_gemm"
    is_reused = problem.group_out_channels >= 8 and op != "grad_input" and not dtypes.is_integer(dtype)
    return "im2col" if is_reused and not im2col.refusal(op, problem, dtype, device) else "direct"


def _repays_tensor_cores(call: Call, channels_last: bool, terms_per_mma: float) -> bool:
    problem, taps = call.problem, math.prod(call.problem.taps)
    if _has_many_taps(call):
        return terms_per_mma >= 0.25
    # With fewer taps, moving the data takes most of the time, and each copy or split of it uses up the gain.
    extras = (call.promoted.itemsize > 2) + channels_last + (problem.padding_mode != "zeros")
    if max(problem.stride) > 1 or (problem.span != problem.taps and terms_per_mma < 1.5):
        return False
    if problem.rank == 1:
        return not extras and taps >= 64
    if call.op == "grad_weight":
        return (extras == 0 and taps >= 25) or (extras == 1 and taps >= 81)
    return not extras and (taps >= 81 or (taps >= 49 and problem.size[-1] <= _NARROW_MAP))
