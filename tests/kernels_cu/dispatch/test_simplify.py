"""Every form of a problem gives the problem's own result."""

import random

import numpy as np
import pytest

import kernels_cu
import refconv
from kernels_cu.dispatch import planner
from kernels_cu.engine.bound_plan import BoundPlan, place
from refconv import core
from refconv.call import Addends, in_layout
from refconv.passes import PASSES
from refconv.problem import ConvProblem
from tests.kernels_cu.passes import LAYOUTS, budget, planned

WORDS = ("only padding", "joined", "size 1", "the batch", "interleaved", "polyphase", "into the channels")


def draw(rng):
    """Sizes that strides and dilations often divide, and many axes with one tap."""
    while True:
        axes = [
            rng.choice(
                [(rng.choice([1, 3, 4]), 1, 1, 1, 0)] * 3
                + [
                    (6, 3, 1, 2, 2),
                    (9, 2, 1, 3, 0),
                    (8, 4, 2, 1, 2),
                    (6, 3, 3, 1, 0),
                    (2, 7, 1, 1, 3),
                    (3, 3, 5, 9, 9),
                    (5, 2, 1, 1, -1),
                ]
            )
            for _ in range(rng.randint(1, 3))
        ]
        size, taps, stride, dilation, low = zip(*axes)
        groups, inputs, outputs = rng.choice([(1, 1, 1), (1, 1, 1), (1, 1, 3), (1, 2, 3), (3, 1, 1)])
        mode = rng.choice(["zeros"] * 5 + ["circular", "reflect", "symmetric"])
        geometry = {
            "stride": stride,
            "dilation": dilation,
            "padding": low,
            "groups": groups,
            "padding_mode": mode,
        }
        shapes = (rng.randint(1, 2), groups * inputs, *size), (groups * outputs, inputs, *taps)
        try:
            return *shapes, ConvProblem.from_shapes(*shapes, **geometry).y_shape, geometry
        except ValueError:
            continue


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("algorithm", ["direct", pytest.param("auto", marks=pytest.mark.gpu)])
def test_every_form_is_exact(cuda, op, algorithm):
    rng, values, said = random.Random(0), np.random.default_rng(0), set()
    for _ in range(budget(250, 130)):
        *shapes, geometry = draw(rng)
        options = {**geometry, "layout": rng.choice(LAYOUTS), "flip": rng.random() < 0.3}
        shapes = [in_layout(shape, options["layout"] == "channels_last") for shape in shapes]
        arrays = [values.integers(-3, 4, shape).astype("f4") for shape in PASSES[op].in_order(*shapes)]
        given = dict(zip(PASSES[op].operands, arrays))
        if op != "forward":
            options[f"{PASSES[op].roles[2]}_shape"] = arrays[2].shape
        elif rng.random() < 0.5:
            given["residual"] = arrays[2]
        expected = getattr(refconv, PASSES[op].function)(**given, **options)
        given = {name: cuda.to_device(array) for name, array in given.items()}
        call, *operands, addends = core.checked(
            cuda.backend, op, {**given, **options, "algorithm": algorithm}
        )
        first, second, *rest, _ = place(cuda.backend, on_device := (*operands, *addends, None))
        for way in planner.routes(call, cuda.backend.device, first, second, Addends(*rest)):
            if (
                way.algorithm not in ("sliding_window", "toeplitz") or rng.random() < 0.03
            ):  # Each would compile.
                for plan in list(way.plans())[:1]:
                    result = cuda.to_host(BoundPlan(cuda.backend, plan).run(on_device))
                    assert np.array_equal(result, expected), (
                        shapes,
                        options,
                        plan.algorithm,
                        plan.simplified,
                    )
                    said |= {words for words in WORDS if words in plan.simplified}
    assert said == set(WORDS) - ({"into the channels"} if op == "grad_weight" else set())


def test_a_restated_problem_needs_no_copy():
    plan = planned(
        "forward",
        (16, 1, 160_000),
        (1024, 1, 1024),
        "float16",
        stride=256,
        layout="channels_last",
        algorithm="implicit_gemm",
    )
    assert ("polyphase" in plan.simplified, len(plan.steps)) == (True, 1)


def test_explain_says_what_was_done_and_takes_a_transposed_convolution():
    x, w = np.ones((1, 1, 64, 64, 64), "f4"), np.ones((1, 1, 1, 1, 33), "f4")
    with kernels_cu.emulate():
        assert "simplified" in str(kernels_cu.explain(x, w, padding="same"))
        plan = kernels_cu.explain(x, w, "transpose", stride=2, output_padding=1, algorithm="direct")
        assert plan.launches[0].kernel.startswith("direct_grad_input")
        assert plan.bytes == x.nbytes + w.nbytes + 4 * 128 * 128 * 160
        with pytest.raises(ValueError, match="output_padding is for op='transpose'"):
            kernels_cu.explain(x, w, output_padding=1)
