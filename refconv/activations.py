"""The activations of the epilogue, and their slopes. Both keep a NaN."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]


def _sigmoid(z: Values) -> Values:
    small = np.exp(-np.abs(z))  # never overflows
    return np.where(z >= 0, 1, small) / (1 + small)


def activate(z: Values, activation: str | None) -> Values:
    if activation == "relu":
        return np.maximum(z, 0)
    if activation == "silu":
        return z * _sigmoid(z)
    return z


def gradient(dy: Values, z: Values, activation: str) -> Values:
    """``dy`` times the slope at ``z``. ReLU selects instead, so nothing passes where it is off."""
    if activation == "relu":
        return np.where(z <= 0, 0, dy)
    sigmoid = _sigmoid(z)
    return dy * sigmoid * (1 + z * (1 - sigmoid))
