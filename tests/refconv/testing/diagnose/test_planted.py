"""``check`` on planted faults, and beside it what ``allclose`` makes of them."""

import re
import textwrap

import numpy as np
import pytest

import refconv
from refconv.testing import Case, cases, check
from tests.cases import CALLS
from tests.libraries import ROOT
from tests.refconv.testing.planted import CORRECT, FAULTS


def run_check(planted):
    return check(planted.fn, planted.op, ranks=2, dtypes=planted.dtype)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * ("100,000" in name)) for name in FAULTS]
)
def test_a_fault_is_caught_shrunk_and_named(name):
    planted = FAULTS[name]
    with pytest.raises(AssertionError) as failure:
        run_check(planted)
    message = str(failure.value)
    causes = re.findall(r"^(?:likely cause|\s+or): ([^(]+) \(", message, re.MULTILINE)
    assert causes == ([planted.cause] if planted.cause else []), message

    code = textwrap.dedent(re.search(r"    from refconv.*?\n\n", message, re.DOTALL)[0])
    names = {"fn": planted.fn}
    with pytest.raises(AssertionError, match=r"is wrong in|has shape"):
        exec(code, names)
    if "100,000" not in name:
        assert np.prod(names["case"].x_shape) <= 150, message


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (at % 6 > 0)) for at, name in enumerate(CORRECT)]
)
def test_correct_arithmetic_raises_no_alarm(name):
    assert run_check(CORRECT[name]).total > 250


# (rtol, atol) of torch.testing.assert_close, and the pair that people reach for when those fail.
TOLERANCES = {
    "PyTorch's defaults": {"float32": (1.3e-6, 1e-5), "float16": (1e-3, 1e-5), "bfloat16": (1.6e-2, 1e-5)},
    "1e-2": dict.fromkeys(("float32", "float16", "bfloat16"), (1e-2, 1e-2)),
}


def friendly_calls(planted):
    """Three ordinary layers on standard normal data."""
    rng = np.random.default_rng(0)
    for x_shape, w_shape, stride, groups in (
        ((2, 3, 32, 32), (16, 3, 3, 3), 1, 1),
        ((2, 64, 16, 16), (64, 64, 3, 3), 2, 1),
        ((2, 32, 16, 16), (32, 1, 3, 3), 1, 32),
    ):
        geometry = {"stride": (stride,) * 2, "padding": ((1, 1),) * 2, "dilation": (1, 1), "groups": groups}
        first, second, *shape = Case(planted.op, x_shape=x_shape, w_shape=w_shape, **geometry).arguments()
        yield (
            [*(rng.standard_normal(a.shape).astype(planted.dtype) for a in (first, second)), *shape],
            geometry,
        )


def checks_calls(planted):
    return ((case.arguments(), case.options) for case in cases(planted.op, ranks=2, dtypes=planted.dtype))


def allclose_objects(planted, calls, tolerances):
    rtol, atol = tolerances[planted.dtype]
    for arguments, geometry in calls(planted):
        got = planted.fn(*arguments, **geometry).astype(float)
        exact = getattr(refconv, CALLS[planted.op])(*arguments, **geometry).astype(float)
        if got.shape != exact.shape or not np.allclose(got, exact, rtol, atol):
            return True
    return False


@pytest.mark.slow
@pytest.mark.parametrize("tolerance", TOLERANCES)
@pytest.mark.parametrize(
    ("where", "calls"), [("three ordinary layers", friendly_calls), ("the cases of `check`", checks_calls)]
)
def test_the_documented_score_of_allclose(where, calls, tolerance):
    caught, alarms = (
        sum(allclose_objects(planted, calls, TOLERANCES[tolerance]) for planted in suite.values())
        for suite in (FAULTS, CORRECT)
    )
    page = (ROOT / "docs/check.md").read_text()
    assert (
        f"| `allclose`, {tolerance} | {where} | {caught} of {len(FAULTS)} | {alarms} of {len(CORRECT)} |"
        in page
    )
    assert f"| `check` | its own cases | {len(FAULTS)} of {len(FAULTS)} | 0 of {len(CORRECT)} |" in page
