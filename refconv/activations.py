"""The table of activations. Each row has a twin in ``kernels_cu/include/activations.cuh``."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]


class Activation(NamedTuple):
    """A function of z, the sum with its bias and residual. A NaN in z stays a NaN."""

    value: Callable[[Values], Values]
    gradient: Callable[[Values, Values], Values]
    """Of dy and z: dy times the slope at z."""
    error: Callable[[Values, Values, Any], Values]
    """Of z, the bound on z's error and the accumulator's ``finfo``: the bound on the value's error."""
    only_selects: bool = False
    """Its value and gradient are copies or constants, so computing them rounds nothing."""


def _sigmoid(z: Values) -> Values:
    small = np.exp(-np.abs(z))  # never overflows
    return np.where(z >= 0, 1, small) / (1 + small)


def _silu_error(z: Values, error: Values, info: Any) -> Values:
    """The slope is below 1.1. exp is good to a few units, and fast versions lose more as -z grows."""
    own = (8 + 2 * np.maximum(-z, 0)) * float(info.eps) * np.abs(z * _sigmoid(z))
    return 1.1 * error + own + np.abs(z) * float(info.smallest_normal)


ACTIVATIONS = {
    "relu": Activation(
        value=lambda z: np.maximum(z, 0),
        gradient=lambda dy, z: np.where(z <= 0, 0, dy),  # Where it is off, not even a NaN passes.
        error=lambda z, error, info: np.clip(z + error, 0, error),
        only_selects=True,
    ),
    "silu": Activation(
        value=lambda z: z * _sigmoid(z),
        gradient=lambda dy, z: dy * _sigmoid(z) * (1 + z * (1 - _sigmoid(z))),
        error=_silu_error,
    ),
}


def activate(z: Values, activation: str | None) -> Values:
    return z if activation is None else ACTIVATIONS[activation].value(z)
