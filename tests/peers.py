"""The truth according to NumPy, SciPy and PyTorch. Nothing here calls the packages under test."""

import itertools

import numpy as np
import pytest
from scipy import signal

NUMPY_MODES = {
    "zeros": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
    "symmetric": "symmetric",
}


def import_torch():
    return pytest.importorskip("torch", reason="PyTorch is an optional peer")


def assert_same(actual, expected):
    """The same shape, dtype and values, up to float64's rounding."""
    np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-11, strict=True)


def assert_identical(actual, expected):
    """The same shape, dtype and values. A NaN equals a NaN."""
    np.testing.assert_equal((actual.shape, str(actual.dtype)), (expected.shape, str(expected.dtype)))
    wide = {"c": np.complex128, "f": np.float64, "V": np.float64}.get(actual.dtype.kind, actual.dtype)
    np.testing.assert_array_equal(actual.astype(wide), expected.astype(wide))


def numpy_pad(x, amounts, mode):
    """Pad the last axes with ``numpy.pad``, and then crop by the negative amounts."""
    amounts = [(0, 0)] * (x.ndim - len(amounts)) + list(amounts)
    padded = np.pad(x, np.maximum(amounts, 0), NUMPY_MODES[mode])
    return padded[
        tuple(slice(max(-low, 0), n + min(high, 0)) for n, (low, high) in zip(padded.shape, amounts))
    ]


def _sources(shape, amounts, mode):
    """For each padded position, 1 + the flat index of the element that it reads, or 0."""
    return numpy_pad(np.arange(1, np.prod(shape) + 1).reshape(shape), amounts, mode)


def numpy_fold(padded, shape, amounts, mode):
    """The adjoint of ``numpy_pad``."""
    sums = np.zeros(np.prod(shape) + 1, padded.dtype)
    np.add.at(sums, _sources(shape, amounts, mode), padded)
    return sums[1:].reshape(shape)


def _every(steps):
    return tuple(slice(None, None, step) for step in steps)


def _spread(array, steps, shape):
    """``array`` with zeros between its elements, and after them up to ``shape``."""
    spread = np.zeros(shape, array.dtype)
    spread[_every(steps)] = array
    return spread


def scipy_pass(op, case, first, second, *_):
    """A pass as sums of single-channel correlations, in float64, complex128 or int64."""
    kinds = first.dtype.kind + second.dtype.kind
    wide = np.complex128 if "c" in kinds else np.int64 if set(kinds) <= set("biu") else np.float64
    first = case.as_normal(first.astype(wide))
    second = case.as_normal(second.astype(wide), is_weight=op != "grad_weight")
    padding = case.amounts, case.padding_mode
    padded_size = tuple(size + sum(pair) for size, pair in zip(case.x_shape[2:], case.amounts))
    unstrided = tuple(size - span + 1 for size, span in zip(padded_size, case.spans))
    filters, ins = case.w_shape[:2]
    terms = [
        (n, k, c, k // (filters // case.groups) * ins + c)
        for n, k, c in itertools.product(range(case.x_shape[0]), range(filters), range(ins))
    ]

    def correlate(a, b, mode):  # SciPy's conjugates b.
        return signal.correlate(a, b.conj(), mode, "direct")

    def convolve(a, b, mode):
        return signal.convolve(a, b, mode, "direct")

    if op == "forward":
        x, y = numpy_pad(first, *padding), np.zeros(case.y_shape, wide)
        for n, k, c, channel in terms:
            taps = _spread(second[k, c], case.dilations, case.spans)
            y[n, k] += (convolve if case.flip else correlate)(x[n, channel], taps, "valid")[
                _every(case.strides)
            ]
        return case.as_given(y)
    if op == "grad_input":
        dx = np.zeros(case.x_shape[:2] + padded_size, wide)
        for n, k, c, channel in terms:
            taps = _spread(second[k, c].conj(), case.dilations, case.spans)
            dy = _spread(first[n, k], case.strides, unstrided)
            dx[n, channel] += convolve(dy, np.flip(taps) if case.flip else taps, "full")
        return case.as_given(numpy_fold(dx, case.x_shape, *padding))
    x, dw = numpy_pad(second.conj(), *padding), np.zeros(case.w_shape, wide)
    for n, k, c, channel in terms:
        dy = _spread(first[n, k], case.strides, unstrided)
        taps = correlate(x[n, channel], dy, "valid")[_every(case.dilations)]
        dw[k, c] += np.flip(taps) if case.flip else taps
    return case.as_given(dw, is_weight=True)


def torch_vjp(function, operands, dy):
    """``function`` of the operands as tensors, and autograd's gradient for each."""
    torch = import_torch()
    leaves = [torch.tensor(np.ascontiguousarray(operand), requires_grad=True) for operand in operands]
    y = function(*leaves)
    gradients = torch.autograd.grad(y, leaves, torch.tensor(np.ascontiguousarray(dy)))
    return y.detach().numpy(), [gradient.resolve_conj().numpy() for gradient in gradients]


def torch_conv(case, x, w, bias=None):
    """The case on batched, channels-first tensors. Padding is a gather, so autograd derives the fold."""
    torch = import_torch()
    sources = torch.tensor(_sources(case.x_shape, case.amounts, case.padding_mode))
    padded = torch.cat([x.new_zeros(1), x.flatten()])[sources]
    w = w.flip(tuple(range(2, w.ndim))) if case.flip else w
    conv = getattr(torch.nn.functional, f"conv{case.rank}d")
    return conv(padded, w, bias, case.strides, 0, case.dilations, case.groups)
