"""The algorithms are right when they work in pieces, and the pieces bound their memory."""

import math
import tracemalloc

import numpy as np
import pytest

import refconv
from refconv import engine, memory
from refconv.algorithms import im2col, implicit_gemm
from refconv.problem import ConvProblem
from tests.cases import DENSE, PASSES, Case, random_array, random_case
from tests.peers import assert_same, scipy_pass


def agree_with_scipy(op, algorithm):
    for case in (DENSE, *map(random_case, range(5))):
        arguments = case.arguments(op)
        assert_same(case.run(refconv, op, *arguments, algorithm=algorithm), scipy_pass(op, case, *arguments))


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("workspace", [1, 2000, 12000])
def test_im2col_in_many_blocks(monkeypatch, op, workspace):
    monkeypatch.setattr(im2col, "WORKSPACE_BYTES", workspace)
    agree_with_scipy(op, "im2col")


@pytest.mark.parametrize("op", PASSES)
def test_implicit_gemm_in_many_ragged_tiles(monkeypatch, op):
    for name, size in (("TILE_OUTPUTS", 7), ("TILE_FILTERS", 2), ("TILE_TERMS", 5)):
        monkeypatch.setattr(implicit_gemm, name, size)
    agree_with_scipy(op, "implicit_gemm")


@pytest.mark.parametrize("op", PASSES)
def test_one_image_at_a_time(monkeypatch, op):
    monkeypatch.setattr(engine, "BATCH_BYTES", 1)
    agree_with_scipy(op, "auto")


def test_each_image_gets_its_own_residual(monkeypatch):
    monkeypatch.setattr(engine, "BATCH_BYTES", 1)
    x, w, residual = DENSE.arrays()
    y = refconv.conv(x, w, residual=residual, **DENSE.options)
    assert_same(y, scipy_pass("forward", DENSE, x, w) + residual)


@pytest.mark.parametrize("limit", [0, 1, 3, 5, 19, 20, 41, 1000])
def test_blocks_cover_a_shape_once_within_their_limit(limit):
    visits = np.zeros((3, 4, 5), int)
    for box in memory.blocks(visits.shape, limit):
        visits[box] += 1
        assert visits[box].size <= max(limit, 1)
    assert (visits == 1).all()


def test_col2im_is_the_transpose_of_im2col():
    problem = ConvProblem.from_shapes((2, 4, 9, 8), (2, 2, 3, 2), stride=(2, 1), dilation=(1, 3), groups=2)
    x, box = random_array(problem.grouped_x_shape), (slice(1, 4), slice(0, 5))
    columns = im2col.im2col(problem, x, box)
    gradient, dx = random_array(columns.shape), np.zeros_like(x)
    im2col.col2im(problem, gradient, dx, box)
    assert_same(np.vdot(dx, x), np.vdot(gradient, columns))


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize(
    ("algorithm", "allowance"), [("im2col", im2col.WORKSPACE_BYTES), ("implicit_gemm", 3 << 20)]
)
def test_the_whole_matrix_is_never_built(op, algorithm, allowance):
    case = Case((4, 2, 96, 96), (2, 2, 15, 15))
    matrix_bytes = math.prod(case.y_shape) * 15 * 15 * 8
    assert matrix_bytes > 5 * allowance
    arguments = case.arguments(op)
    tracemalloc.start()
    try:
        case.run(refconv, op, *arguments, algorithm=algorithm)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < allowance + 3 * math.prod(case.x_shape) * 8
