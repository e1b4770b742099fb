"""The kernels that gather through a table: every layout of lanes, on random geometry."""

import random
from functools import partial

import numpy as np
import pytest

import kernels_cu
from kernels_cu.algorithms import gather
from refconv import testing
from refconv.problem import ConvProblem
from tests.cases import OPS
from tests.kernels_cu.passes import (
    LAYOUTS,
    PASSES,
    SMALL_FEATURES,
    arguments_of,
    budget,
    exact_pass,
    force_candidates,
    random_problem,
    run_pass,
)
from tests.libraries import slow


def run_exactly(cuda, op, x_shape, w_shape, dtype="float32", layout="channels_first", **geometry):
    if layout == "channels_last":
        x_shape, w_shape = ((shape[0], *shape[2:], shape[1]) for shape in (x_shape, w_shape))
    problem = random_problem("gather", x_shape, w_shape, dtype, True, layout=layout, **geometry)
    result = run_pass(cuda, op, *problem, kernel="gather_grad_weight" if op == "grad_weight" else "gather")
    if np.dtype(dtype).kind != "c":
        assert np.array_equal(result, exact_pass(op, *problem)), (x_shape, w_shape, layout, geometry)


def draw(rng, channels):
    while True:
        rank, (groups, inputs, outputs) = rng.randint(1, 3), rng.choice(channels)

        def each_axis(*choices, rank=rank):
            return [rng.choice(choices) for _ in range(rank)]

        x_shape = rng.randint(1, 3), groups * inputs, *each_axis(*range(1, {1: 700, 2: 30, 3: 9}[rank]))
        w_shape = groups * outputs, inputs, *each_axis(1, 2, 3, 5, *[38] * (rank == 1))
        padding = list(zip(each_axis(0, 0, 1, 4, -1), each_axis(0, 0, 2, 7, -1)))
        geometry = {"stride": each_axis(1, 1, 2, 3, 6), "dilation": each_axis(1, 1, 2, 4), "padding": padding}
        try:
            ConvProblem.from_shapes(x_shape, w_shape, groups=groups, **geometry)
        except ValueError:
            continue
        return x_shape, w_shape, {**geometry, "groups": groups}


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize(
    "channels", [[(1, 3, 3), (5, 3, 3)], slow([(1, 1, 19), (1, 19, 1), (37, 1, 1), (3, 7, 10), (1, 40, 2)])]
)
def test_any_candidate_is_right(checked_cuda, monkeypatch, op, channels):
    rng = random.Random(0)
    force_candidates(monkeypatch, "gather", lambda task: iter([rng.choice(list(gather.candidates(task)))]))
    for _ in range(budget(200, 10 * len(channels))):
        x_shape, w_shape, geometry = draw(rng, channels)
        run_exactly(checked_cuda, op, x_shape, w_shape, layout=rng.choice(LAYOUTS), **geometry)


@pytest.mark.slow
@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "complex64", "complex128", "int64"])
def test_every_dtype(cuda, op, dtype):
    run_exactly(cuda, op, (2, 3, 9, 11), (17, 3, 3, 2), dtype, stride=(2, 1), padding=1)


@pytest.mark.parametrize("op", ["forward", "grad_input"])
def test_more_terms_than_the_table_holds(cuda, op):
    run_exactly(cuda, op, (1, 3, 1200), (3, 3, 700), padding=9)


@pytest.mark.parametrize("op", ["forward", slow("grad_weight")])
def test_positions_that_need_more_than_32_bits(checked_cuda, op):
    rng = np.random.default_rng(0)
    x, w, dy = (
        rng.integers(-3, 4, shape).astype("f4") for shape in ((1, 3, 2, 2, 2), *[(3, 3, 2, 2, 2)] * 2)
    )
    options = {"stride": 1025, "dilation": 1024, "padding": 1024}
    dy, results = dy[:1], {}
    for algorithm in ("direct", "gather"):
        call = getattr(checked_cuda, OPS[op])
        results[algorithm] = call(*arguments_of(op, x, w, dy), **options, algorithm=algorithm)
    assert results["gather"].any()
    assert np.array_equal(*results.values())
    assert any("unsigned long long" in launch.kernel.entry for launch in checked_cuda.launches)


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_copies_nothing_in_either_layout(cuda, op, layout):
    run_exactly(cuda, op, (2, 3, 20, 21), (3, 3, 3, 3), layout=layout, stride=2, padding=1)
    assert set(cuda.ran) <= {"gather", "gather_grad_weight", "sum_partials"}


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_check(cuda, op, layout):
    fn = partial(getattr(kernels_cu, OPS[op]), algorithm="gather")
    family = {
        "layout": layout,
        "dtypes": budget(["float16", "float32"], "float32"),
        "include": SMALL_FEATURES,
    }
    report = testing.check(fn, op, to_device=cuda.to_device, max_cases=budget(400, 12), **family)
    assert not any(report.skipped.values())
    assert sum(name.startswith("gather") for name in cuda.ran) >= 0.8 * report.total
