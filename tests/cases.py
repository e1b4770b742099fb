"""Seeded problems and their data. Shapes are worked out here, with no help from the packages."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from refconv import testing

REAL_DTYPES = ("float16", "bfloat16", "float32", "float64")
FLOATING_DTYPES = (*REAL_DTYPES, "complex64", "complex128")

CALLS = {"forward": "conv", "grad_input": "conv_grad_input", "grad_weight": "conv_grad_weight"}
ASSERTS = {
    "forward": testing.assert_conv,
    "grad_input": testing.assert_grad_input,
    "grad_weight": testing.assert_grad_weight,
}
PASSES = tuple(CALLS)
OPS = {**CALLS, "transpose": "conv_transpose"}
MODES = ("zeros", "reflect", "replicate", "circular", "symmetric")
PADDING_NAMES = ("valid", "same", "same_lower", "full", "causal")


def random_array(shape, dtype="float64", seed=0):
    """Normal values, or small ones for integer dtypes."""
    rng, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind in "biu":
        return rng.integers(-4 if dtype.kind == "i" else 0, 2 if dtype.kind == "b" else 5, shape).astype(
            dtype
        )
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if dtype.kind == "c" else values).astype(dtype)


def _named_amounts(name, size, span, stride):
    if name.startswith("same"):
        total = max((math.ceil(size / stride) - 1) * stride + span - size, 0)
        low = math.floor(total / 2) if name == "same" else math.ceil(total / 2)
        return low, total - low
    return 0 if name == "valid" else span - 1, span - 1 if name == "full" else 0


@dataclass(frozen=True)
class IndependentCase:
    """One problem. Its shapes are batched and channels-first; its arrays are as a caller passes them.

    ``refconv.testing.Case`` takes its shapes from ``ConvProblem``, so it could not find a fault there.
    """

    x_shape: tuple
    w_shape: tuple
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: int = 1
    padding_mode: str = "zeros"
    flip: bool = False
    layout: str = "channels_first"
    batched: bool = True

    @property
    def options(self):
        names = ("stride", "padding", "dilation", "groups", "padding_mode", "flip", "layout")
        return {name: getattr(self, name) for name in names}

    @property
    def rank(self):
        return len(self.w_shape) - 2

    def _per_axis(self, value):
        return (value,) * self.rank if isinstance(value, int) else tuple(value)

    @property
    def strides(self):
        return self._per_axis(self.stride)

    @property
    def dilations(self):
        return self._per_axis(self.dilation)

    @property
    def spans(self):
        return tuple((taps - 1) * step + 1 for taps, step in zip(self.w_shape[2:], self.dilations))

    @property
    def amounts(self):
        """The padding as (low, high) pairs."""
        if isinstance(self.padding, str):
            axes = zip(self.x_shape[2:], self.spans, self.strides)
            return tuple(_named_amounts(self.padding, *axis) for axis in axes)
        return tuple((item, item) if isinstance(item, int) else item for item in self._per_axis(self.padding))

    @property
    def y_shape(self):
        axes = zip(self.x_shape[2:], self.amounts, self.spans, self.strides)
        out = (len(range(0, size + sum(pair) - span + 1, stride)) for size, pair, span, stride in axes)
        return (self.x_shape[0], self.w_shape[0], *out)

    def as_given(self, array, is_weight=False):
        """A batched, channels-first array in the caller's layout."""
        array = np.moveaxis(array, 1, -1) if self.layout == "channels_last" else array
        return np.ascontiguousarray(array if is_weight or self.batched else array[0])

    def as_normal(self, array, is_weight=False):
        """The inverse of ``as_given``."""
        array = array if is_weight or self.batched else array[None]
        return np.moveaxis(array, -1, 1) if self.layout == "channels_last" else array

    def arrays(self, dtype="float64"):
        """x, w and dy."""
        shapes = (self.x_shape, self.w_shape, self.y_shape)
        return tuple(
            self.as_given(random_array(shape, dtype, seed), is_weight=seed == 1)
            for seed, shape in enumerate(shapes)
        )

    def arguments(self, op, dtype="float64"):
        """The positional arguments of a pass."""
        x, w, dy = self.arrays(dtype)
        return {"forward": (x, w), "grad_input": (dy, w, x.shape), "grad_weight": (dy, x, w.shape)}[op]

    def run(self, lib, op, *arguments, **options):
        return getattr(lib, CALLS[op])(*arguments, **self.options, **options)

    def verify(self, op, result, *arguments, **options):
        return ASSERTS[op](result, *arguments, **self.options, **options)


def random_case(seed, rank=None, depthwise=False, modes=MODES):
    """A small valid problem that may use every option at once."""
    rng = np.random.default_rng(seed)
    rank = rank or 1 + seed % 3

    def draw(low, high):
        return tuple(rng.integers(low, high + 1, rank).tolist())

    while True:
        groups, ins, outs, batch = rng.integers(1, 4, 4).tolist()
        ins, batched = 1 if depthwise else ins, bool(rng.random() < 0.8)
        longest_pad = 9 if rank < 3 and rng.random() < 0.3 else 3
        pairs = tuple(zip(draw(-2, longest_pad), draw(-2, longest_pad)))
        case = IndependentCase(
            x_shape=(batch if batched else 1, groups * ins, *draw(1, {1: 12, 2: 8}.get(rank, 5))),
            w_shape=(groups * outs, ins, *draw(1, 4 if rank < 3 else 3)),
            stride=draw(1, 3),
            padding=(pairs, pairs, draw(0, 2), str(rng.choice(PADDING_NAMES)))[rng.integers(4)],
            dilation=draw(1, 3 if rank < 3 else 2),
            groups=groups,
            padding_mode=str(rng.choice(modes)),
            flip=bool(rng.random() < 0.5),
            layout=str(rng.choice(["channels_first", "channels_last"])),
            batched=batched,
        )
        if 0 not in case.y_shape:
            return case


DENSE = IndependentCase(
    (2, 4, 7, 6), (6, 2, 3, 2), stride=(2, 1), padding=((1, 2), (1, 0)), dilation=(1, 2), groups=2
)
DEPTHWISE = IndependentCase((2, 3, 7, 5), (6, 1, 3, 3), stride=(2, 1), padding=1, dilation=(1, 2), groups=3)


def misaligned(array, offset=1):
    """A contiguous copy that starts ``offset`` bytes past a multiple of 16."""
    memory = np.zeros(array.nbytes + 32, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % 16 + offset)
    copy[...] = array
    return copy


def channels_last_memory(array):
    """The same ``(N, C, *size)`` values, with the channels closest together in memory."""
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)


def _sliced(array):
    return np.repeat(array, 2, axis=-1)[..., 1::2]


def _read_only(array):
    copy = array.copy()
    copy.flags.writeable = False
    return copy


def _record_field(array):
    """Its strides are not a multiple of its element's size."""
    records = np.zeros(array.shape, [("value", array.dtype), ("tag", np.uint8)])
    records["value"] = array
    return records["value"]


VIEWS = {
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "transposed": np.asfortranarray,
    "sliced": _sliced,
    "broadcast": lambda array: np.broadcast_to(
        array[:1, ..., :1] if array.ndim > 1 else array[:1], array.shape
    ),
    "offset": lambda array: misaligned(array, array.itemsize),
    "misaligned": misaligned,
    "record_field": _record_field,
    "read_only": _read_only,
    "big_endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
}
"""Unusual ways to hold an array of the same shape. All but ``broadcast`` keep its values."""
