"""A case's arrays in one layout, and the public call on them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

import kernels_cu
from kernels_cu.bench import precompile
from kernels_cu.bench.workloads import Case
from kernels_cu.engine.bound_plan import BoundPlan
from kernels_cu.plan.steps import Plan
from kernels_cu.runtime import context
from refconv.arguments import Shape
from refconv.call import Addends
from refconv.dtypes import Array, DType
from refconv.passes import PASSES

_PERIODS = {"x": 262_139, "dy": 262_133, "w": 262_127, "bias": 262_121, "residual": 262_111}
"""An array repeats a run of this many random values. They are different primes, so no two arrays fall
into step, and no index that is off by whole rows or channels finds the right value."""


@dataclass(frozen=True)
class Operands:
    case: Case
    layout: str
    arrays: dict[str, Array]
    xp: Any = np

    @classmethod
    def random(cls, xp: Any, case: Case, layout: str, integers: bool = False) -> Operands:
        """Normal data in the case's dtype, or else -1, 0 and 1 as int8. ``xp`` is CuPy or NumPy."""
        return cls(case, layout, {}, xp)._filled("int8" if integers else case.dtype)

    def integers_as(self, dtype: str) -> Operands:
        """The values of ``random(integers=True)`` in another dtype."""
        return self._filled("int8", dtype)

    def _filled(self, drawn_as: str, dtype: str | None = None) -> Operands:
        runs = {
            name: _random_run(name, drawn_as).astype(dtype or drawn_as) for name in self.case.operand_names
        }
        arrays = {
            name: _repeated(self.xp, run, self.case.shape(name, self.layout)) for name, run in runs.items()
        }
        return replace(self, arrays=arrays)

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
        function = getattr(kernels_cu, PASSES[self.case.op].function)
        return partial(function, *self.arguments, **self.options, algorithm=self.case.algorithm)

    def result(self) -> Array:
        return self.call()()

    def planned_call(self, plan: Plan, poison: bool = False) -> Callable[[], Array]:
        """The call, by this plan instead of the dispatcher's. With ``poison``, new arrays start as NaN."""
        backend = context.backend_for(self.arguments)

        def poisoned(shape: Shape, dtype: DType) -> Array:
            array = backend.empty(shape, dtype)
            array.reshape(-1).view(np.uint8).fill(0xFF)
            return array

        given = *self.arguments[:2], *map(self.arrays.get, Addends._fields), None
        return partial(BoundPlan(backend, plan, poisoned if poison else None).run, given)

    def poisoned_result(self, plan: Plan | None = None) -> Array:
        """A pool would hand out the last call's right answer, which hides a missing store. This does not."""
        plan = plan or precompile.plan(self.case, self.layout, context.backend_for(self.arguments).device)
        return self.planned_call(plan, poison=True)()


@cache
def _random_run(name: str, dtype: str) -> Array:
    period = _PERIODS[name]
    rng = np.random.default_rng(period)
    if np.dtype(dtype).kind == "c":
        return rng.standard_normal(2 * period).view(complex).astype(dtype)
    return (rng.integers(-1, 2, period) if dtype == "int8" else rng.standard_normal(period)).astype(dtype)


def _repeated(xp: Any, run: Array, shape: Shape) -> Array:
    """Only the run crosses to the device, which fills the rest."""
    size, dtype = math.prod(shape), run.dtype
    run = xp.asarray(run[:size].view("int16" if dtype.itemsize == 2 else dtype))  # One kernel for 16 bits.
    flat = xp.empty(size, run.dtype)
    repeats, rest = divmod(size, run.size)
    flat[: size - rest].reshape(repeats, run.size)[...] = run
    if rest:
        flat[size - rest :] = run[:rest]
    return flat.view(dtype).reshape(shape)
