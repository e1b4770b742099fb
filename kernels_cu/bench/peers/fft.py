"""The peer route ``"fft"``: a depthwise pass as a product of spectra, in ``torch.fft``.

Each pass is a window of one plain convolution: of x with the flipped w, of dy with w, or of x with the
flipped dy. A transform wraps around, but the wrapped terms miss that window once its length reaches the
size of x plus the padding of one side. So the transforms are shorter than a full convolution's.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from refconv.arguments import Shape
from refconv.passes import PASSES
from refconv.problem import ConvProblem

_RADICES = ((2, 3, 5, 7), (2, 3))
"""cuFFT has kernels for these factors. With only the small ones, a longer transform can be the faster."""
_tuned: dict[ConvProblem, Shape] = {}


def applies(problem: ConvProblem) -> bool:
    return (
        problem.groups == problem.in_channels == problem.out_channels
        and problem.padding_mode == "zeros"
        and {*problem.stride, *problem.dilation} == {1}
        and all(0 <= amount < taps for pair, taps in zip(problem.padding, problem.taps) for amount in pair)
    )


def _fast_length(least: int, radices: Sequence[int]) -> int:
    """The next even length with no other factors. A real transform of even length is half a complex one."""

    def is_fast(length: int) -> bool:
        for radix in radices:
            while length % radix == 0:
                length //= radix
        return length == 1

    return next(filter(is_fast, itertools.count(least + least % 2, 2)))


def candidates(problem: ConvProblem) -> list[Shape]:
    """The transform's sizes that are worth trying, the smallest first."""
    least = [size + max(pair) for size, pair in zip(problem.size, problem.padding)]
    return list(dict.fromkeys(tuple(_fast_length(n, radices) for n in least) for radices in _RADICES))


def function(
    torch: Any, op: str, problem: ConvProblem, tensors: Mapping[str, Any], autotune: bool
) -> Callable[[], Any]:
    """The call to time. With ``autotune``, a problem's first pass on a GPU picks the faster lengths."""
    first, second = (tensors[name] for name in PASSES[op].operands)
    prepare = partial(
        _grad_weight if op == "grad_weight" else partial(_filter, op), torch, problem, first, second
    )
    choices = candidates(problem)
    if not autotune or not first.is_cuda or len(choices) == 1:
        return prepare(choices[0])
    if problem not in _tuned:
        _tuned[problem] = min(choices, key=lambda lengths: _seconds(torch, prepare(lengths)))
    return prepare(_tuned[problem])


def _seconds(torch: Any, call: Callable[[], Any]) -> float:
    """The least of three calls, as the first one also plans and allocates."""
    times = []
    for _ in range(3):
        began = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    torch.cuda.empty_cache()
    return min(times)


def _spectrum(torch: Any, signal: Any, lengths: Shape, norm: str = "backward") -> Any:
    """One copy both pads the signal and widens it to float32, and only the margins are zeroed."""
    padded = signal.new_empty((*signal.shape[:2], *lengths), dtype=torch.float32)
    inside = [slice(min(size, length)) for size, length in zip(signal.shape[2:], lengths)]
    padded[:, :, *inside] = signal[:, :, *inside]
    for axis, part in enumerate(inside):
        padded[:, :, *inside[:axis], part.stop :].zero_()
    return torch.fft.rfftn(padded, dim=tuple(range(2, signal.ndim)), norm=norm)


def _filter(
    op: str, torch: Any, problem: ConvProblem, data: Any, w: Any, lengths: Shape
) -> Callable[[], Any]:
    """The forward pass, or the input gradient."""
    forward, axes = op == "forward", tuple(range(2, data.ndim))
    starts = [taps - 1 - low if forward else low for taps, (low, _) in zip(problem.taps, problem.padding)]
    sizes = problem.out_size if forward else problem.size
    window = [slice(start, start + size) for start, size in zip(starts, sizes)]

    def run() -> Any:
        # The small filter carries the scale, which saves the inverse transform a pass over the result.
        response = _spectrum(torch, w.flip(axes) if forward else w, lengths, norm="forward").transpose(0, 1)
        whole = torch.fft.irfftn(
            _spectrum(torch, data, lengths).mul_(response), lengths, axes, norm="forward"
        )
        return whole[:, :, *window].to(data.dtype).contiguous()

    return run


def _grad_weight(torch: Any, problem: ConvProblem, dy: Any, x: Any, lengths: Shape) -> Callable[[], Any]:
    axes = tuple(range(2, x.ndim))
    places = [
        (torch.arange(taps, device=x.device) + out - 1 - low) % length
        for taps, out, (low, _), length in zip(problem.taps, problem.out_size, problem.padding, lengths)
    ]

    def run() -> Any:
        # Flipping dy moves fewer bytes than conjugating its spectrum would.
        product = _spectrum(torch, x, lengths).mul_(_spectrum(torch, dy.flip(axes), lengths))
        dw = torch.fft.irfftn(product.sum(0).unsqueeze(1), lengths, axes)
        for axis, place in zip(axes, places):
            dw = dw.index_select(axis, place)
        return dw.to(x.dtype)

    return run
