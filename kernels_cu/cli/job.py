"""Turn an array and a few flags into the three passes of one convolution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernels_cu.cli.errors import UsageError
from refconv import dtypes
from refconv.arguments import Shape
from refconv.dtypes import Array, DType
from refconv.problem import ConvProblem

SAMPLE_AXES = "NCDHW"
_SPATIAL = "DHWL"
_COLOURS = (1, 3, 4)


@dataclass(frozen=True)
class Job:
    problem: ConvProblem
    x: Array
    w: Array
    dy: Array
    options: dict[str, Any]


def sample() -> Array:
    """Two short clips of ripples that spread from a point, with a different wavelength in each channel."""
    clip, channel, frame, row, column = np.ogrid[:2, :8, :8, :28, :28]
    radius = np.hypot(row - 9 - 8 * clip, column - 13)
    return (np.cos(radius * (channel + 2) / 8 - frame / 2) * np.exp(-radius / 16)).astype(np.float32)


def guess_axes(shape: Shape) -> str:
    """Channels come first, unless the last axis looks like colours and the usual place does not."""
    if len(shape) > 5:
        raise UsageError(f"the input has shape {shape}; expected at most 5 axes: batch, channels and space")
    if len(shape) <= 2:
        return ("L", "HW")[len(shape) - 1]
    if len(shape) == 3:
        return "HWC" if shape[-1] in _COLOURS else "CHW" if shape[0] in _COLOURS else "DHW"
    space = "DHW"[5 - len(shape) :]
    return f"N{space}C" if shape[-1] in _COLOURS and shape[1] not in _COLOURS else f"NC{space}"


def arrange(array: Array, axes: str) -> Array:
    """The array as ``(N, C, *size)``. The spatial axes keep their order."""
    spatial = [place for place, letter in enumerate(axes) if letter in _SPATIAL]
    if set(axes) - set("NC" + _SPATIAL) or len(set(axes)) < len(axes) or not 1 <= len(spatial) <= 3:
        raise UsageError(
            f"--axes is {axes!r}; expected one to three of D, H, W and L for space, and perhaps N for the "
            "batch and C for the channels, each at most once, as in HWC or NCL"
        )
    if len(axes) != array.ndim:
        raise UsageError(f"--axes {axes} names {len(axes)} axes, but the input has shape {array.shape}")
    for letter in "NC":
        if letter not in axes:
            array, axes = array[..., None], axes + letter
    return array.transpose(axes.index("N"), axes.index("C"), *spatial)


def convert(array: Array, name: str | None) -> Array:
    """The array in the dtype ``name``. By default floats keep their own, and integers become float32."""
    own = array.dtype.newbyteorder("=")
    if name is not None:
        dtype = np.dtype(name)
    elif dtypes.is_integer(own):
        dtype = dtypes.FLOAT32
    else:
        widest = dtypes.widest(own)
        dtype = widest if own.itemsize >= widest.itemsize else own
    if dtypes.level(dtype) < dtypes.level(own):
        kind = "complex" if dtypes.is_complex(own) else "floating-point"
        raise UsageError(f"--dtype {dtype} cannot hold the input's {own} values: choose a {kind} dtype")
    with np.errstate(all="ignore"):
        return array.astype(dtype)


def make(
    x: Array, channels_last: bool, taps: Sequence[int], stride: Sequence[int], groups: int | None
) -> Job:
    """Convolve the ``(N, C, *size)`` array ``x`` with a seeded random filter, to as many channels."""
    channels, rank = x.shape[1], x.ndim - 2
    groups = groups or channels
    if channels % groups:
        raise UsageError(f"--groups is {groups}; expected a divisor of the number of channels, {channels}")
    w_shape = (channels, channels // groups, *_per_axis("--taps", taps, rank))
    options: dict[str, Any] = {
        "stride": _per_axis("--stride", stride, rank),
        "padding": "same",
        "groups": groups,
    }
    try:
        problem = ConvProblem.from_shapes(x.shape, w_shape, **options)
        rng = np.random.default_rng(0)
        w = _random(rng, w_shape, x.dtype, scale=math.prod(w_shape[1:]) ** -0.5)
    except (ValueError, OverflowError) as error:
        raise UsageError(f"cannot make a filter of shape {w_shape}: {error}") from None
    arrays = [x, w, _random(rng, problem.y_shape, x.dtype, scale=1)]
    if channels_last:
        arrays, options["layout"] = [np.moveaxis(array, 1, -1) for array in arrays], "channels_last"
    x, w, dy = map(np.ascontiguousarray, arrays)
    return Job(problem, x, w, dy, options)


def _per_axis(flag: str, values: Sequence[int], rank: int) -> Shape:
    if len(values) not in (1, rank):
        raise UsageError(f"{flag} has {len(values)} values; expected one, or one per spatial axis ({rank})")
    return tuple(values) * (rank // len(values))


def _random(rng: np.random.Generator, shape: Shape, dtype: DType, scale: float) -> Array:
    if dtypes.is_integer(dtype):
        return rng.integers(-3, 4, shape).astype(dtype)
    values: Array = rng.standard_normal(shape)
    if dtypes.is_complex(dtype):
        values = values + 1j * rng.standard_normal(shape)
    return (scale * values).astype(dtype)
