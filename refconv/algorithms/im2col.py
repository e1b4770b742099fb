"""Convolution as an explicit matrix product.

Copy each output's window into a column of a matrix, with one row for each term (c, tap). Then,
for each image and group,

    y       = w   @ columns        (k, term)   @ (term, output)
    dw      = dy  @ columns.T      (k, output) @ (output, term)
    columns = w.T @ dy             and col2im adds these columns back into dx

The matrix holds each input element once for every tap, so it is built a block of outputs at a time.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from refconv import memory
from refconv.dtypes import Array
from refconv.memory import Box
from refconv.problem import ConvProblem

WORKSPACE_BYTES = 16 << 20
"""The cap on one block of columns. A block is never smaller than one column."""


def im2col(problem: ConvProblem, x: Array, outputs: Box) -> Array:
    """Gather the windows of a box of outputs: (batch, group, c, *size) to (batch, group, term, output)."""
    columns = np.empty((*x.shape[:3], *problem.taps, *_lengths(outputs)), x.dtype)
    for tap in np.ndindex(problem.taps):
        columns[:, :, :, *tap] = x[..., *problem.window(tap, outputs)]
    return columns.reshape(*x.shape[:2], -1, math.prod(_lengths(outputs)))


def col2im(problem: ConvProblem, columns: Array, dx: Array, outputs: Box) -> None:
    """The transpose of :func:`im2col`. Windows overlap, so what was copied out is now added in."""
    columns = columns.reshape(*dx.shape[:3], *problem.taps, *_lengths(outputs))
    for tap in np.ndindex(problem.taps):
        dx[..., *problem.window(tap, outputs)] += columns[:, :, :, *tap]


def forward(problem: ConvProblem, x: Array, w: Array) -> Array:
    y = np.empty(problem.grouped_y_shape, x.dtype)
    for images, outputs in _blocks(problem, x.itemsize):
        block = y[images, :, :, *outputs]
        block[...] = (_flatten(w, 2) @ im2col(problem, x[images], outputs)).reshape(block.shape)
    return y


def grad_input(problem: ConvProblem, dy: Array, w: Array) -> Array:
    dx = np.zeros(problem.grouped_x_shape, dy.dtype)
    for images, outputs in _blocks(problem, dy.itemsize):
        col2im(problem, _flatten(w, 2).mT @ _flatten(dy[images, :, :, *outputs], 3), dx[images], outputs)
    return dx


def grad_weight(problem: ConvProblem, dy: Array, x: Array) -> Array:
    dw = np.zeros(problem.grouped_w_shape, dy.dtype)
    for images, outputs in _blocks(problem, dy.itemsize):
        # Put the images side by side, so that one product sums over them too.
        rows = _side_by_side(_flatten(dy[images, :, :, *outputs], 3))
        dw += (rows @ _side_by_side(im2col(problem, x[images], outputs)).mT).reshape(dw.shape)
    return dw


def _blocks(problem: ConvProblem, itemsize: int) -> Iterator[tuple[slice, Box]]:
    """Cover the batch and the outputs with blocks whose columns fit the workspace."""
    column_bytes = (problem.in_channels * math.prod(problem.taps) + problem.out_channels) * itemsize
    # Half of the workspace is for the copy that the weight gradient makes.
    for block in memory.blocks((problem.batch, *problem.out_size), WORKSPACE_BYTES // 2 // column_bytes):
        yield block[0], block[1:]


def _lengths(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def _flatten(array: Array, kept_axes: int) -> Array:
    return array.reshape(*array.shape[:kept_axes], -1)


def _side_by_side(matrices: Array) -> Array:
    """(batch, group, row, output) to (group, row, batch * output)."""
    return _flatten(np.moveaxis(matrices, 0, 2), 2)
