"""The default cases reach fast paths, and keep to their limits."""

import itertools
from functools import cache

import numpy as np
import pytest

import refconv
from refconv.testing import cases, check
from refconv.testing.generate import covering
from refconv.testing.generate.fast_paths import work
from tests.refconv.testing.planted import tf32


@cache
def default_cases():
    return cases(ranks=2)


@pytest.mark.parametrize(("levels", "strength"), [((2, 3, 4, 2), 2), ((3, 3, 2, 4, 3), 3)])
def test_a_design_covers_every_combination_in_few_rows(levels, strength):
    rows = np.array(covering.design(levels, strength))
    assert len(rows) < np.prod(levels) / 2
    for features in map(list, itertools.combinations(range(len(levels)), strength)):
        assert len(np.unique(rows[:, features], axis=0)) == np.prod(np.array(levels)[features])


def length(size, tile):
    return "short" if size <= tile else "tail" if size % tile else "whole"


def features(p):
    is_depthwise = p.is_depthwise and p.groups > 1
    return {
        "taps": p.taps[0] if p.taps in ((1, 1), (3, 3), (5, 5), (7, 7)) else "other",
        "strided": max(p.stride) > 1,
        "dilated": max(p.dilation) > 1,
        "padding": "none"
        if not np.any(p.padding)
        else "even"
        if all(a == b for a, b in p.padding)
        else "uneven",
        "groups": "dense" if p.groups == 1 else "depthwise" if is_depthwise else "grouped",
        "batch": length(p.batch, 2),
        "C": length(p.groups if is_depthwise else p.group_in_channels, 16),
        "K": length(p.out_channels if is_depthwise else p.group_out_channels, 16),
        "map": length(p.out_size[-1], 8),
    }


def test_every_pair_of_features_meets():
    rows = [features(case._problem) for case in default_cases()]
    for a, b in itertools.combinations(rows[0], 2):
        wanted = itertools.product({row[a] for row in rows}, {row[b] for row in rows})
        assert set(wanted) == {(row[a], row[b]) for row in rows}, (a, b)


def plain(p, taps, groups=1):
    return p.taps == (taps, taps) and p.stride == p.dilation == (1, 1) and groups in (p.groups, None)


CONDITIONS = {
    "wide layers": lambda p: min(p.w_shape[:2]) >= 256,
    "grouped 1x1": lambda p: (
        plain(p, 1, None) and 1 < p.groups < p.in_channels and p.padding == ((0, 0),) * 2
    ),
    "a second tile of K and of C": lambda p: plain(p, 3) and p.out_channels > 64 and p.in_channels > 32,
    "a second tile of K and of pixels": lambda p: (
        p.out_channels > 128 and p.batch * np.prod(p.out_size) > 128
    ),
    "a dilated halo": lambda p: p.span == (5, 5) and p.taps == (3, 3) and min(p.out_size) > 32,
    "aligned 3x3 with a tail of pixels": lambda p: (
        plain(p, 3)
        and p.in_channels % 32 == p.out_channels % 32 == 0
        and p.out_size[1] > 16
        and p.out_size[1] % 8
    ),
    "strided 1x1 on a batch": lambda p: (
        p.taps == (1, 1) and p.stride == (2, 2) and p.batch > 1 and p.in_channels >= 32
    ),
    "wide strided depthwise": lambda p: (
        p.is_depthwise and p.groups > 64 and p.stride == (2, 2) and p.out_size[1] > 8
    ),
    "depthwise 7x7 over tiles": lambda p: (
        plain(p, 7, None) and p.is_depthwise and p.groups >= 32 and p.out_size[1] >= 16
    ),
    "a stem": lambda p: p.w_shape == (64, 3, 7, 7) and p.stride == (2, 2),
    "patches": lambda p: p.taps == p.stride == (16, 16),
}


@pytest.mark.parametrize("name", CONDITIONS)
def test_a_fast_path_is_reached_with_exact_and_with_real_data(name):
    kinds = {case.data for case in default_cases() if CONDITIONS[name](case._problem)}
    assert kinds & {"integers", "sparse"}
    assert kinds & {"normal", "large", "positive"}


def when(condition, fault):
    return lambda x, w, *bias, **g: (fault if condition(x, w) else refconv.conv)(x, w, *bias, **g)


def remembers(what):
    seen = {}

    def fn(x, w, padding, **g):
        now = {"w": w, "padding": padding}
        now[what] = seen.setdefault((x.shape, w.shape), now[what])
        return refconv.conv(x, **now, **g)

    return fn


def skips_zeros_badly(x, w, **g):
    """It stops at the first filter that is all zero."""
    return refconv.conv(x, w * np.logical_and.accumulate(w.any(axis=(1, 2)))[:, None, None], **g)


ESCAPES = {
    "zeros on wide layers": (
        when(lambda x, w: min(w.shape[:2]) > 8, lambda *a, **g: 0 * refconv.conv(*a, **g)),
        "",
    ),
    "TF32 from 16 channels": (
        when(lambda x, w: min(w.shape[:2]) >= 16, lambda x, w, **g: refconv.conv(tf32(x), tf32(w), **g)),
        "silent TF32",
    ),
    "stale weights": (remembers("w"), "stale state"),
    "stale padding": (remembers("padding"), "stale state"),
    "zeros": (skips_zeros_badly, ""),
    "saturation": (lambda *a, **g: np.clip(refconv.conv(*a, **g), -65504, 65504), "large"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ESCAPES)
def test_a_fault_that_needs_more_than_one_condition(name):
    fn, words = ESCAPES[name]
    with pytest.raises(AssertionError, match=f"(?s)failed in the hazard.*{words}"):
        check(fn, ranks=1, max_work=2**13, strides=1, dilations=1, taps=3, groups=1)


@pytest.mark.slow
def test_a_bias_meets_many_channels():
    def fn(x, w, bias=None, **g):
        return refconv.conv(x, w, bias if bias is None else bias[np.arange(len(w)) % 16], **g)

    with pytest.raises(AssertionError, match="hazard 'bias'"):
        check(fn, ranks=1, include="bias", max_cases=100)


@pytest.mark.parametrize("family", [{}, {"groups": "depthwise"}, {"channel_multiple": 16, "groups": [1, 2]}])
def test_work_is_capped_and_the_large_hazards_remain(family):
    made = cases(ranks=2, max_work=200_000, **family)
    assert max(work(case._problem) for case in made) <= 200_000
    assert sum(case.hazard in ("fast_paths", "real_layers", "combinations") for case in made) > 300


def test_hazards_can_be_left_out():
    made = cases(ranks=1, exclude=["fast_paths", "combinations", "plain"])
    assert {case.hazard for case in default_cases()} - {case.hazard for case in made} == {
        "fast_paths",
        "combinations",
        "plain",
    }


def test_few_cases_are_cheap_and_still_have_wide_layers():
    made = [case._problem for case in cases(max_cases=40)]
    assert max(map(work, made)) < 10**6
    assert any(min(problem.w_shape[:2]) > 8 for problem in made)
