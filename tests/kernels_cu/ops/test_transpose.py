"""The tiled kernel that ``elementwise.copy`` takes for a change of layout."""

import math

import numpy as np
import pytest

import kernels_cu
from kernels_cu.ops import elementwise, transpose
from kernels_cu.plan.placement import Placement
from kernels_cu.runtime import context
from tests.cases import channels_last_memory, random_array
from tests.kernels_cu.passes import run_steps
from tests.libraries import slow
from tests.peers import assert_identical

DTYPES = ["float16", "float32", "complex64", "complex128"]
# Several whole matrices in a tile; narrow on either side; cut on both, with each width of access.
SHAPES = [(37, 9, 49), (40, 3, 5), (2, 3, 3000), (2, 200, 49), (1, 1001, 9), (2, 136, 144), (1, 132, 130)]


def numbered(shape, dtype):
    """Random bits, so that a misplaced element shows, and so does a NaN that changed."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.random.default_rng(0).integers(0, 256, size, np.uint8).view(dtype).reshape(shape)


def assert_transposes(cuda, shape, dtype, offsets=(0, 0)):
    (batch, rows, columns), count = shape, math.prod(shape)
    flat = numbered((count + 8,), dtype)
    expected = np.zeros_like(flat)
    source, destination = cuda.to_device(flat), cuda.to_device(expected.copy())
    read, written = (slice(offset, offset + count) for offset in offsets)
    expected[written] = flat[read].reshape(shape).transpose(0, 2, 1).ravel()
    turned = destination[written].reshape(batch, columns, rows).transpose(0, 2, 1)
    run_steps(cuda.backend, elementwise.copy, source[read].reshape(shape), turned)
    assert cuda.to_host(destination).tobytes() == expected.tobytes(), shape


@pytest.mark.parametrize("dtype", [*DTYPES[:2], *map(slow, DTYPES[2:])])
def test_every_kind_of_tile(checked_cuda, dtype):
    for batch, rows, columns in SHAPES:
        assert_transposes(checked_cuda, (batch, rows, columns), dtype)
        assert_transposes(checked_cuda, (batch, columns, rows), dtype)
    assert set(checked_cuda.ran) == {"transpose"}


@pytest.mark.parametrize("offsets", [(1, 2), (2, 4), (4, 1)])
def test_arrays_that_start_between_vectors(checked_cuda, offsets):
    assert_transposes(checked_cuda, (1, 72, 136), "float16", offsets)
    assert checked_cuda.ran == ["transpose"]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
def test_random_shapes(checked_cuda, dtype):
    rng = np.random.default_rng(1)
    for _ in range(60):
        rows, columns = (int(2 ** rng.uniform(1, 7)) * int(rng.choice([1, 2, 8])) for _ in range(2))
        batch = min(int(rng.integers(1, 50)), max(1, 30_000 // (rows * columns)))
        assert_transposes(checked_cuda, (batch, rows, columns), dtype, rng.choice([0, 0, 0, 1, 2, 4], 2))
    assert set(checked_cuda.ran) == {"transpose"}


@pytest.mark.parametrize(
    ("view", "dtype", "options", "kernel"),
    [
        (np.s_[:], "float32", {}, "transpose"),
        (np.s_[:1], "float32", {"amounts": ((0, 0), (0, 0))}, "transpose"),
        (np.s_[:, :, :1], "float32", {}, "copy"),
        (np.s_[::2], "float32", {}, "copy"),
        (np.s_[::-1], "float32", {}, "copy"),
        (np.s_[:], "float16", {}, "copy"),
        (np.s_[:], "float32", {"amounts": ((1, -1),), "mode": "circular"}, "copy"),
    ],
)
def test_only_a_plain_change_of_layout_is_a_transpose(cuda, view, dtype, options, kernel):
    x = random_array((4, 3, 5, 6), "float32")
    expected = channels_last_memory(np.roll(x[view], int("mode" in options), -1).astype(dtype))
    destination = cuda.to_device(np.zeros_like(expected))
    run_steps(cuda.backend, elementwise.copy, cuda.to_device(x)[view], destination, **options)
    assert_identical(cuda.to_host(destination), expected)
    assert cuda.ran == [kernel]


def traffic_of(shape, dtype):
    with kernels_cu.count_traffic() as traffic:
        backend = context.backend_for(())
        source = backend.upload(numbered(shape, dtype))
        destination = backend.empty((shape[0], shape[2], shape[1]), source.dtype)
        run_steps(backend, elementwise.copy, source, destination.transpose(0, 2, 1))
    return traffic


@pytest.mark.parametrize("dtype", DTYPES[:2])
@pytest.mark.parametrize(
    ("shape", "most_wavefronts"),
    [((1, 192, 256), 1), ((1, 2688, 3), 2), ((1, 896, 9), 2), ((1, 3, 2688), 3), ((1, 49, 256), 3)],
)
def test_accesses_are_wide_coalesced_and_spread_over_the_banks(shape, most_wavefronts, dtype):
    traffic, size = traffic_of(shape, dtype), math.prod(shape) * np.dtype(dtype).itemsize
    for side in (traffic.global_loads, traffic.global_stores):
        assert (side.bytes, side.sectors) == (size, size // 32)
        assert side.requests <= 1.15 * size / 512
    assert traffic.shared_stores.conflicts == 0
    assert traffic.shared_loads.conflicts <= (most_wavefronts - 1) * traffic.shared_loads.requests


@pytest.mark.parametrize("shape", [(2**32, 2, 3), (1, 3, 2**32), (70_000, 384, 256)])
def test_the_grid_covers_more_than_2_to_the_31_elements(shape):
    dtype = np.dtype("float16")
    launch, (_, _, matrices, _), _ = transpose.step(
        *(Placement.dense("", shape, dtype, last) for last in (False, True))
    )
    assert matrices.item() == shape
    assert 1 <= launch.grid[0] * 8192 / math.prod(shape) < 1.05


@pytest.mark.gpu
@pytest.mark.huge
def test_more_than_2_to_the_31_elements(cuda):
    import cupy

    pattern = cupy.asarray(np.random.default_rng(0).integers(0, 2**15, (3, 384, 4096), np.int16))
    source = cupy.tile(pattern, (460, 1, 1))
    destination = cupy.zeros((1380, 4096, 384), "int16").transpose(0, 2, 1)
    run_steps(cuda.backend, elementwise.copy, source, destination)
    assert cuda.ran == ["transpose"]
    assert bool((destination[-3:] == pattern).all())
