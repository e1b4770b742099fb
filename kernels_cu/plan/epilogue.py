"""The host's side of ``include/epilogue.cuh`` and ``include/activations.cuh``."""

from __future__ import annotations

import re
from functools import cache
from typing import Any, NamedTuple

from kernels_cu.plan.placement import Placement
from kernels_cu.plan.structs import struct
from kernels_cu.runtime.kernel import headers_in
from refconv.dtypes import DType


@cache
def activation_codes() -> dict[str, int]:
    """The number of each activation that has a device function, as the header gives it."""
    found = re.findall(r'struct Activation<(\d+)> \{  // "(\w+)"', headers_in("include")["activations.cuh"])
    return {name: int(code) for code, name in found}


def activation_code(name: str | None) -> int:
    if name is not None and name not in activation_codes():
        raise NotImplementedError(f"the activation {name!r} has no device function in activations.cuh")
    return 0 if name is None else activation_codes()[name]


class Epilogue(NamedTuple):
    """``activation(sum + bias + residual)``, for sums of products of ``dtype``."""

    dtype: DType
    bias: Placement | None = None
    residual: Placement | None = None
    activation: str | None = None

    @property
    def is_empty(self) -> bool:
        return self == Epilogue(self.dtype)

    @property
    def arguments(self) -> tuple[Any, ...]:
        """A kernel's parameters ``bias``, ``residual`` and ``flags``."""
        flags = struct(
            activation=activation_code(self.activation),
            wide_bias=self.bias is not None and self.bias.dtype != self.dtype,
            wide_residual=self.residual is not None and self.residual.dtype != self.dtype,
        )
        return self.bias, self.residual, flags
