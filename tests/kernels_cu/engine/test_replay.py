"""A repeated call skips planning, and must still behave as a first one does."""

import enum
import gc
import weakref

import numpy as np
import pytest

import kernels_cu
import refconv
from kernels_cu.dispatch import planner
from kernels_cu.engine import cuda_engine


def integers(seed, *shapes, dtype=np.float32):
    rng = np.random.default_rng(seed)
    return [rng.integers(-4, 5, shape).astype(dtype) for shape in shapes]


@pytest.fixture
def planned(monkeypatch):
    """The calls that were planned."""
    calls, plan = [], planner.plan
    monkeypatch.setattr(planner, "plan", lambda *arguments: (calls.append(arguments[0]), plan(*arguments))[1])
    return calls


@pytest.mark.parametrize("swapped", ["x", "w", "bias", "residual"])
def test_a_repeated_call_converts_the_byte_order_again(cuda, swapped):
    arrays = dict(zip(("x", "w", "bias", "residual"), integers(0, (1, 2, 6), (2, 2, 3), 2, (1, 2, 4))))
    expected = refconv.conv(**arrays)
    arrays[swapped] = arrays[swapped].astype(np.dtype(np.float32).newbyteorder())
    for _ in range(2):
        assert np.array_equal(cuda.conv(**arrays, algorithm="direct"), expected)


@pytest.mark.parametrize("options", [{"padding": 1}, {"padding": [1, [1, 1]], "padding_mode": "reflect"}])
def test_a_replay_works_on_its_own_arrays(cuda, planned, options):
    options = {**options, "groups": 2}
    for seed in range(3):
        x, dy, w, bias = integers(seed, (9, 2, 40, 40), (9, 2, 40, 40), (2, 1, 3, 3), 2)
        for name, arguments, more in (
            ("conv", (x, w, bias), {"residual": dy}),
            ("conv_grad_input", (dy, w, x.shape), {}),
            ("conv_grad_weight", (dy, x, w.shape), {}),
        ):
            got, expected = (getattr(lib, name)(*arguments, **options, **more) for lib in (cuda, refconv))
            assert np.array_equal(got, expected)
    assert len(planned) == 3


def test_any_change_to_a_call_is_seen(cuda):
    x, w, bias, wider = integers(0, (2, 2, 8), (2, 1, 1), 2, (2, 2, 16))
    shifted = np.append(x.flat[:1], x)[1:].reshape(x.shape)
    calls = [
        ((x, w), {}),
        ((x, w, bias), {}),
        ((x, w), {"residual": x + 1}),
        ((x, w), {"stride": 2}),
        ((x, w), {"activation": "relu"}),
        ((x.astype(np.float16), w), {}),
        ((wider[..., ::2], w), {}),
        ((shifted, w), {}),
    ]
    for arguments, options in calls * 2:
        got, expected = (lib.conv(*arguments, groups=2, **options) for lib in (cuda, refconv))
        assert np.array_equal(got, expected)


@pytest.mark.parametrize("stride", [(1.0,), (True,), 1.0, True])
def test_an_option_that_only_equals_a_good_one_is_still_refused(cuda, stride):
    x, w = integers(0, (1, 1, 8), (1, 1, 3))
    for good in (1, (1,)):
        cuda.conv(x, w, stride=good)
    with pytest.raises(TypeError, match="stride"):
        cuda.conv(x, w, stride=stride)


@pytest.mark.parametrize("flip", [False, True])
def test_operands_that_overlap_in_one_call_are_not_confused_in_the_next(cuda, flip):
    x, w = map(cuda.to_device, integers(0, (1, 1, 8), (1, 1, 8)))
    view = (lambda array: array[..., ::-1]) if flip else (lambda array: array)
    kernels_cu.conv(x, view(x), flip=flip, algorithm="direct")
    y = kernels_cu.conv(x, view(w), flip=flip, algorithm="direct")
    assert cuda.to_host(y).item() == (cuda.to_host(x) * cuda.to_host(w)).sum()


def test_replays_hold_no_arrays_and_do_not_pile_up(cuda, monkeypatch):
    monkeypatch.setattr(cuda_engine, "_CAPACITY", 4)
    for length in range(3, 12):
        x, w = map(cuda.to_device, integers(0, (1, 1, length), (1, 1, 3)))
        y = kernels_cu.conv(x, w, algorithm="direct")
        assert 1 <= len(cuda_engine.replays) <= 4
    alive = [weakref.ref(array) for array in (x, w, y)]
    del x, w, y
    gc.collect()
    assert [reference() for reference in alive] == [None] * 3


def channels_last_view(array):
    return np.ascontiguousarray(array.transpose(0, 2, 1)).transpose(0, 2, 1)


@pytest.mark.parametrize("algorithm", ["direct", "im2col"])
@pytest.mark.parametrize(
    ("view", "options"),
    [
        (np.asarray, {"flip": True}),
        (np.asarray, {"layout": "channels_last", "flip": True, "dtype": np.float32}),
        (channels_last_view, {"stride": np.int64(1)}),
        (lambda array: array[0], {}),
    ],
    ids=["flip", "channels_last", "view", "unbatched"],
)
def test_calls_that_make_views_are_replayed(cuda, planned, view, options, algorithm):
    options = {**options, "padding": 1, "algorithm": algorithm}
    strides = []
    for seed in range(2):
        x, dy, w, bias = integers(seed, (2, 3, 3), (2, 3, 3), (3, 3, 3), 3)
        x, dy = view(x), view(dy)
        for name, arguments, more in (
            ("conv", (x, w, bias), {"residual": dy, "activation": "relu"}),
            ("conv_grad_input", (dy, w, x.shape), {}),
            ("conv_grad_weight", (dy, x, w.shape), {}),
        ):
            got, expected = (getattr(lib, name)(*arguments, **options, **more) for lib in (cuda, refconv))
            assert np.array_equal(got, expected)
            strides.append(got.strides)
    assert (len(planned), strides[:3]) == (3, strides[3:])


