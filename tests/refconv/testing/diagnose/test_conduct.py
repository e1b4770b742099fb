"""What ``check`` sees besides the result: crashes, hangs, stray writes, and many failures at once."""

import multiprocessing
import os
import re
import signal
import time
import warnings

import numpy as np
import pytest

import refconv
from refconv.testing import Case, WeakCheckWarning, check
from tests.refconv.testing.stand_ins import CupyArray

FEW = {"ranks": 1, "max_cases": 30}
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:RuntimeWarning")  # JAX's, if another test loaded it


def case_in(text):
    return eval(re.search(r"case = (Case\(.*?\))\n *case\.verify", text, re.DOTALL)[1], {"Case": Case})


def beyond_4_filters(action):
    def fn(x, w, **geometry):
        if len(w) > 4:
            action()
        return refconv.conv(x, w, **geometry)

    return fn


@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize("to_device", [None, CupyArray])
def test_a_modified_operand_fails(place, to_device):
    def fn(*operands, **geometry):
        arrays = [getattr(operand, "_values", operand) for operand in operands]
        y = refconv.conv(*arrays, **geometry)
        arrays[place].flat[-1] += 1
        return y

    with pytest.raises(
        AssertionError, match=f"right, but it modified its operand {['x', 'w', 'bias'][place]}"
    ):
        check(fn, bias=True, to_device=to_device, **FEW)


def test_an_opaque_handle_and_a_residual_added_in_place_are_allowed():
    def fn(x, w, residual, **geometry):
        residual[...] = refconv.conv(x, w, residual=residual, **geometry)
        return residual

    assert check(fn, residual=True, **FEW).total == 30
    assert (
        check(lambda x, w: refconv.conv(x(), w()), to_device=lambda array: lambda: array, **FEW).total == 30
    )


def test_warnings():
    def only_one_tap(x, w):
        if w.shape[2] > 1:
            raise NotImplementedError
        return refconv.conv(x, w)

    def wide(x, w):
        return refconv.conv(x, w, dtype="float32")

    with pytest.warns(WeakCheckWarning, match=r"skipped \d+ of 30"):
        check(only_one_tap, **FEW)
    with pytest.warns(WeakCheckWarning, match="operands are float16, but the result is float32"):
        check(wide, dtypes="float16", **FEW)
    with pytest.warns(WeakCheckWarning, match="more bits"):
        check(wide, dtype="bfloat16", max_work=200, **FEW)
    with warnings.catch_warnings(action="error"):
        check(wide, dtypes="float16", dtype="float32", **FEW)
        check(lambda x, w: refconv.conv(x, w, dtype="bfloat16").astype("f4"), dtype="bfloat16", **FEW)


@pytest.mark.parametrize("isolate", [False, True])
def test_an_exception_is_shrunk(isolate):
    with pytest.raises(ZeroDivisionError) as error:
        check(beyond_4_filters(lambda: 1 / 0), groups=1, isolate=isolate, **FEW)
    assert case_in(error.value.__notes__[-1]).w_shape == (5, 1, 1)


def test_an_exception_that_spoils_every_later_call_is_not_shrunk():
    spoilt = []

    def fn(x, w):
        if spoilt or len(w) > 4:
            spoilt.append(w.shape)
            raise RuntimeError("an illegal memory access")
        return refconv.conv(x, w)

    with pytest.raises(RuntimeError) as error:
        check(fn, **FEW)
    assert case_in(error.value.__notes__[-1]).w_shape == spoilt[0]


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "killed by SIGKILL"),
        (lambda: os._exit(0), "exited with status 0"),
    ],
)
def test_a_crash_is_a_failure_with_its_smallest_case(action, words):
    with pytest.raises(AssertionError, match=words) as error:
        check(beyond_4_filters(action), groups=1, isolate=True, **FEW)
    assert case_in(str(error.value)).w_shape == (5, 1, 1)
    assert not multiprocessing.active_children()


@pytest.mark.slow
def test_a_hang_is_a_failure():
    with pytest.raises(AssertionError, match="did not return within 2 s") as error:
        check(beyond_4_filters(lambda: time.sleep(600)), isolate=True, timeout=2, **FEW)
    assert case_in(str(error.value)).w_shape[0] > 4
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("isolate", [True, pytest.param("spawn", marks=pytest.mark.slow)])
def test_isolation_changes_no_verdict(isolate):
    assert check(refconv.conv, isolate=isolate, timeout=60, **FEW) == check(refconv.conv, **FEW)


@pytest.mark.slow
def test_keep_going_lists_every_failure_by_cause():
    def fn(x, w, groups, dilation, **geometry):
        if groups > 1:
            raise KeyError("groups")
        y = refconv.conv(x, w, dilation=dilation, flip=dilation != (1,), **geometry)
        return y + (len(x) == 1 and dilation == (1,))

    with pytest.raises(AssertionError) as error:
        check(fn, keep_going=True, ranks=1, max_cases=60)
    text = str(error.value)
    counts = re.findall(r"^\d\. In (\d+) of them, (.*)", text, re.MULTILINE)
    assert sorted(title[:21] for _, title in counts if "KeyError at" not in title) == [
        "a wrong result. No mi",
        "likely cause: flipped",
    ]
    assert len(counts) == 3
    total = int(re.match(r"forward failed in (\d+) of 60", text)[1])
    assert (
        total == sum(int(count) for count, _ in counts) == len(re.findall(r"^ +forward-", text, re.MULTILINE))
    )


def test_a_small_case_prints_its_numbers():
    with pytest.raises(AssertionError) as error:
        check(lambda x, w: refconv.conv(x, w, flip=True), **FEW)
    shown = {
        name: np.float32(eval(text))
        for name, text in re.findall(r"^  (\w+) = (.*)", str(error.value), re.MULTILINE)
    }
    np.testing.assert_array_equal(shown["x"], case_in(str(error.value)).arguments()[0])
    np.testing.assert_allclose(shown["expected"], refconv.conv(shown["x"], shown["w"]), rtol=1e-6)
    np.testing.assert_array_equal(shown["y"], refconv.conv(shown["x"], shown["w"], flip=True))


def writes(offset=None, accumulates=False):
    def fn(x, w, out, **geometry):
        out[...] = refconv.conv(x, w, **geometry) + (out if accumulates else 0)
        if offset is not None:  # within the guards
            start = (out.ctypes.data - out.base.ctypes.data) // out.itemsize
            out.base[start + (offset if offset < 0 else out.size + offset)] += 1

    return fn


def test_out_is_poisoned_and_guarded():
    assert check(writes(), dtypes=["float16", "int8"], **FEW).total == 30
    for fn, words in [
        (writes(0), "past the end"),
        (writes(-1), "before the start"),
        (writes(None, True), "is nan"),
    ]:
        with pytest.raises(AssertionError, match=words):
            check(fn, **FEW)


def test_an_optional_out_is_passed_only_on_request():
    given = []

    def fn(x, w, out=None):
        given.append(out is not None)
        return np.positive(refconv.conv(x, w), out=out)

    for out in (None, True):
        check(fn, ranks=1, max_cases=1, out=out)
    assert given == [False, True]
