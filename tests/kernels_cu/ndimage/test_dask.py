"""Dask arrays: the lazy result is the whole array's, and memory does not grow with the volume."""

import runpy

import numpy as np
import pytest

from kernels_cu import ndimage
from tests.kernels_cu.ndimage.against_scipy import MODES, draw, image, ours
from tests.libraries import ROOT, slow

da = pytest.importorskip("dask.array")
Callback = pytest.importorskip("dask.callbacks").Callback

X = image(np.random.default_rng(0), (30, 44), "float32")


@pytest.mark.parametrize("mode", [*MODES[:5], ("wrap", "mirror")], ids=str)
@pytest.mark.parametrize("chunks", [(15, 22), slow(((1, 2, 14, 12, 1), 3))], ids=["thick", "thin"])
def test_the_result_is_the_whole_arrays(cuda, mode, chunks):
    lazy = da.from_array(X, chunks)
    for name, sigma in ("gaussian_filter", (9, 2)), ("gaussian_laplace", 1.5):
        result = getattr(ndimage, name)(lazy, sigma, mode=mode, cval=2)
        assert (result.chunks, result.dtype, cuda.ran) == (lazy.chunks, X.dtype, [])
        expected = ours(cuda, name, X, sigma, mode=mode, cval=2)
        np.testing.assert_array_equal(result.compute(num_workers=2), expected)
        cuda.launches.clear()


@pytest.mark.slow
@pytest.mark.parametrize("name", ndimage.__all__)
def test_drawn_calls(cuda, name):
    rng = np.random.default_rng(list(name.encode()))
    _, x, arguments, options = draw(rng, name, "float32", shapes=[(30, 44)])
    lazy = getattr(ndimage, name)(da.from_array(x, tuple(rng.integers(3, 20, 2))), *arguments, **options)
    np.testing.assert_array_equal(ours(cuda, name, x, *arguments, **options), lazy.compute(num_workers=2))


def test_errors_come_before_any_work(cuda):
    lazy = da.from_array(X, 10)
    with pytest.raises(RuntimeError, match="mode is"):
        ndimage.sobel(lazy, mode="edge")
    with pytest.raises(TypeError, match="give a dtype"):
        ndimage.sobel(lazy, output=X)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        ndimage.sobel(lazy[lazy[:, 0] > 0])
    assert ndimage.sobel(lazy[:0], output=float).compute().shape == (0, 44)


def test_different_filters_of_one_array_are_different_tasks(cuda):
    lazy, w = da.from_array(X, 22), np.array([1.0, 2, 3])
    first = ndimage.correlate1d(lazy, w)
    w *= 2
    once, twice = da.compute(first, ndimage.correlate1d(lazy, w), scheduler="synchronous")
    np.testing.assert_array_equal(2 * once, twice)


@pytest.mark.gpu
def test_chunks_on_the_gpu_stay_there(cuda, cupy):
    lazy = da.from_array(cupy.asarray(X), 15, asarray=False)
    result = ndimage.gaussian_laplace(lazy, 1, mode=("wrap", "nearest")).compute()
    assert isinstance(result, cupy.ndarray)
    np.testing.assert_array_equal(
        result.get(), ours(cuda, "gaussian_laplace", X, 1, mode=("wrap", "nearest"))
    )


@pytest.mark.slow
def test_zarr_to_zarr_on_two_worker_processes(cuda, tmp_path):
    distributed = pytest.importorskip("distributed")
    pytest.importorskip("zarr")
    x = image(np.random.default_rng(0), (24, 30, 44), "float32")
    da.from_array(x, (3, 15, 44)).to_zarr(tmp_path / "in.zarr")
    expected = ours(cuda, "gaussian_filter", x, 1.5, mode="wrap")
    cuda.launches.clear()
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        ndimage.gaussian_filter(da.from_zarr(tmp_path / "in.zarr"), 1.5, mode="wrap").to_zarr(
            tmp_path / "out.zarr"
        )
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert not cuda.ran
    np.testing.assert_array_equal(da.from_zarr(tmp_path / "out.zarr").compute(), expected)


@pytest.mark.slow
def test_the_guides_program(cuda, tmp_path, monkeypatch, capsys):
    pytest.importorskip("zarr")
    x, files = image(np.random.default_rng(0), (8, 30, 44), "float32"), [tmp_path / "in", tmp_path / "out"]
    da.from_array(x, (4, 15, 44)).to_zarr(files[0])
    monkeypatch.setattr("sys.argv", ["", *map(str, files)])
    expected = ours(cuda, "gaussian_filter", x, (1, 2, 2))
    runpy.run_path(str(ROOT / "docs/examples/zarr_to_zarr.py"))
    assert "100% Completed" in capsys.readouterr().out
    np.testing.assert_array_equal(da.from_zarr(files[1]).compute(), expected)


@pytest.mark.slow
def test_ten_times_the_volume_fits_in_the_same_few_chunks(cuda):
    def peak_bytes(layers):
        """Of all arrays that the scheduler holds at once. A view counts as the array that it keeps alive."""
        totals = []

        def note(key, result, graph, state, worker):
            arrays = [each for each in state["cache"].values() if isinstance(each, np.ndarray)]
            owners = [each.base if isinstance(each.base, np.ndarray) else each for each in arrays]
            totals.append(sum({id(each): each.nbytes for each in owners}.values()))

        volume = da.random.default_rng(0).random((8 * layers, 16, 32), np.float32, chunks=(8, 16, 32))
        with Callback(posttask=note):
            ndimage.gaussian_filter(volume, 0.5).max().compute(scheduler="synchronous")
        return max(totals)

    # Dask's order of work holds a few more chunks than the three that one result needs, and never more.
    for layers in 20, 200:
        assert peak_bytes(layers) < 8 * (8 * 16 * 32 * 4)
