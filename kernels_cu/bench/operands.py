"""A case's arrays in one layout, and the public call on them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

import kernels_cu
from kernels_cu.bench.passes import CALLS
from kernels_cu.bench.workloads import Case
from refconv.arguments import Shape
from refconv.dtypes import Array

_PERIODS = {"x": 262_139, "dy": 262_133, "w": 262_127, "bias": 262_121, "residual": 262_111}
"""An array repeats a run of this many random values. They are different primes, so no two arrays fall
into step, and no index that is off by whole rows or channels finds the right value."""


@dataclass(frozen=True)
class Operands:
    case: Case
    layout: str
    arrays: dict[str, Array]

    @classmethod
    def random(cls, xp: Any, case: Case, layout: str, integers: bool = False) -> Operands:
        """Normal data in the case's dtype, or else -1, 0 and 1 as int8. ``xp`` is CuPy or NumPy."""
        dtype = "int8" if integers else case.dtype
        arrays = {
            name: _repeated(xp, _random_run(name, dtype), case.shape(name, layout))
            for name in case.operand_names
        }
        return cls(case, layout, arrays)

    def astype(self, dtype: str) -> Operands:
        return replace(self, arrays={name: array.astype(dtype) for name, array in self.arrays.items()})

    @property
    def arguments(self) -> tuple[Any, ...]:
        """The positional arguments of the call, and of its assert after the result."""
        case = self.case
        first, second = (self.arrays[name] for name in case.operand_names[:2])
        return (first, second) if case.op == "forward" else (first, second, case.shape("result", self.layout))

    @property
    def options(self) -> dict[str, Any]:
        case = self.case
        options = {**case.geometry, "layout": self.layout, "precision": case.precision}
        if case.epilogue:
            options.update({name: self.arrays[name] for name in case.addends}, activation=case.activation)
        return options

    def call(self) -> Callable[[], Array]:
        function = getattr(kernels_cu, CALLS[self.case.op])
        return partial(function, *self.arguments, **self.options, algorithm=self.case.algorithm)


@cache
def _random_run(name: str, dtype: str) -> Array:
    period = _PERIODS[name]
    rng = np.random.default_rng(period)
    return (rng.integers(-1, 2, period) if dtype == "int8" else rng.standard_normal(period)).astype(dtype)


def _repeated(xp: Any, run: Array, shape: Shape) -> Array:
    """Only the run crosses to the device, which fills the rest."""
    size = math.prod(shape)
    run = xp.asarray(run[:size])
    flat = xp.empty(size, run.dtype)
    repeats, rest = divmod(size, run.size)
    flat[: size - rest].reshape(repeats, run.size)[...] = run
    if rest:
        flat[size - rest :] = run[:rest]
    return flat.reshape(shape)
