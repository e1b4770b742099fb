"""Depthwise convolution as products with banded matrices.

A depthwise filter has no channels to sum over, so im2col gives it only a matrix-vector product. But
sliding one row of taps ``a b c`` along a row of the image is a product with a Toeplitz matrix, the *band*:

                                             | a . . |
                                             | b a . |
    | y0 y1 y2 |  =  | x0 x1 x2 x3 x4 |  @   | c b a |
                                             | . c b |
                                             | . . c |

All rows of all images meet the same band, so together they make a real matrix product. A stride makes
the diagonals steeper, and a dilation moves them apart. For each channel, and each row of the filter:

    y  += shifted rows of x @ band
    dx += dy @ band.T, into the same shifted rows
    dw  = the sums along the diagonals of (shifted rows of x).T @ dy

A band as wide as the image would be nearly all zeros. So rows are cut into *tiles* of a few outputs, which
share one small band, and the cost of an output does not depend on the width.

The band's zeros are not products of the convolution, yet 0 * Inf is NaN. So a result that is not finite
may have spread too far, and ``direct`` computes it again.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import as_strided

from refconv import memory
from refconv.algorithms import direct
from refconv.arguments import Shape
from refconv.dtypes import Array
from refconv.memory import Box
from refconv.problem import ConvProblem

TILE_OUTPUTS = 16
"""The widest tile. A wider one multiplies more zeros, and a narrower one makes too thin a matrix."""
PRODUCT_TERMS = 1_000_000
"""A block takes as many images as make a product of at most this many terms. OpenBLAS repacks the operands
of a larger product, which so thin a band cannot repay."""
WORKSPACE_BYTES = 16 << 20
"""The cap on one block's tiles and products. A block is never smaller than one output of each channel."""


def forward(problem: ConvProblem, x: Array, w: Array) -> Array:
    y = np.empty(problem.grouped_y_shape, x.dtype)
    for tiling, inputs, outputs in _blocks(problem, x.itemsize):
        x_tiles, y_tiles = tiling.cut_x(x[inputs]), np.zeros(tiling.y_matrix_shape, x.dtype)
        for rows, band in tiling.bands(w):
            y_tiles += _matrix(x_tiles[rows]) @ band
        y[outputs] = tiling.join_y(y_tiles)
    return y if np.isfinite(y).all() else direct.forward(problem, x, w)


def grad_input(problem: ConvProblem, dy: Array, w: Array) -> Array:
    dx: Array = np.zeros(problem.grouped_x_shape, dy.dtype)
    for tiling, inputs, outputs in _blocks(problem, dy.itemsize):
        dy_tiles, dx_tiles = tiling.cut_y(dy[outputs]), np.zeros(tiling.x_tiles_shape, dy.dtype)
        for rows, band in tiling.bands(w):
            shifted = dx_tiles[rows]
            shifted += (dy_tiles @ band.mT.copy()).reshape(shifted.shape)
        tiling.add_x(dx_tiles, dx[inputs])
    return dx if np.isfinite(dx).all() else direct.grad_input(problem, dy, w)


def grad_weight(problem: ConvProblem, dy: Array, x: Array) -> Array:
    dw: Array = np.zeros(problem.grouped_w_shape, dy.dtype)
    for tiling, inputs, outputs in _blocks(problem, dy.itemsize):
        x_tiles, dy_tiles = tiling.cut_x(x[inputs]), tiling.cut_y(dy[outputs])
        d_band = np.empty(tiling.band_shape, dy.dtype)
        diagonals = tiling.diagonals(d_band)
        for row, rows in tiling.filter_rows():
            np.matmul(_matrix(x_tiles[rows]).mT, dy_tiles, out=d_band)
            dw[:, :, 0, *row] += diagonals.sum(axis=-1)
    return dw if np.isfinite(dw).all() else direct.grad_weight(problem, dy, x)


