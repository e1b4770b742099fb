"""``check`` on planted faults."""

import re
import textwrap

import numpy as np
import pytest

from refconv.testing import check
from tests.refconv.testing.planted import CORRECT, FAULTS


def run_check(planted, **limits):
    return check(planted.fn, planted.op, ranks=2, dtypes=planted.dtype, **limits)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * ("100,000" in name or at % 3 > 0))
        for at, name in enumerate(FAULTS)
    ],
)
def test_a_fault_is_caught_shrunk_and_named(name):
    planted = FAULTS[name]
    with pytest.raises(AssertionError) as failure:
        run_check(planted, exclude=["real_layers", "fast_paths", "combinations"])  # Small cases find these.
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
    assert run_check(CORRECT[name], max_cases=150).total == 150
