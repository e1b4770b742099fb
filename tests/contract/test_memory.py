"""Arrays may lie anywhere in memory, are never modified, and may be empty but not too large."""

from dataclasses import replace

import numpy as np
import pytest

import kernels_cu
from refconv import testing
from tests.cases import DENSE, DEPTHWISE, PASSES, VIEWS, IndependentCase, channels_last_memory, random_array
from tests.libraries import depthwise_algorithms, general_algorithms
from tests.peers import assert_identical, assert_same, scipy_pass


@depthwise_algorithms
@pytest.mark.parametrize("view", VIEWS)
def test_any_strides_work(lib, algorithm, view):
    for op in PASSES:
        first, second, *shape = DEPTHWISE.arguments(op)
        arguments = VIEWS[view](first), VIEWS[view](second), *shape
        assert_same(
            DEPTHWISE.run(lib, op, *arguments, algorithm=algorithm), scipy_pass(op, DEPTHWISE, *arguments)
        )


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    "case", [replace(DENSE, padding_mode="reflect"), DEPTHWISE], ids=["dense", "depthwise"]
)
def test_any_strides_work_in_the_epilogue_and_the_pullback(lib, case, view):
    def results(x, w, dy, bias):
        options = {"residual": dy, "activation": "silu", **case.options}
        y, pullback = lib.conv_vjp(x, w, bias, **options)
        return y, lib.conv(x, w, bias, **options), lib.conv_grad_bias(dy), *pullback(dy)

    views = [VIEWS[view](array) for array in (*case.arrays(), random_array(case.w_shape[:1]))]
    for actual, expected in zip(results(*views), results(*(np.array(a, float, order="C") for a in views))):
        assert_same(actual, expected)


@general_algorithms
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    "case", [DENSE, IndependentCase((1, 1, 4), (1, 1, 1), flip=True)], ids=["dense", "pointwise"]
)
def test_inputs_are_neither_modified_nor_returned(lib, algorithm, case, dtype):
    originals = (*case.arrays(dtype), random_array(case.w_shape[:1], dtype))
    x, w, dy, bias = operands = [lib.to_device(array.copy()) for array in originals]
    package, options = lib.package, {**case.options, "algorithm": algorithm}
    y, pullback = package.conv_vjp(x, w, bias, residual=dy, **options)
    for result in (y, *pullback(dy), package.conv_transpose(dy, w, **options), package.conv_grad_bias(dy)):
        result.fill(7)
    for operand, original in zip(operands, originals):
        assert_identical(lib.to_host(operand), original)


@depthwise_algorithms
@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize("mode", ["zeros", "reflect"])
def test_an_empty_batch_gives_an_empty_result_and_zero_gradients(lib, algorithm, layout, mode):
    case = replace(DEPTHWISE, x_shape=(0, *DEPTHWISE.x_shape[1:]), layout=layout, padding_mode=mode)
    x, w, dy = case.arrays()
    bias, options = np.ones(w.shape[0]), {**case.options, "algorithm": algorithm}
    y, pullback = lib.conv_vjp(x, w, bias, residual=dy, activation="silu", **options)
    for actual, like in zip((y, *pullback(dy)), (dy, x, w, bias, dy), strict=True):
        assert_identical(actual, np.zeros_like(like))
    assert_identical(lib.conv(x, w, bias, **options), dy)
    assert_identical(lib.conv_grad_bias(dy, layout=layout), np.zeros_like(bias))
    testing.assert_conv(y, x, w, bias, **options)


@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize("op", PASSES)
def test_contiguous_operands_give_a_contiguous_result(lib, op, layout):
    case = replace(DENSE, layout=layout, flip=True, padding_mode="reflect")
    result = case.run(lib, op, *case.arguments(op))
    assert result.flags.c_contiguous
    assert result.flags.writeable


@pytest.mark.parametrize(
    ("case", "algorithm"),
    [
        (DENSE, "direct"),
        # The implicit GEMM packs groups that are narrower than these.
        (replace(DENSE, x_shape=(2, 32, 7, 6), w_shape=(32, 16, 3, 2)), "auto"),
        (DEPTHWISE, "auto"),
    ],
    ids=["direct", "dense", "depthwise"],
)
@pytest.mark.parametrize("op", ["forward", "grad_input"])
def test_channels_last_memory_is_not_copied_and_the_result_follows_it(cuda, case, algorithm, op):
    first, second, *shape = case.arguments(op)
    operands = map(channels_last_memory, (first, second))
    result = case.run(cuda, op, *operands, *shape, algorithm=algorithm)
    assert len(cuda.ran) == 1
    assert np.moveaxis(result, 1, -1).flags.c_contiguous
    assert_same(result, scipy_pass(op, case, first, second))


@pytest.mark.parametrize("batched", [True, False])
def test_channels_last_memory_survives_an_activation_and_its_pullback(cuda, batched):
    x, w, dy = (channels_last_memory(array) for array in DENSE.arrays())
    x, dy = (x, dy) if batched else (x[0], dy[0])
    y, pullback = cuda.conv_vjp(x, w, activation="relu", **DENSE.options)
    for result in (y, pullback(dy).x):
        assert np.moveaxis(result, -3, -1).flags.c_contiguous
    testing.assert_conv(y, x, w, activation="relu", **DENSE.options)


@pytest.mark.parametrize(
    "call",
    [
        lambda lib, x, w: lib.conv(x, w, padding=5_000_000),
        lambda lib, x, w: lib.conv_vjp(x, w, padding=5_000_000, padding_mode="reflect", activation="relu"),
        lambda lib, x, w: lib.conv_transpose(x, w, stride=10_000_000),
        lambda lib, x, w: lib.conv_grad_input(x, w, (1, 2, 10_000_001, 10_000_001), stride=10_000_000),
    ],
    ids=["conv", "conv_vjp", "conv_transpose", "conv_grad_input"],
)
def test_a_result_larger_than_memory_is_refused_with_its_size(lib, call):
    with pytest.raises((MemoryError, ValueError), match=r"\(1, 2, 1000000\d, 1000000\d\).* 1,600.0 TB"):
        call(lib, np.ones((1, 2, 2, 2)), np.ones((2, 2, 1, 1)))


@pytest.mark.gpu
@pytest.mark.parametrize("case", [DENSE, DEPTHWISE], ids=["dense", "depthwise"])
def test_a_warm_call_queues_on_the_current_stream_and_never_synchronises(case):
    import cupy

    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, w, y = map(cupy.asarray, case.arrays("float32"))
        kernels_cu.conv(x, w, out=y, **case.options)
        y.fill(0)
        stream.begin_capture()  # which refuses any synchronisation
        kernels_cu.conv(x, w, out=y, **case.options)
        graph = stream.end_capture()
        assert not y.get().any()
        graph.launch(stream)
        testing.assert_conv(y, x, w, **case.options)
