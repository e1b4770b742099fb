"""The emulator's sector counts, beside those that Nsight Compute recorded."""

import re

import pytest

from docs.scripts import nsight_sectors
from kernels_cu.bench.studies import sectors
from tests.libraries import ROOT


@pytest.mark.parametrize("name", nsight_sectors.STAGES)
def test_the_emulator_is_within_a_tenth_of_the_profiler(name):
    table = (ROOT / "docs/results/nsight_sectors.md").read_text()
    row = re.search(rf"^\| `{name}` \|(.*)\|$", table, re.MULTILINE)[1]
    loads, profiled_loads, stores, profiled_stores = map(int, row.split("|"))
    assert sectors.emulated(*nsight_sectors.STAGES[name]) == (loads, stores)
    assert (loads, stores) == pytest.approx((profiled_loads, profiled_stores), rel=0.1)
