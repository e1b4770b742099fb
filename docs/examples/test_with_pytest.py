"""One pytest test for each case."""

import pytest

from refconv import conv  # Import your own here.
from refconv.testing import Case, cases


@pytest.mark.parametrize("case", cases("forward", ranks=(2,), max_cases=50), ids=str)
def test_forward(case: Case) -> None:
    case.verify(conv(*case.arguments(), **case.options))
