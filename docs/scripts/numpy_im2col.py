"""Split the time of refconv's NumPy im2col into building the matrix and multiplying it.

Running needs ``threadpoolctl``. ``section`` turns the recorded file into a part of the performance page.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from support import records
from support.records import Record

import refconv
from kernels_cu.bench.operands import Operands
from kernels_cu.bench.passes import ASSERTS, CALLS
from kernels_cu.bench.table import Table
from kernels_cu.bench.workloads import Case
from refconv.algorithms import im2col
from refconv.call import PASSES

FORMAT = records.Format("refconv-numpy-im2col", 1)
RECORDED = Path("results/algorithms/numpy_im2col.json")

_COPIES = ("im2col", "col2im", "_side_by_side")
"""The module's functions that only move data. None calls another."""
_PROBLEMS = {
    **{f"3x3, 64 to {k}": ((2, 64, 56, 56), (k, 64, 3, 3), {"padding": 1}) for k in (4, 16, 64, 256)},
    "3x3, 512 to 512": ((8, 512, 7, 7), (512, 512, 3, 3), {"padding": 1}),
    "3x3, 32 groups of 4 to 4": ((2, 128, 56, 56), (128, 4, 3, 3), {"padding": 1, "groups": 32}),
    "7x7, 3 to 64, stride 2": ((2, 3, 224, 224), (64, 3, 7, 7), {"padding": 3, "stride": 2}),
    "3x3x3, 32 to 32": ((1, 32, 16, 32, 32), (32, 32, 3, 3, 3), {"padding": 1}),
}


def all_cases() -> list[Case]:
    return [Case("", name, op, "float64", *problem) for name, problem in _PROBLEMS.items() for op in PASSES]


@contextmanager
def _clocked(names: Sequence[str]) -> Iterator[Counter[str]]:
    """The nanoseconds spent in each of these functions of the module ``im2col``."""
    spent: Counter[str] = Counter()

    def timed(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        began = time.perf_counter_ns()
        result = function(*arguments)
        spent[name] += time.perf_counter_ns() - began
        return result

    replacements: dict[str, Any] = {name: partial(timed, name, getattr(im2col, name)) for name in names}
    with mock.patch.multiple(im2col, **replacements):
        yield spent


def measure(case: Case, rounds: int) -> dict[str, Any]:
    """Each part keeps its least time, as disturbances only add to it."""
    operands = Operands.random(np, case, "channels_first")
    call = partial(getattr(refconv, CALLS[case.op]), *operands.arguments, **case.geometry, algorithm="im2col")
    ASSERTS[case.op](call(), *operands.arguments, **case.geometry, sample=16)
    copies, products = [], []
    for _ in range(rounds):
        with _clocked((*_COPIES, case.op)) as spent:
            call()
        copies.append(sum(spent[name] for name in _COPIES))
        products.append(spent[case.op] - copies[-1])
    described = {key: getattr(case, key) for key in ("name", "op", "dtype", "x_shape", "w_shape", "options")}
    return {**described, "copy_us": min(copies) / 1e3, "gemm_us": min(products) / 1e3}


def record(cases: Sequence[Case], rounds: int, file: Path) -> None:
    import threadpoolctl

    head = records.cpu_head() | {"rounds": rounds}
    with threadpoolctl.threadpool_limits(1):
        FORMAT.write(file, head, [measure(case, rounds) for case in cases])


def table(recording: Record) -> Table:
    rows: dict[tuple[str, str], list[str]] = {}
    for case in recording["cases"]:
        copy, gemm = case["copy_us"] / 1e3, case["gemm_us"] / 1e3
        cells = rows.setdefault((case["name"], str(tuple(case["x_shape"]))), [])
        cells.append(f"{copy:.1f} / {gemm:.1f} = {copy / gemm:.2f}x")
    passes = dict.fromkeys(case["op"] for case in recording["cases"])
    return Table(["filter", "x", *passes], [[*key, *cells] for key, cells in rows.items()], text_columns=2)


def section(docs: Path) -> str:
    recording = FORMAT.load(docs / RECORDED)
    return (
        f"One thread of {records.machine(recording)}. {records.download(RECORDED)}.\n\n"
        f"Milliseconds, copy / GEMM, each the least of {recording['rounds']}:\n\n"
        f"{table(recording).markdown()}"
    )


def main(arguments: Sequence[str] | None = None) -> None:
    file = records.parser(__doc__, RECORDED).parse_args(arguments).file
    file.parent.mkdir(parents=True, exist_ok=True)
    record(all_cases(), 15, file)
    print(table(FORMAT.load(file)).text())


if __name__ == "__main__":
    main()
