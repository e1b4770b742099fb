"""Split the time of refconv's NumPy im2col into the copy and the product. It needs ``threadpoolctl``."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import refconv
from kernels_cu.bench import harness
from kernels_cu.bench.operands import Operands
from kernels_cu.bench.passes import ASSERTS
from kernels_cu.bench.storage import Format, Record
from kernels_cu.bench.workloads import Case
from refconv.algorithms import im2col
from refconv.passes import PASSES

FORMAT = Format("refconv-numpy-im2col", 1)
_ROUNDS = 15

_COPIES = ("im2col", "col2im", "_side_by_side")
"""The module's functions that only move data. None calls another."""
_PROBLEMS = {
    **{f"3x3, 64 to {k}": ((2, 64, 56, 56), (k, 64, 3, 3), {"padding": 1}) for k in (4, 16, 64, 256)},
    "3x3, 512 to 512": ((8, 512, 7, 7), (512, 512, 3, 3), {"padding": 1}),
    "3x3, 32 groups of 4 to 4": ((2, 128, 56, 56), (128, 4, 3, 3), {"padding": 1, "groups": 32}),
    "7x7, 3 to 64, stride 2": ((2, 3, 224, 224), (64, 3, 7, 7), {"padding": 3, "stride": 2}),
    "3x3x3, 32 to 32": ((1, 32, 16, 32, 32), (32, 32, 3, 3, 3), {"padding": 1}),
}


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
    call = partial(
        getattr(refconv, PASSES[case.op].function), *operands.arguments, **case.geometry, algorithm="im2col"
    )
    ASSERTS[case.op](call(), *operands.arguments, **case.geometry, sample=16)
    copies, products = [], []
    for _ in range(rounds):
        with _clocked((*_COPIES, case.op)) as spent:
            call()
        copies.append(sum(spent[name] for name in _COPIES))
        products.append(spent[case.op] - copies[-1])
    head = harness.described(case, "name", "op", "dtype", "x_shape", "w_shape", "options")
    return {**head, "copy_us": min(copies) / 1e3, "gemm_us": min(products) / 1e3}


def main(arguments: Sequence[str] | None = None) -> Record:
    import threadpoolctl

    file = harness.command_line(__doc__).parse_args(arguments).file
    file.parent.mkdir(parents=True, exist_ok=True)
    cases = [Case("", name, op, "float64", *problem) for name, problem in _PROBLEMS.items() for op in PASSES]
    head = harness.heading(None) | {"rounds": _ROUNDS}
    with threadpoolctl.threadpool_limits(1):
        return harness.keep(FORMAT, file, head, [measure(case, _ROUNDS) for case in cases])
