"""Describe a public call: everything about it except the arrays' contents.

A description depends only on shapes, dtypes and options, so a repeated call finds it in a cache.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from refconv import activations, arguments, dtypes
from refconv.activations import Choice
from refconv.arguments import Shape
from refconv.dtypes import Array, DType
from refconv.passes import CALLS, PASSES
from refconv.problem import ConvProblem


class Options(NamedTuple):
    """The options of a public call, as the user gave them."""

    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: Any = 1
    padding_mode: Any = "zeros"
    flip: Any = False
    layout: Any = "channels_first"
    algorithm: Any = "auto"
    dtype: Any = None
    precision: Any = "full"
    activation: Any = None
    output_padding: Any = 0
    rank: int | None = None
    """The spatial rank that a call such as ``conv2d`` insists on."""

    @classmethod
    def of(cls, given: Mapping[str, Any], rank: int | None = None) -> Options:
        """Pick them out of a public call's arguments, by name."""
        return cls(**{"rank": rank, **{name: given[name] for name in cls._fields if name in given}})


class Addends(NamedTuple):
    """The arrays that the epilogue adds to the sums before the activation. Each may be None."""

    bias: Any = None
    residual: Any = None


NO_ADDENDS = Addends()


@dataclass(frozen=True)
class Call:
    """One pass over one problem. A transposed convolution is a ``"grad_input"`` pass."""

    op: str
    problem: ConvProblem
    channels_last: bool
    batched: bool
    flip: bool
    promoted: DType
    """The dtype that the two operands have in common."""
    dtype: DType
    """The result's."""
    activation: Choice | None
    algorithm: str
    precision: str
    conjugated: int | None = None
    """The operand, 0 or 1, whose conjugate is used. Only the gradients of complex calls have one."""
    keeps_slopes: bool = False
    """Whether the pass also gives the activation's slopes, for a pullback."""
    is_scaled: bool = False
    """Whether a pullback gives the pass one factor for all its sums, in the place of a bias."""

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(astuple(self))

    @property
    def shapes(self) -> tuple[Shape, Shape, Shape]:
        """Those of the two operands and the result, in normal form."""
        return PASSES[self.op].in_order(self.problem.x_shape, self.problem.w_shape, self.problem.y_shape)

    @cached_property
    def shape(self) -> Shape:
        """The result's shape, in the caller's layout."""
        shape = self.shapes[2]
        return in_layout(shape, self.channels_last) if self.op == "grad_weight" else self.data_shape(shape)

    def data_shape(self, shape: Shape) -> Shape:
        """The problem's ``x_shape`` or ``y_shape`` as the caller sees it."""
        return in_layout(shape, self.channels_last)[0 if self.batched else 1 :]

    def data_view(self, array: Array) -> Array:
        """The caller's x, y or their gradients as ``(N, C, *size)``."""
        array = array if self.batched else array[None]
        return channels_first_view(array) if self.channels_last else array

    def weight_view(self, array: Array) -> Array:
        """The caller's w or dw as ``(K, C/groups, *taps)``, with the taps in cross-correlation order."""
        array = channels_first_view(array) if self.channels_last else array
        return array[:, :, *[slice(None, None, -1)] * self.problem.rank] if self.flip else array

    def operand_views(self, first: Array, second: Array) -> tuple[Array, Array]:
        view_second = self.data_view if self.op == "grad_weight" else self.weight_view
        return self.data_view(first), view_second(second)

    def result_view(self, result: Array) -> Array:
        return self.weight_view(result) if self.op == "grad_weight" else self.data_view(result)


def in_layout(shape: Shape, channels_last: bool) -> Shape:
    """A channels-first shape as it is in the caller's layout."""
    return (shape[0], *shape[2:], shape[1]) if channels_last else shape


def channels_first_view(array: Array) -> Array:
    """``(N, *size, C)`` as ``(N, C, *size)``."""
    return array.transpose(0, array.ndim - 1, *range(1, array.ndim - 1))


def describe(
    op: str,
    first: Array,
    second: Array,
    options: Options,
    addends: Addends = NO_ADDENDS,
    result_shape: Any = None,
) -> Call:
    """Check a call's arguments. ``op`` is a pass or ``"transpose"``; gradients need ``result_shape``."""
    if result_shape is not None or op.startswith("grad"):
        result_shape = arguments.shape("x_shape" if op == "grad_input" else "w_shape", result_shape)
    options = options._replace(activation=activations.choose(options.activation))
    # Plain integers are hashable, and cannot be mistaken in the cache for a 1.0 or a True.
    plain = (
        arguments.integers(name, value) if _holds_integers(name, value) else value
        for name, value in zip(Options._fields, options)
    )
    arrays = (None if array is None else (array.shape, array.dtype) for array in (first, second, *addends))
    key = (op, *arrays, result_shape, *plain)
    try:
        return _describe(*key)
    except TypeError:
        pass  # An unhashable option fails in the cache, before the check that would name it.
    return _describe.__wrapped__(*key)


