"""Convolution as a matrix product whose large operand is never built.

im2col's matrix, here with one row for each output (n, o) and one column for each term (c, tap), is

    A[output, term] = x[n, g, c, o * stride + tap * dilation]

The flat address of that element is a part that depends on the output alone plus a part that depends
on the term alone. So any tile of A can be gathered from two short vectors of offsets when the
product needs it, and then thrown away. For each group:

    y  = A @ w.T        dw = dy.T @ A        dA = dy @ w, added into dx through the same offsets

The loops are those of a GPU kernel: the outer ones are its grid of thread blocks, the inner one is
the loop that each block runs, and a gathered tile is what it would hold in shared memory.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from refconv import memory
from refconv.dtypes import Array
from refconv.problem import ConvProblem

Offsets = NDArray[np.intp]

TILE_OUTPUTS = 512
TILE_FILTERS = 128
TILE_TERMS = 128


class IndexMap:
    """Where the elements of the matrices lie in the flattened x and y."""

    def __init__(self, problem: ConvProblem) -> None:
        self.problem = problem
        self.outputs = problem.batch * math.prod(problem.out_size)
        self.terms = problem.group_in_channels * math.prod(problem.taps)

    def a_tile(self, group: int, outputs: slice, terms: slice) -> Offsets:
        """The offsets in x of ``A[outputs, terms]``."""
        problem = self.problem
        n, *o = _unravel(outputs, (problem.batch, *problem.out_size))
        c, *tap = _unravel(terms, (problem.group_in_channels, *problem.taps))
        corner = [index * stride for index, stride in zip(o, problem.stride)]
        step = [index * dilation for index, dilation in zip(tap, problem.dilation)]
        by_output = np.ravel_multi_index((n, group, 0, *corner), problem.grouped_x_shape)
        by_term = np.ravel_multi_index((0, 0, c, *step), problem.grouped_x_shape)
        return by_output[:, None] + by_term[None, :]

    def y_tile(self, group: int, outputs: slice, filters: slice) -> Offsets:
        """The offsets in y of the product's ``[outputs, filters]``."""
        problem = self.problem
        n, *o = _unravel(outputs, (problem.batch, *problem.out_size))
        by_output = np.ravel_multi_index((n, group, 0, *o), problem.grouped_y_shape)
        by_filter = np.arange(filters.start, filters.stop) * math.prod(problem.out_size)
        return by_output[:, None] + by_filter[None, :]

    def output_tiles(self) -> Iterator[slice]:
        return memory.spans(self.outputs, TILE_OUTPUTS)

    def filter_tiles(self) -> Iterator[slice]:
        return memory.spans(self.problem.group_out_channels, TILE_FILTERS)

    def term_tiles(self) -> Iterator[slice]:
        return memory.spans(self.terms, TILE_TERMS)


def forward(problem: ConvProblem, x: Array, w: Array) -> Array:
    """Each tile of y sums over the terms."""
    index = IndexMap(problem)
    w = w.reshape(problem.groups, -1, index.terms)
    y = np.empty(problem.grouped_y_shape, x.dtype)
    grid = itertools.product(range(problem.groups), index.output_tiles(), index.filter_tiles())
    for group, outputs, filters in grid:
        tile = sum(
            x.take(index.a_tile(group, outputs, terms)) @ w[group, filters, terms].T
            for terms in index.term_tiles()
        )
        y.put(index.y_tile(group, outputs, filters), tile)
    return y


def grad_input(problem: ConvProblem, dy: Array, w: Array) -> Array:
    """Each tile of dA sums over the filters, and is added into dx at once: col2im, tile by tile."""
    index = IndexMap(problem)
    w = w.reshape(problem.groups, -1, index.terms)
    dx = np.zeros(problem.grouped_x_shape, dy.dtype)
    grid = itertools.product(range(problem.groups), index.output_tiles(), index.term_tiles())
    for group, outputs, terms in grid:
        tile = sum(
            dy.take(index.y_tile(group, outputs, filters)) @ w[group, filters, terms]
            for filters in index.filter_tiles()
        )
        # Offsets repeat where windows overlap. `+=` would keep only one of them; `add.at` adds all.
        np.add.at(dx.reshape(-1), index.a_tile(group, outputs, terms).ravel(), np.ravel(tile))
    return dx


def grad_weight(problem: ConvProblem, dy: Array, x: Array) -> Array:
    """Each tile of dw sums over the outputs."""
    index = IndexMap(problem)
    dw = np.empty((problem.groups, problem.group_out_channels, index.terms), dy.dtype)
    grid = itertools.product(range(problem.groups), index.filter_tiles(), index.term_tiles())
    for group, filters, terms in grid:
        dw[group, filters, terms] = sum(
            dy.take(index.y_tile(group, outputs, filters)).T @ x.take(index.a_tile(group, outputs, terms))
            for outputs in index.output_tiles()
        )
    return dw.reshape(problem.grouped_w_shape)


def _unravel(indices: slice, shape: tuple[int, ...]) -> tuple[Offsets, ...]:
    return np.unravel_index(np.arange(indices.start, indices.stop), shape)
