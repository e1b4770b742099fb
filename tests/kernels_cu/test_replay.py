"""A repeated call skips planning, and must still behave as a first one does."""

import gc
import weakref

import numpy as np
import pytest

import kernels_cu
import refconv
from kernels_cu import replay
from kernels_cu.engine import CudaEngine


def integers(seed, *shapes, dtype=np.float32):
    rng = np.random.default_rng(seed)
    return [rng.integers(-4, 5, shape).astype(dtype) for shape in shapes]


@pytest.fixture
def planned(monkeypatch):
    """The calls that took the full path."""
    calls, run = [], CudaEngine.run
    monkeypatch.setattr(
        CudaEngine, "run", lambda *arguments: (calls.append(arguments[1]), run(*arguments))[1]
    )
    return calls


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


def test_recordings_hold_no_arrays_and_do_not_pile_up(cuda, monkeypatch):
    monkeypatch.setattr(replay, "_CAPACITY", 4)
    for length in range(3, 12):
        x, w = map(cuda.to_device, integers(0, (1, 1, length), (1, 1, 3)))
        y = kernels_cu.conv(x, w, algorithm="direct")
        assert 1 <= len(replay.recordings) <= 4
    alive = [weakref.ref(array) for array in (x, w, y)]
    del x, w, y
    gc.collect()
    assert [reference() for reference in alive] == [None] * 3
