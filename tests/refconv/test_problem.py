"""ConvProblem holds one normal form of a convolution's shapes."""

import dataclasses

import pytest

from refconv.problem import ConvProblem
from tests.cases import random_case


def test_random_problems_have_the_shapes_of_their_arrays():
    for case in map(random_case, range(200)):
        x, w, _ = case.arrays()
        options = {name: value for name, value in case.options.items() if name != "flip"}
        problem = ConvProblem.from_shapes(x.shape, w.shape, **options)
        assert (problem.x_shape, problem.w_shape, problem.y_shape) == (
            case.x_shape,
            case.w_shape,
            case.y_shape,
        )
        assert (problem.padding, problem.span, problem.rank) == (case.amounts, case.spans, case.rank)
        assert problem.is_depthwise == (case.w_shape[1] == 1)
        inner = problem.after_padding()
        assert (inner.size, inner.y_shape) == (problem.padded_size, case.y_shape)


def test_equal_problems_are_one_frozen_value():
    first = ConvProblem.from_shapes((1, 4, 8, 9), (6, 2, 3, 3), padding="same", groups=2)
    second = ConvProblem.from_shapes([8, 9, 4], [6, 3, 3, 2], padding=[1], groups=2, layout="channels_last")
    assert len({first, second}) == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        first.batch = 2


def test_grouped_shapes():
    problem = ConvProblem.from_shapes((5, 6, 8), (12, 2, 3), groups=3)
    assert problem.grouped_x_shape == (5, 3, 2, 8)
    assert problem.grouped_w_shape == (3, 4, 2, 3)
    assert problem.grouped_y_shape == (5, 3, 4, 6)


def test_a_window_holds_the_positions_that_a_tap_meets():
    problem, positions = ConvProblem.from_shapes((1, 1, 14), (1, 1, 3), stride=3, dilation=2), range(14)
    assert list(positions[problem.window((2,))[0]]) == [4, 7, 10, 13]
    assert list(positions[problem.window((1,), (slice(1, 3),))[0]]) == [5, 8]


def test_a_transposed_problem_is_the_convolution_that_it_transposes():
    problem = ConvProblem.from_transposed_shapes(
        (2, 6, 5), (6, 2, 3), stride=2, padding=1, output_padding=1, groups=2
    )
    assert (problem.x_shape, problem.y_shape, problem.padding) == ((2, 4, 10), (2, 6, 5), ((1, 0),))
