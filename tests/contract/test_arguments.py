"""The ways that an option may be written, and what each means."""

import numpy as np
import pytest

from tests.cases import DENSE, PASSES, IndependentCase, random_array
from tests.libraries import general_algorithms
from tests.peers import assert_same, scipy_pass


def padded(lib, values, taps=1, **options):
    """What the first tap meets."""
    first_tap = np.eye(1, taps)[None]
    return lib.conv(np.float64([values]), first_tap, algorithm="direct", **options)[0].tolist()


@pytest.mark.parametrize(
    "spelling",
    [
        2,
        np.int64(2),
        np.uint8(2),
        np.array(2),
        (2,),
        [2],
        (2, 2),
        [np.int32(2), 2],
        np.array([2, 2]),
        range(2, 3),
    ],
    ids=repr,
)
@pytest.mark.parametrize("name", ["stride", "dilation", "padding"])
def test_spellings_of_a_number_for_each_axis(lib, name, spelling):
    case = IndependentCase((1, 2, 7, 8), (2, 2, 3, 2), **{name: 2})
    x, w, _ = case.arrays()
    assert_same(lib.conv(x, w, **{name: spelling}), scipy_pass("forward", case, x, w))


@pytest.mark.parametrize(
    ("spelling", "pairs"),
    [
        ((3, 0), ((3, 3), (0, 0))),
        ([(3, 0)], ((3, 0), (3, 0))),
        ([1, (2, -1)], ((1, 1), (2, -1))),
        (np.array([[1, 2], [0, 3]]), ((1, 2), (0, 3))),
        ([np.array([1, 2]), np.int8(1)], ((1, 2), (1, 1))),
        (-1, ((-1, -1), (-1, -1))),
    ],
    ids=repr,
)
def test_spellings_of_padding(lib, spelling, pairs):
    case = IndependentCase((1, 2, 7, 8), (2, 2, 3, 2), padding=pairs)
    x, w, _ = case.arrays()
    assert_same(lib.conv(x, w, padding=spelling), scipy_pass("forward", case, x, w))


@pytest.mark.parametrize("spell", [list, np.array, lambda shape: tuple(map(np.int32, shape))])
@pytest.mark.parametrize("op", PASSES[1:])
def test_spellings_of_shapes_groups_and_flags(lib, op, spell):
    first, second, shape = DENSE.arguments(op)
    options = {**DENSE.options, "groups": np.int64(2), "flip": np.False_, "layout": np.str_("channels_first")}
    result = getattr(lib, f"conv_{op}")(first, second, spell(shape), **options)
    assert_same(result, scipy_pass(op, DENSE, first, second))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"padding": "valid", "taps": 2}, [1, 2, 3, 4]),
        ({"padding": "same", "taps": 4}, [0, 1, 2, 3, 4]),
        ({"padding": "same_lower", "taps": 4}, [0, 0, 1, 2, 3]),
        ({"padding": "same", "taps": 2, "stride": 2}, [1, 3, 5]),
        ({"padding": "same_lower", "taps": 2, "stride": 2}, [0, 2, 4]),
        ({"padding": "same_lower", "taps": 1, "stride": 3}, [1, 4]),
        ({"padding": "full", "taps": 2, "dilation": 2}, [0, 0, 1, 2, 3, 4, 5]),
        ({"padding": "causal", "taps": 2, "dilation": 3}, [0, 0, 0, 1, 2]),
        ({"padding": [(-2, 4)], "padding_mode": "circular"}, [3, 4, 5, 1, 2, 3, 4]),
        ({"padding": [(3, -4)], "padding_mode": "reflect"}, [4, 3, 2, 1]),
        ({"padding": [(-6, 3)], "padding_mode": "symmetric"}, [4, 3]),
        ({"padding": [(3, -6)], "padding_mode": "replicate"}, [1, 1]),
        ({"padding": [(-6, 3)]}, [0, 0]),
    ],
    ids=str,
)
def test_where_the_padding_goes(lib, options, expected):
    assert padded(lib, [1, 2, 3, 4, 5], **options) == expected


@pytest.mark.parametrize("name", ["same", "same_lower"])
def test_same_gives_the_size_over_the_stride_rounded_up(lib, name):
    for size in range(1, 9):
        for stride in range(1, 5):
            assert len(padded(lib, range(size), 3, padding=name, stride=stride)) == -(-size // stride)


@general_algorithms
@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("huge", [2**31, 10**30])
def test_a_step_that_is_never_taken_may_be_any_size(lib, algorithm, op, huge):
    case = IndependentCase((2, 2, 5, 4), (3, 2, 2, 1), stride=(huge, 1), dilation=(1, huge), padding=1)
    small = IndependentCase(case.x_shape, case.w_shape, stride=(9, 1), padding=1)
    arguments = small.arguments(op)
    assert_same(case.run(lib, op, *arguments, algorithm=algorithm), scipy_pass(op, small, *arguments))


def test_operands_may_be_keywords(lib):
    x, w, bias = random_array((2, 5)), random_array((3, 2, 2)), random_array((3,))
    assert_same(lib.conv(w=w, x=x, bias=bias), lib.conv(x, w) + bias[:, None])
