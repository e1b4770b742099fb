"""The host's side of ``include/epilogue.cuh`` and ``include/activations.cuh``."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from kernels_cu.plan.placement import Placement
from kernels_cu.plan.steps import Step
from kernels_cu.plan.structs import struct
from kernels_cu.runtime.elements import accumulator, type_name
from kernels_cu.runtime.kernel import Kernel, Launch, headers_in
from refconv import activations
from refconv.activations import Choice
from refconv.call import Call
from refconv.dtypes import DType

_SCALED = -1
"""The C++ ``kScaled``."""


@cache
def activation_codes() -> dict[str, int]:
    """The number of each activation that has a device function, as the header gives it."""
    found = re.findall(r'struct Activation<(\d+)> \{  // "(\w+)"', headers_in("include")["activations.cuh"])
    return {name: int(code) for code, name in found}


def activation_code(activation: Choice | None) -> int:
    name = activation and activations.name_of(activation)
    if name is not None and name not in activation_codes():
        raise NotImplementedError(f"the activation {name!r} has no device function in activations.cuh")
    return 0 if name is None else activation_codes()[name]


def leak_of(activation: Choice | None) -> float:
    return float((activation and activations.row_of(activation).leak) or 0)


def slope_dtype(call: Call) -> DType:
    """What a pullback needs of the activation's slopes: a mask, 16 bits if allowed, or all their bits."""
    assert call.activation
    if activations.row_of(call.activation).leak is not None:
        return np.dtype(bool)
    return call.promoted if call.precision == "mixed" else accumulator(call.promoted)


@lru_cache(maxsize=4096)
def _compiled_for(kernel: Kernel, code: int, slope: str) -> Kernel:
    macros = f"#define REFCONV_ACTIVATION {code}\n#define REFCONV_SLOPE {slope}\n#line 1\n"
    return replace(kernel, source=macros + kernel.source)


class Epilogue(NamedTuple):
    """``activation(sum + bias + residual)``, for sums of products of ``dtype``."""

    dtype: DType
    bias: Placement | None = None
    residual: Placement | None = None
    """It is the result itself if it has the result's buffer."""
    activation: Choice | None = None
    slopes: Placement | None = None
    """Where to keep the activation's slopes. It has the result's element strides, and so has the residual."""
    factor: Placement | None = None
    """One number that multiplies every sum, in the place of an activation."""

    @property
    def is_empty(self) -> bool:
        return self == Epilogue(self.dtype)

    @property
    def _code(self) -> int:
        return _SCALED if self.factor else activation_code(self.activation)

    @property
    def arguments(self) -> tuple[Any, ...]:
        """A kernel's parameters ``bias``, ``residual``, ``slopes`` and ``flags``."""
        flags = struct(
            activation=self._code,
            wide_bias=self.bias is not None and self.bias.dtype != self.dtype,
            wide_residual=self.residual is not None and self.residual.dtype != self.dtype,
            leak=np.float64(leak_of(self.activation)),
        )
        return self.bias, self.residual, self.slopes or self.factor, flags

    def compiled_into(self, step: Step) -> Step:
        """If the step takes these :attr:`arguments`, its kernel gets what is not a run-time choice."""
        if self.activation in (None, "relu") and not (self.slopes or self.factor):
            return step
        flags = self.arguments[-1]
        if not isinstance(step.work, Launch) or not any(
            isinstance(item, np.void) and item.dtype == flags.dtype and item == flags
            for item in step.arguments
        ):
            return step
        slope = type_name(self.slopes.dtype) if self.slopes else "void"
        kernel = _compiled_for(step.work.kernel, self._code, slope)
        return step._replace(work=replace(step.work, kernel=kernel))
