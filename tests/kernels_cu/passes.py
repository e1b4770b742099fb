"""What the algorithms' tests share: make a problem, run one pass of it, and judge the result."""

import numpy as np

import refconv
from kernels_cu.algorithms import ALGORITHMS
from kernels_cu.dispatch import planner
from kernels_cu.engine import cuda_engine
from kernels_cu.engine.bound_plan import BoundPlan, place
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.steps import Plan
from kernels_cu.runtime import devices
from kernels_cu.runtime.devices import Device
from refconv import passes
from refconv.call import Options, describe, in_layout
from refconv.problem import ConvProblem
from tests.cases import ASSERTS, CALLS
from tests.libraries import has_gpu

PASSES = tuple(CALLS)
LAYOUTS = refconv.arguments.LAYOUTS
H100 = Device(devices.H100, "sm_90", 132, 80 * 2**30)
SMALL_FEATURES = ("negative_padding", "padding_modes", "strided_views", "bias", "non_finite", "wide_range")
_GEOMETRY = ("stride", "padding", "dilation", "groups", "padding_mode", "layout")


def budget(on_gpu, emulated):
    """The emulator takes a sample, spread over the hazards, of what a GPU runs."""
    return on_gpu if has_gpu() else emulated


def random_problem(algorithm, x_shape, w_shape, dtype, integers=False, seed=0, **options):
    """x, w, dy and the options."""
    rng = np.random.default_rng(seed)
    geometry = {name: value for name, value in options.items() if name in _GEOMETRY}
    y_shape = ConvProblem.from_shapes(x_shape, w_shape, **geometry).y_shape
    if options.get("layout") == "channels_last":
        y_shape = (y_shape[0], *y_shape[2:], y_shape[1])

    def draw(shape):
        values = rng.integers(-3, 4, shape) if integers else rng.normal(size=shape)
        return (values + 1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)

    return draw(x_shape), draw(w_shape), draw(y_shape), {**options, "algorithm": algorithm}


def depthwise_problem(algorithm, x_shape, taps, dtype, multiplier=1, integers=False, seed=0, **options):
    w_shape = (x_shape[1] * multiplier, 1, *taps)
    return random_problem(algorithm, x_shape, w_shape, dtype, integers, seed, groups=x_shape[1], **options)


def arguments_of(op, x, w, dy):
    return {"forward": (x, w), "grad_input": (dy, w, x.shape), "grad_weight": (dy, x, w.shape)}[op]


def run_pass(cuda, op, x, w, dy, options, kernel=None):
    """Run one pass, and assert that the kernel of the options' algorithm computed it rightly."""
    before, arguments = len(cuda.ran), arguments_of(op, x, w, dy)
    result = getattr(cuda, CALLS[op])(*arguments, **options)
    assert (kernel or f"{options['algorithm']}_{op}") in cuda.ran[before:]
    assert not any(name.startswith("direct") for name in cuda.ran[before:])
    ASSERTS[op](result, *arguments, **options)
    return result


def exact_pass(op, x, w, dy, options):
    options = {name: value for name, value in options.items() if name not in ("algorithm", "precision")}
    return getattr(refconv, CALLS[op])(*arguments_of(op, x, w, dy), **options)


def described(op, x_shape, w_shape, dtype, device=H100, **options):
    """The planner's arguments for dense arrays. The shapes are channels-first, whatever the layout."""
    geometry = {name: value for name, value in options.items() if name in _GEOMETRY and name != "layout"}
    shapes = x_shape, w_shape, ConvProblem.from_shapes(x_shape, w_shape, **geometry).y_shape
    shapes = (in_layout(shape, options.get("layout") == "channels_last") for shape in shapes)
    first, second, result = passes.PASSES[op].in_order(*shapes)
    arrays = (
        Placement.dense("first", first, np.dtype(dtype)),
        Placement.dense("second", second, np.dtype(dtype)),
    )
    call = describe(op, *arrays, Options(**options), result_shape=None if op == "forward" else result)
    return call, device, *arrays


def planned(*arguments, **options):
    return planner.plan(*described(*arguments, **options))


def run_steps(backend, make, source, destination, *arguments, **options):
    """Run the steps that ``make`` gives for two arrays, and return the second."""
    arrays = source, None, None, None, destination
    first, *_, out = place(backend, arrays)
    return BoundPlan(backend, Plan(make(first, out, *arguments, **options), out)).run(arrays)


def force_candidates(monkeypatch, algorithm, candidates):
    """From now on the algorithm offers these, and no plan is remembered."""
    monkeypatch.setitem(ALGORITHMS, algorithm, ALGORITHMS[algorithm]._replace(candidates=candidates))
    monkeypatch.setattr(planner, "plan", planner.plan.__wrapped__)
    monkeypatch.setattr(cuda_engine, "remember", lambda key, replay: None)
