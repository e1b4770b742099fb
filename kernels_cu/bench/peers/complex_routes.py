"""PyTorch's routes for complex problems with one group, no padding and no stride, as in MRI reconstruction.

PyTorch makes a complex convolution out of three real ones, and its gradients by autograd. A product of
spectra needs no padding here: each pass fits a transform of x's size without wrapping around.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from kernels_cu.bench.peers import fft
from kernels_cu.bench.workloads import Case


def function(torch: Any, route: str, case: Case, tensors: Mapping[str, Any]) -> Callable[[], Any]:
    """The call to time, on tensors with channels-first shapes."""
    problem = case.problem
    is_plain = {problem.groups, *problem.stride, *problem.dilation} == {1}
    if not is_plain or any(map(any, problem.padding)) or case.epilogue:
        raise RuntimeError("the complex routes take no groups, stride, dilation, padding or epilogue")
    return (_by_spectra if route == "fft" else _by_real_convolutions)(torch, case, tensors)


def _reversal(case: Case, wanted: bool) -> Callable[[Any], Any]:
    axes = tuple(range(2, len(case.w_shape)))
    return (lambda w: w.flip(axes)) if wanted else (lambda w: w)


def _by_real_convolutions(torch: Any, case: Case, tensors: Mapping[str, Any]) -> Callable[[], Any]:
    convolve = getattr(torch.nn.functional, f"conv{case.problem.rank}d")
    reverse, known = _reversal(case, case.flip), next(iter(tensors.values()))
    # The operand whose gradient is wanted gives only its shape.
    x = tensors["x"] if "x" in tensors else known.new_zeros(case.x_shape, requires_grad=True)
    w = reverse(tensors["w"]) if "w" in tensors else known.new_zeros(case.w_shape, requires_grad=True)
    if case.op == "forward":
        return partial(convolve, x, w)
    wanted = x if case.op == "grad_input" else w
    backward = partial(torch.autograd.grad, convolve(x, w), wanted, tensors["dy"], retain_graph=True)
    return (lambda: backward()[0]) if wanted is x else (lambda: reverse(backward()[0]))


def _by_spectra(torch: Any, case: Case, tensors: Mapping[str, Any]) -> Callable[[], Any]:
    """Forward is a true convolution. The gradients are correlations, and so conjugate one spectrum."""
    problem, reverse = case.problem, _reversal(case, not case.flip)
    lengths, axes = fft.candidates(problem)[0], tuple(range(-problem.rank, 0))
    spectrum = partial(torch.fft.fftn, s=lengths, dim=axes)
    valid = [slice(taps - 1, size) for taps, size in zip(problem.taps, problem.size)]
    margins = [
        amount for part, n in zip(valid[::-1], lengths[::-1]) for amount in (part.start, n - part.stop)
    ]
    x, dy = tensors.get("x"), tensors.get("dy")
    w = reverse(tensors["w"]) if "w" in tensors else None

    def inverse(product: Any, summed: int, window: Any) -> Any:
        """``product`` is (N, K, C, *lengths)."""
        total = product.squeeze(summed) if product.shape[summed] == 1 else product.sum(summed)
        return torch.fft.ifftn(total, dim=axes)[:, :, *window].contiguous()

    def of_dy() -> Any:
        return spectrum(torch.nn.functional.pad(dy, margins)).unsqueeze(2)

    if case.op == "forward":
        return lambda: inverse(spectrum(x).unsqueeze(1) * spectrum(w), 2, valid)
    if case.op == "grad_input":
        return lambda: inverse(of_dy() * spectrum(w).conj(), 1, map(slice, problem.size))
    return lambda: reverse(inverse(of_dy() * spectrum(x).unsqueeze(1).conj(), 0, map(slice, problem.taps)))