def _holds_integers(name: str, value: Any) -> bool:
    return not isinstance(value, str) if name == "padding" else name in _INTEGER_OPTIONS


_INTEGER_OPTIONS = ("stride", "dilation", "groups", "output_padding")
_Operand = tuple[Shape, DType]


@lru_cache(maxsize=4096, typed=True)
def _describe(
    op: str,
    first: _Operand,
    second: _Operand,
    bias: _Operand | None,
    residual: _Operand | None,
    result_shape: Shape,
    *given: Any,
) -> Call:
    options = Options(*given)
    x_shape, w_shape, _ = CALLS[op].by_role(first[0], second[0], result_shape)
    first_name, second_name = CALLS[op].operands
    promoted = dtypes.promote(dtypes.check(first_name, first[1]), dtypes.check(second_name, second[1]))
    call = Call(
        op="grad_input" if op == "transpose" else op,
        problem=_problem(op, x_shape, w_shape, options),
        channels_last=options.layout == "channels_last",
        batched=len(x_shape) == len(w_shape),
        flip=arguments.flag("flip", options.flip),
        promoted=promoted,
        dtype=dtypes.result(options.dtype, promoted),
        activation=_activation(options.activation, promoted),
        algorithm=_name("algorithm", options.algorithm),
        precision=arguments.choice("precision", options.precision, arguments.PRECISIONS),
        conjugated=1 if op.startswith("grad") and dtypes.is_complex(second[1]) else None,
    )
    if op.startswith("grad"):
        check_dy(first[0], call.data_shape(call.problem.y_shape))
    channels = call.problem.in_channels if op == "transpose" else call.problem.out_channels
    _check_addend("bias", bias, (channels,), "one value for each output channel", promoted)
    _check_addend("residual", residual, call.shape, "exactly the result's shape", promoted)
    return call


def _problem(op: str, x_shape: Shape, w_shape: Shape, options: Options) -> ConvProblem:
    if options.rank is not None and len(w_shape) != options.rank + 2:
        raise ValueError(
            f"w has shape {w_shape}; a {options.rank}D convolution expects {options.rank + 2} axes: "
            "two for the channels and one for each spatial axis"
        )
    names = ("stride", "padding", "dilation", "groups", "padding_mode", "layout")
    geometry = {name: getattr(options, name) for name in names}
    if op == "transpose":
        return ConvProblem.from_transposed_shapes(
            x_shape, w_shape, output_padding=options.output_padding, **geometry
        )
    return ConvProblem.from_shapes(x_shape, w_shape, **geometry)


def _name(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} is {value!r}; expected a name, such as 'auto'")
    return value


def _activation(choice: Choice | None, promoted: DType) -> Choice | None:
    if choice is not None and dtypes.level(promoted) != 1:
        raise TypeError(f"activation is {choice!r}, which needs real floats, but x and w give {promoted}")
    return choice


def _check_addend(name: str, addend: _Operand | None, shape: Shape, meaning: str, promoted: DType) -> None:
    if addend is None:
        return
    if addend[0] != shape:
        raise ValueError(f"{name} has shape {addend[0]}; expected {shape}, {meaning}")
    if dtypes.level(dtypes.check(name, addend[1])) > dtypes.level(promoted):
        raise TypeError(
            f"{name} has dtype {addend[1]}, which cannot join the {promoted} sums of x and w: "
            f"convert x or w to {addend[1]}"
        )


def check_dy(shape: Shape, y_shape: Shape) -> None:
    if shape != y_shape:
        raise ValueError(
            f"dy has shape {shape}; expected {y_shape}, the shape of the forward result with these options"
        )


@lru_cache(maxsize=4096)
def other_pass(call: Call, op: str, promoted: DType, dtype: DType, conjugated: int | None = None) -> Call:
    """Another pass over the same problem, with no activation."""
    plain = replace(call, activation=None, keeps_slopes=False)
    return replace(plain, op=op, promoted=promoted, dtype=dtype, conjugated=conjugated)


def describe_bias_gradient(dy: Array, layout: Any, dtype: Any) -> tuple[bool, DType]:
    """Check ``conv_grad_bias``'s arguments. Returns whether dy is channels-last, and the result's dtype."""
    last = arguments.choice("layout", layout, arguments.LAYOUTS) == "channels_last"
    if len(dy.shape) < 3:
        raise ValueError(
            f"dy has shape {dy.shape}; expected a batch axis, a channel axis and at least one spatial axis. "
            "If it is unbatched, pass dy[None]"
        )
    own = dtypes.check("dy", dy.dtype)
    return last, dtypes.result(dtype, dtypes.promote(own, own))
