"""Convolutions with planted faults, and correct ones that round in different ways.

They are made from an im2col of their own, on 2D problems.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16
from numpy.lib.stride_tricks import sliding_window_view


def windows(x, taps, stride, padding, dilation, mode="constant"):
    """(n, c, out row, out column, tap row, tap column)."""
    padded = np.pad(x, [(0, 0), (0, 0), *padding], mode)
    view = sliding_window_view(padded, [(t - 1) * d + 1 for t, d in zip(taps, dilation)], axis=(2, 3))
    return view[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def matmul(rows, columns):
    return rows.astype(np.float32) @ columns.astype(np.float32)


def forward(x, w, stride, padding, dilation, groups, mode="constant", product=matmul):
    view = windows(x, w.shape[2:], stride, padding, dilation, mode)
    n, _, height, width = view.shape[:4]
    columns = view.transpose(0, 1, 4, 5, 2, 3).reshape(n, groups, -1, height * width)
    return (
        product(w.reshape(groups, len(w) // groups, -1), columns)
        .reshape(n, -1, height, width)
        .astype(x.dtype)
    )


def grad_weight(dy, x, w_shape, stride, padding, dilation, groups, product=matmul):
    view = windows(x, w_shape[2:], stride, padding, dilation)[:, :, : dy.shape[2], : dy.shape[3]]
    columns = view.transpose(1, 4, 5, 0, 2, 3).reshape(groups, -1, dy[:, 0].size)
    rows = dy.swapaxes(0, 1).reshape(groups, w_shape[0] // groups, -1)
    return product(rows, columns.mT).reshape(w_shape).astype(x.dtype)


def grad_input(dy, w, x_shape, stride, padding, dilation, groups, accumulates=True):
    n, k, height, width = dy.shape
    rows = w.reshape(groups, k // groups, -1).mT
    columns = matmul(rows, dy.reshape(n, groups, k // groups, -1)).reshape(n, -1, *w.shape[2:], height, width)
    (top, bottom), (left, right) = padding
    dx = np.zeros((*x_shape[:2], x_shape[2] + top + bottom, x_shape[3] + left + right), np.float32)
    for i, j in np.ndindex(w.shape[2:]):
        target = dx[:, :, i * dilation[0] :: stride[0], j * dilation[1] :: stride[1]][:, :, :height, :width]
        target[...] = columns[:, :, i, j] + (target if accumulates else 0)
    return dx[:, :, top : top + x_shape[2], left : left + x_shape[3]].astype(dy.dtype)


def running_sum(dtype, chunk=1):
    """A product that adds ``chunk`` terms at a time to an accumulator of ``dtype``."""

    def product(rows, columns):
        if chunk == 1 and rows.shape[-1] > 4096:
            terms = rows.astype(np.float32)[..., None] * columns.astype(np.float32)[..., None, :, :]
            return np.cumsum(terms.astype(dtype), axis=-2, dtype=dtype)[..., -1, :]
        total = dtype(0)
        for start in range(0, rows.shape[-1], chunk):
            part = slice(start, start + chunk)
            total = (
                total.astype(float) + rows[..., part].astype(float) @ columns[..., part, :].astype(float)
            ).astype(dtype)
        return total

    return product


def tf32(values, half_step=0x1000):
    return ((values.view(np.uint32) + np.uint32(half_step)) & np.uint32(0xFFFFE000)).view(np.float32)


def cut(keep):
    """A product that uses only the first ``keep(terms)`` terms."""
    return lambda rows, columns: matmul(
        rows[..., : keep(rows.shape[-1])], columns[..., : keep(rows.shape[-1]), :]
    )


def on_operands(base, first=None, second=None):
    """``base`` on changed operands."""
    return lambda a, b, *shape, **g: base(first(a) if first else a, second(b) if second else b, *shape, **g)


def on_result(base, change):
    def faulty(*arguments, **geometry):
        result = base(*arguments, **geometry)
        change(result)
        return result

    return faulty


def with_geometry(base, **changes):
    return lambda *arguments, **g: base(
        *arguments, **{**g, **{name: f(g[name]) for name, f in changes.items()}}
    )


def ignores_dilation(x, w, dilation, **g):
    right = forward(x, w, dilation=dilation, **g)
    return forward(x, w, dilation=(1, 1), **g)[..., : right.shape[2], : right.shape[3]]


def filters_dealt_to_groups(x, w, groups, **g):
    parts = np.split(x, groups, axis=1)
    return np.concatenate([forward(parts[k % groups], w[k : k + 1], groups=1, **g) for k in range(len(w))], 1)


def first_group_only(x, w, groups, **g):
    return forward(np.tile(x[:, : w.shape[1]], (1, groups, 1, 1)), w, groups=groups, **g)


def ceiling_size(x, w, stride, padding, **g):
    return forward(x, w, stride, [(low, high + s - 1) for (low, high), s in zip(padding, stride)], **g)


def rows_wrap_around(x, w, padding, **g):
    """The left border is not tested, so it reads the end of the row above."""
    (top, bottom), (left, _) = padding
    padded = np.pad(x, [(0, 0), (0, 0), *padding])
    if 0 < left <= x.shape[3]:
        padded[:, :, top + 1 : padded.shape[2] - bottom, :left] = x[:, :, :-1, -left:]
    return forward(padded, w, padding=[(0, 0), (0, 0)], **g)


def seam_between_tiles(y):
    y[..., 64::64] = y[..., 63:-1:64]


def guesses_the_layout(x, w, **g):
    return forward(np.moveaxis(x, -1, 1) if x.shape[1] == x.shape[2] == x.shape[3] else x, w, **g)


def truncates_the_result(x, w, **g):
    wide = forward(x.astype(np.float32), w.astype(np.float32), **g)
    return (wide.view(np.uint32) >> 16).astype(np.uint16).view(bfloat16)


def remainder_left_as_nan(dy, w, x_shape, stride, padding, dilation, groups):
    dx = grad_input(dy, w, x_shape, stride, padding, dilation, groups)
    dx[..., max((dy.shape[3] - 1) * stride[1] + (w.shape[3] - 1) * dilation[1] + 1 - padding[1][0], 0) :] = (
        np.nan
    )
    return dx


def zero_tail(axis, block):
    def change(result):
        size = result.shape[axis]
        if size > block:
            np.moveaxis(result, axis, 0)[size - size % block :] = 0

    return change


class Planted(NamedTuple):
    fn: Callable
    cause: str | None
    """What the diagnosis must say; None for a mistake that it does not know, and must not name."""
    op: str = "forward"
    dtype: str = "float32"


def _flip(w):
    return w[..., ::-1, ::-1]


def _exchange(padding):
    return [pair[::-1] for pair in padding]


def _all_but_one_of_100000(terms):
    return terms - (terms >= 100_000)


FAULTS = {
    "flipped filter": Planted(on_operands(forward, second=_flip), "flipped filter"),
    "flipped columns": Planted(on_operands(forward, second=lambda w: w[..., ::-1]), "flipped filter"),
    "dx with a flipped filter": Planted(
        on_operands(grad_input, second=_flip), "flipped filter", "grad_input"
    ),
    "dw reversed": Planted(lambda *a, **g: _flip(grad_weight(*a, **g)), "flipped filter", "grad_weight"),
    "transposed filter": Planted(
        on_operands(forward, second=lambda w: w.mT.reshape(w.shape)), "swapped axes"
    ),
    "strides exchanged": Planted(with_geometry(forward, stride=lambda s: s[::-1]), "swapped axes"),
    "paddings' axes exchanged": Planted(with_geometry(forward, padding=lambda p: p[::-1]), "swapped axes"),
    "low and high exchanged": Planted(with_geometry(forward, padding=_exchange), "padding on the wrong side"),
    "dx, low and high exchanged": Planted(
        with_geometry(grad_input, padding=_exchange), "padding on the wrong side", "grad_input"
    ),
    "padding all high": Planted(
        with_geometry(forward, padding=lambda p: [(0, sum(pair)) for pair in p]), "padding on the wrong side"
    ),
    "clamped borders": Planted(partial(forward, mode="edge"), "wrong padding mode"),
    "wrapped borders": Planted(partial(forward, mode="wrap"), "wrong padding mode"),
    "dilation ignored": Planted(ignores_dilation, "ignored dilation"),
    "dx, dilation ignored": Planted(
        with_geometry(grad_input, dilation=lambda d: (1, 1)), "ignored dilation", "grad_input"
    ),
    "filters dealt to groups": Planted(filters_dealt_to_groups, "wrong group mapping"),
    "first group's input only": Planted(first_group_only, "wrong group mapping"),
    "reduction's tail of 32": Planted(
        partial(forward, product=cut(lambda n: n if n < 32 else n - n % 32)), "dropped tail"
    ),
    "last tile of columns": Planted(on_result(forward, zero_tail(3, 64)), "dropped tail"),
    "last tile of images": Planted(on_result(forward, zero_tail(0, 128)), "dropped tail"),
    "one term of 100,000": Planted(partial(forward, product=cut(_all_but_one_of_100000)), "dropped tail"),
    "dw, one term of 100,000": Planted(
        partial(grad_weight, product=cut(_all_but_one_of_100000)), "dropped tail", "grad_weight", "float16"
    ),
    "float16 sums": Planted(
        partial(forward, product=running_sum(np.float16)), "16-bit accumulation", dtype="float16"
    ),
    "float16 sums of 16 terms": Planted(
        partial(forward, product=running_sum(np.float16, 16)), "16-bit accumulation", dtype="float16"
    ),
    "dw, bfloat16 sums": Planted(
        partial(grad_weight, product=running_sum(bfloat16)), "16-bit accumulation", "grad_weight", "bfloat16"
    ),
    "TF32": Planted(on_operands(forward, tf32, tf32), "silent TF32"),
    "dw, truncating TF32": Planted(
        on_operands(grad_weight, *[partial(tf32, half_step=0)] * 2), "silent TF32", "grad_weight"
    ),
    "float16 result": Planted(lambda *a, **g: forward(*a, **g).astype(np.float16), "16-bit result"),
    "output size rounded up": Planted(ceiling_size, "wrong output size"),
    "truncated result": Planted(truncates_the_result, None, dtype="bfloat16"),
    "rows wrap around": Planted(rows_wrap_around, None),
    "seam between tiles": Planted(on_result(forward, seam_between_tiles), None),
    "layout guessed": Planted(guesses_the_layout, None),
    "col2im overwrites": Planted(partial(grad_input, accumulates=False), None, "grad_input"),
    "stride remainder unwritten": Planted(remainder_left_as_nan, None, "grad_input"),
}

_sequential = running_sum(np.float32)

CORRECT = {
    f"{op}, {dtype}, {order}": Planted(fn, None, op, dtype)
    for dtype in ("float32", "float16", "bfloat16")
    for op, order, fn in (
        ("forward", "BLAS", forward),
        ("forward", "sequential", partial(forward, product=_sequential)),
        ("grad_input", "BLAS", grad_input),
        ("grad_weight", "sequential", partial(grad_weight, product=_sequential)),
    )
}