@pytest.mark.parametrize("step", [1, -1])
def test_out_is_replayed_but_never_onto_an_operand(cuda, planned, step):
    """Every call has the same key. Only the distance from x to out differs."""
    values, w = integers(0, (1, 1, 40), (1, 1, 1))
    for start in (0, 8, 12, 16, 20, 24, 32):
        buffer = cuda.to_device(values.copy())
        x, out = buffer[..., 16:24], buffer[..., start : start + 8][..., ::step]
        expected = values.copy()
        if abs(start - 16) < 8:
            with pytest.raises(ValueError, match="out overlaps"):
                kernels_cu.conv(x, cuda.to_device(w), algorithm="direct", out=out)
        else:
            assert kernels_cu.conv(x, cuda.to_device(w), algorithm="direct", out=out) is out
            expected[..., start : start + 8] = (w * values[..., 16:24])[..., ::step]
        assert np.array_equal(cuda.to_host(buffer), expected)
    assert len(planned) == 1


def test_a_read_only_out_is_refused_after_a_good_one():
    x, w, out = integers(0, (1, 1, 8), (1, 1, 1), (1, 1, 8))
    with kernels_cu.emulate():
        kernels_cu.conv(x, w, algorithm="direct", out=out)
        out.flags.writeable = False
        with pytest.raises(ValueError, match="out is read-only"):
            kernels_cu.conv(x, w, algorithm="direct", out=out)


def test_one_array_in_two_roles_does_not_confuse_the_next_call(cuda, planned):
    host = integers(0, (1, 1, 8), (1, 1, 8), (1, 1, 1))
    arrays = list(map(cuda.to_device, host))
    for x, residual in ((0, 0), (1, 1), (0, 1), (1, 0), (0, 0)):
        y = kernels_cu.conv(arrays[x], arrays[2], residual=arrays[residual], algorithm="direct")
        assert np.array_equal(cuda.to_host(y), host[x] * host[2] + host[residual])
    assert len(planned) == 1


def test_numpy_scalars_with_the_same_bytes_are_not_confused(cuda):
    x, w = integers(0, (1, 1, 8), (1, 1, 3))
    cuda.conv(x, w, padding=np.int64(0), algorithm="direct")
    with pytest.raises(TypeError, match="padding"):
        cuda.conv(x, w, padding=np.float64(0), algorithm="direct")


@pytest.mark.parametrize("view", [np.asarray, channels_last_view])
def test_a_training_step_is_replayed_on_its_own_arrays(cuda, monkeypatch, view):
    for seed in range(3):
        x, residual, dy, w, bias = integers(seed, *[(2, 3, 5)] * 3, (3, 3, 3), 3)
        options = {"residual": view(residual), "activation": "relu", "padding": 1, "algorithm": "direct"}
        got, expected = (lib.conv_vjp(view(x), w, bias, **options) for lib in (cuda, refconv))
        assert np.array_equal(got[0], expected[0])
        for ours, right in zip(got[1](view(dy)), expected[1](dy), strict=True):
            assert np.array_equal(ours, right)
        monkeypatch.setattr(cuda.backend, "bind", None)  # From now on, only a replay can launch.


def test_a_replayed_bias_gradient_still_refuses_an_out_that_overlaps(cuda):
    buffer = cuda.to_device(np.ones(24, np.float32))
    dy = buffer[:16].reshape(1, 4, 4)
    assert cuda.to_host(kernels_cu.conv_grad_bias(dy, out=buffer[16:20])).tolist() == [4] * 4
    with pytest.raises(ValueError, match="out overlaps dy"):
        kernels_cu.conv_grad_bias(dy, out=buffer[12:16])


class Size(enum.IntEnum):
    ONE = 1


@pytest.mark.parametrize("stride", [np.int8(1), np.array([1]), Size.ONE, [np.uint64(1)]], ids=repr)
def test_an_option_is_replayed_however_it_is_written(cuda, planned, stride):
    x, w = integers(0, (1, 1, 8), (1, 1, 3))
    for weights in (w, w.tolist(), w):
        assert np.array_equal(cuda.conv(x, weights, stride=stride, algorithm="direct"), refconv.conv(x, w))
    assert len(planned) == 1


@pytest.mark.parametrize(
    "name", [n for n in kernels_cu.__all__ if n[:4] == "conv" and n[-3:] not in ("vjp", "ias")]
)
def test_a_repeated_call_is_not_even_checked_again(cuda, monkeypatch, name):
    """All but the calls of several steps take the shortcut, with every option that they have."""
    shape = (1, 1, *[1] * int(name[-2] if name.endswith("d") else 1))
    arguments = *integers(0, shape, shape), *[shape] * ("grad" in name)
    first = getattr(cuda, name)(*arguments, algorithm="direct", dtype="float32")
    monkeypatch.setattr(refconv.core, "checked", None)
    assert getattr(cuda, name)(*arguments, algorithm="direct", dtype="float32") == first
