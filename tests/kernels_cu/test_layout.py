"""The package's layout. import-linter holds the order of its imports."""

import re
from pathlib import Path

import kernels_cu
from kernels_cu.algorithms import ALGORITHMS

PACKAGE = Path(kernels_cu.__file__).parent


def test_the_root_holds_only_the_entry_points():
    assert {path.name for path in PACKAGE.glob("*.py")} == {"__init__.py", "__main__.py"}


def test_each_folder_of_algorithms_is_registered():
    """``separable`` takes a filter as factors, so only ``ndimage`` can use it."""
    folders = {path.parent.name for path in PACKAGE.glob("algorithms/*/__init__.py")}
    assert folders == {*ALGORITHMS, "separable"}


def test_cuda_files_include_only_their_own_folder_and_the_shared_one():
    for path in (*PACKAGE.rglob("*.cu"), *PACKAGE.rglob("*.cuh")):
        for name in re.findall(r'#include "(.*)"', path.read_text("utf-8")):
            assert (path.parent / name).exists() or (PACKAGE / "include" / name).exists(), (path, name)
