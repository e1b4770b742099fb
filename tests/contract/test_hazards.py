"""Inputs like those that broke other libraries, from ``tests/data/hazards.json``."""

import json

import numpy as np
import pytest

import kernels_cu
from refconv import testing
from tests.cases import VIEWS, IndependentCase, channels_last_memory, random_array
from tests.libraries import ROOT
from tests.peers import assert_identical, assert_same, scipy_pass

HAZARDS = json.loads((ROOT / "tests/data/hazards.json").read_text("utf-8"))

# What each note asks of the operands, by a phrase of the note.
ARRANGEMENTS = {
    "reversed view": lambda x, w: (VIEWS["reversed"](x), w),
    "first two axes swapped": lambda x, w: (x, w.swapaxes(0, 1).copy().swapaxes(0, 1)),
    "w has channels-last strides": lambda x, w: (x, channels_last_memory(w)),
    "data was channels-last": lambda x, w: (channels_last_memory(x), w),
    "one element into its buffer": lambda x, w: (VIEWS["offset"](x), w),
}


def noted(phrase):
    (hazard,) = (hazard for hazard in HAZARDS if phrase in (hazard["note"] or ""))
    return hazard


def each(hazards):
    return pytest.mark.parametrize(
        "hazard", hazards, ids=[f"{HAZARDS.index(hazard)}-{hazard['hazard']}" for hazard in hazards]
    )


def case_of(hazard):
    """For a transposed convolution, the convolution that it transposes."""
    names = ("stride", "padding", "dilation", "groups", "padding_mode")
    x_shape = hazard["y_shape" if hazard["op"] == "transpose" else "x_shape"]
    return IndependentCase(tuple(x_shape), tuple(hazard["w_shape"]), **{name: hazard[name] for name in names})


HUGE = noted("HUGE")
VALID = [hazard for hazard in HAZARDS if hazard["y_shape"] and hazard is not HUGE]


@each([hazard for hazard in VALID if hazard["op"] != "transpose"])
def test_passes(lib, hazard):
    case = case_of(hazard)
    assert list(case.y_shape) == hazard["y_shape"]
    x, w, dy = case.arrays(hazard["dtype"])
    for phrase, arrange in ARRANGEMENTS.items():
        if hazard is noted(phrase):
            x, w = arrange(x, w)
    passes = {"forward": (x, w), "grad_input": (dy, w, x.shape), "grad_weight": (dy, x, w.shape)}
    also = ["grad_weight"] if hazard is noted("check the weight gradient too") else []
    for op in (hazard["op"], *also):
        result = case.run(lib, op, *passes[op])
        assert result.dtype == hazard["dtype"]
        case.verify(op, result, *passes[op])
        if lib.name == "refconv":  # which the oracle rests on
            assert_same(case.run(lib, op, *passes[op], dtype="float64"), scipy_pass(op, case, *passes[op]))


@each([hazard for hazard in VALID if hazard["op"] == "transpose"])
def test_transposed_geometry(lib, hazard):
    case = case_of(hazard)
    x, w = (random_array(hazard[name], "int8").astype(hazard["dtype"]) + 5 for name in ("x_shape", "w_shape"))
    y = lib.conv_transpose(x, w, output_padding=hazard["output_padding"], **case.options)
    assert_identical(y, scipy_pass("grad_input", case, x, w).astype(hazard["dtype"]))
    assert y.all()


@each([hazard for hazard in HAZARDS if hazard["y_shape"] is None])
def test_invalid_problems_are_refused(lib, hazard):
    x, w = (np.ones(hazard[name], hazard["dtype"]) for name in ("x_shape", "w_shape"))
    with pytest.raises(ValueError, match="expected at least"):
        lib.conv(x, w, **case_of(hazard).options)


def test_a_group_reads_only_its_own_channels(lib):
    case = case_of(noted("outputs 8..15 must be 1"))
    x = np.zeros(case.x_shape, np.float32)
    x[0, 3] = 1
    y = lib.conv(x, np.ones(case.w_shape, np.float32), **case.options)
    assert y.ravel().tolist() == [0] * 8 + [1] * 8


def test_an_input_that_is_never_read_does_not_matter(lib):
    case = case_of(noted("last input element is never read"))
    dy, x, w_shape = case.arguments("grad_weight", "float32")
    expected = lib.conv_grad_weight(dy, x, w_shape, **case.options)
    x[..., -1] = np.nan
    assert_identical(lib.conv_grad_weight(dy, x, w_shape, **case.options), expected)


def test_a_bfloat16_bias_gradient_does_not_stall(lib):
    case = case_of(noted("BIAS gradient"))
    dy = np.ones(case.y_shape, "bfloat16")
    assert_identical(lib.conv_grad_bias(dy), np.full(2, 1600, "bfloat16"))


def test_an_identity_filter_is_exact(lib):
    case = case_of(noted("channel identity"))
    x, w = random_array(case.x_shape, "float32"), np.zeros(case.w_shape, np.float32)
    w[:, :, 0, 0, 0] = np.eye(64)
    assert_identical(lib.conv(x, w, **case.options), x[:, :, ::2])


def test_ones_give_the_number_of_terms(lib):
    case = case_of(noted("every output must be 27"))
    y = lib.conv(np.ones(case.x_shape, np.float32), np.ones(case.w_shape, np.float32), **case.options)
    assert_identical(y, np.full(case.y_shape, 27, np.float32))


@pytest.mark.gpu
@pytest.mark.huge
@pytest.mark.parametrize("algorithm", ["auto", "direct"])
def test_more_elements_than_32_bits_can_index(algorithm):
    import cupy

    case, rng = case_of(HUGE), cupy.random.default_rng(0)
    x = cupy.empty(case.x_shape, HUGE["dtype"])
    for rows in cupy.split(x.reshape(-1, x.shape[-1]), 100):
        rows[...] = rng.standard_normal(rows.shape, dtype=x.dtype)
    w = rng.standard_normal(case.w_shape, dtype=x.dtype)
    y = kernels_cu.conv(x, w, algorithm=algorithm, **case.options)
    assert list(y.shape) == HUGE["y_shape"]
    testing.assert_conv(y, x, w, sample=2000, **case.options)
