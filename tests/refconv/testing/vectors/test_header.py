"""``python -m refconv export --header``."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

import refconv
from refconv.testing import cases
from refconv.testing.vectors.cli import main
from tests.libraries import slow

PROBE = """
#include "vectors.h"
const char* name(int i) { return i < REFCONV_CASES ? refconv_cases[i].name : NULL; }
const void* x(int i) { return refconv_cases[i].x; }
long first_wrong(int i, const refconv_x_t* y) { return refconv_first_wrong(refconv_cases + i, y); }
"""


def export(path, flags):
    return main(["export", str(path), "--header", *flags.split()])


@pytest.mark.parametrize("dtype", ["float16", slow("bfloat16"), "float32", slow("float64")])
def test_the_header_judges_as_verify_does_and_keeps_to_its_cap(tmp_path, dtype):
    compiler = shutil.which("cc") or pytest.skip("there is no C compiler")
    flags = f"--ranks 1 2 --dtypes {dtype} --bias --activation silu"
    flags += " --max-bytes 30000 --max-work 4000 --max-cases 40"
    assert export(tmp_path / "vectors.h", flags) == 0
    (tmp_path / "probe.c").write_text(PROBE)
    strict = ["-pedantic", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(
        [compiler, "-std=c99", *strict, "-shared", "-fPIC", "probe.c", "-o", "probe.so"],
        cwd=tmp_path,
        check=True,
    )
    subprocess.run([compiler, "-x", "c++", *strict, "-c", "probe.c"], cwd=tmp_path, check=True)
    sizes = subprocess.run(
        ["size", "probe.o"], cwd=tmp_path, capture_output=True, text=True
    ).stdout.splitlines()[1]
    assert 15_000 < sum(map(int, sizes.split()[:2])) <= 30_000

    probe = ctypes.CDLL(str(tmp_path / "probe.so"))
    probe.name.restype, probe.x.restype, probe.first_wrong.restype = (
        ctypes.c_char_p,
        ctypes.c_void_p,
        ctypes.c_long,
    )
    made = cases(ranks=(1, 2), dtypes=dtype, bias=True, activation="silu", max_work=4000, max_cases=40)
    stored = [case for case in made if any(probe.name(i) == str(case).encode() for i in range(len(made)))]
    assert len(stored) >= 8
    for number, case in enumerate(stored):
        x = case.arguments()[0]
        assert ctypes.string_at(probe.x(number), x.nbytes) == x.tobytes()
        y = case.run(refconv.conv)
        assert probe.first_wrong(number, y.ctypes) == -1
        right = y.flat[-1]
        for value in (
            np.nan,
            np.inf,
            -right,
            np.nextafter(right, y.dtype.type(9e3)),
            right * 1.001,
            right * 0.9,
        ):
            y.flat[-1] = value
            assert probe.first_wrong(number, y.ctypes) == (
                y.size - 1 if isinstance(case._judge(y), str) else -1
            )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--max-bytes 100", "no case fits"),
        ("--dtypes float16 float32", "one dtype"),
        ("--include non_finite", "cannot hold"),
        ("--weight-layout */", "weight_layout"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, capsys, flags, words):
    assert export(tmp_path / "vectors.h", f"--ranks 1 --max-cases 9 {flags}") == 2
    assert words in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "vectors.h").write_text("mine")
    assert (
        export(tmp_path / "vectors.h", "--max-cases 1")
        == export(tmp_path / "vectors.h/below", "--max-cases 1")
        == 2
    )
    assert (tmp_path / "vectors.h").read_text() == "mine"