class Tiling:
    """How a problem's rows are cut into tiles. ``*rows`` stands for the spatial axes before the width.

    Tiles keep the batch inside the rows, so that shifted rows are one unbroken matrix where possible:

        of x   (group, *rows, batch, tile, reach)
        of y   (group, rows * batch * tile, k * width)
        band   (group, reach, k * width)
    """

    def __init__(self, problem: ConvProblem) -> None:
        self.problem = problem
        *out_rows, out_width = problem.out_size
        self.count = math.ceil(out_width / TILE_OUTPUTS)  # tiles in a row
        self.width = math.ceil(out_width / self.count)  # outputs in a tile
        self.reach = (self.width - 1) * problem.stride[-1] + problem.span[-1]  # inputs that they read
        groups, batch, k = problem.groups, problem.batch, problem.group_out_channels
        self.x_tiles_shape = (groups, *problem.size[:-1], batch, self.count, self.reach)
        self.y_tiles_shape = (groups, *out_rows, batch, self.count, k, self.width)
        self.y_matrix_shape = (groups, math.prod(out_rows) * batch * self.count, k * self.width)
        self.band_shape = (groups, self.reach, k * self.width)

    def filter_rows(self) -> Iterator[tuple[Shape, Box]]:
        """Each row of the filter, and the tiles of x that it meets."""
        for row in np.ndindex(self.problem.taps[:-1]):
            yield row, (slice(None), *self.problem.window(row))

    def bands(self, w: Array) -> Iterator[tuple[Box, Array]]:
        """The same tiles, with the row's band. Each band overwrites the one before."""
        band = np.zeros(self.band_shape, w.dtype)
        diagonals = self.diagonals(band)
        for row, rows in self.filter_rows():
            diagonals[...] = w[:, :, 0, *row, :, None]
            yield rows, band

    def diagonals(self, band: Array) -> Array:
        """A view whose ``[g, k, tap, o]`` is ``band[g, o * stride + tap * dilation, k * width + o]``."""
        problem, (group, down, right) = self.problem, band.strides
        shape = (problem.groups, problem.group_out_channels, problem.taps[-1], self.width)
        steps = (group, self.width * right, problem.dilation[-1] * down, problem.stride[-1] * down + right)
        return as_strided(band, shape, steps)

    def cut_x(self, x: Array) -> Array:
        """Copy x into tiles. Neighbours overlap, and zeros fill the end of the last."""
        tiles = np.zeros(self.x_tiles_shape, x.dtype)
        for tile, part in self._x_parts(tiles, x):
            tile[...] = part
        return tiles

    def add_x(self, tiles: Array, dx: Array) -> None:
        """The transpose of :meth:`cut_x`: what was copied out is added in."""
        for tile, part in self._x_parts(tiles, dx):
            part += tile

    def cut_y(self, y: Array) -> Array:
        """Copy y into tiles. Zeros fill the end of the last."""
        if missing := self.count * self.width - y.shape[-1]:
            y = np.concatenate([y, np.zeros((*y.shape[:-1], missing), y.dtype)], axis=-1)
        y = y.reshape(*y.shape[:-1], self.count, self.width)  # (batch, group, k, *rows, tile, width)
        return np.ascontiguousarray(np.moveaxis(y, (0, 2), (-4, -2))).reshape(self.y_matrix_shape)

    def join_y(self, tiles: Array) -> Array:
        """The inverse of :meth:`cut_y`."""
        y = np.moveaxis(tiles.reshape(self.y_tiles_shape), (-4, -2), (0, 2))
        return y.reshape(*y.shape[:-2], -1)[..., : self.problem.out_size[-1]]

    def _x_parts(self, tiles: Array, x: Array) -> Iterator[tuple[Array, Array]]:
        """Matching views of the tiles and of x. No view holds an element of x twice."""
        x = np.moveaxis(x[:, :, 0], 0, -2)  # (group, *rows, batch, width)
        step = self.width * self.problem.stride[-1]
        if self.count <= self.reach:  # Few tiles: take one at a time.
            for tile in range(self.count):
                part = x[..., tile * step : tile * step + self.reach]
                yield tiles[..., tile, : part.shape[-1]], part
        else:  # A long signal: take one position of every tile at a time.
            for position in range(self.reach):
                part = x[..., position::step][..., : self.count]
                yield tiles[..., : part.shape[-1], position], part


def _matrix(tiles: Array) -> Array:
    """Tiles of x as (group, rows * batch * tile, reach)."""
    return tiles.reshape(len(tiles), -1, tiles.shape[-1])


def _blocks(problem: ConvProblem, itemsize: int) -> Iterator[tuple[Tiling, Box, Box]]:
    """Cover the batch and the outputs with blocks that fit the workspace, each with its place in x and y."""
    whole = Tiling(problem)
    terms = math.prod(whole.y_matrix_shape[1:]) * whole.reach
    extent = [min(problem.batch, max(1, PRODUCT_TERMS * problem.batch // terms)), *problem.out_size]
    while max(extent) > 1 and _elements(_tiling(problem, extent)) * itemsize > WORKSPACE_BYTES:
        longest = extent.index(max(extent))
        extent[longest] = math.ceil(extent[longest] / 2)
    for images, *outputs in memory.boxes((problem.batch, *problem.out_size), extent):
        tiling = _tiling(problem, [part.stop - part.start for part in (images, *outputs)])
        corner = (part.start * stride for part, stride in zip(outputs, problem.stride))
        inputs = (slice(start, start + size) for start, size in zip(corner, tiling.problem.size))
        channels = slice(None), slice(None)
        yield tiling, (images, *channels, *inputs), (images, *channels, *outputs)


def _tiling(problem: ConvProblem, extent: list[int]) -> Tiling:
    """The tiling of a block with this many images, and outputs along each axis."""
    batch, *out_size = extent
    size = (
        (count - 1) * stride + span for count, stride, span in zip(out_size, problem.stride, problem.span)
    )
    return Tiling(replace(problem, batch=batch, size=tuple(size)))


def _elements(tiling: Tiling) -> int:
    """What a block holds at once: each of its arrays, and up to two copies or products of that size."""
    return 3 * sum(map(math.prod, (tiling.x_tiles_shape, tiling.y_tiles_shape, tiling.band_shape)))
