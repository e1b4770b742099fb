"""The shapes and geometry of one convolution, checked once and then trusted everywhere.

Along each spatial axis, output ``o`` and tap ``t`` meet at the input position

    i = o * stride + t * dilation - low padding

and every algorithm of both packages is some way of visiting those triples.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from refconv import arguments, padding
from refconv.arguments import Pairs, Shape


@dataclass(frozen=True)
class ConvProblem:
    """A convolution in its one normal form: batched and channels-first, with explicit padding.

    Make one with :meth:`from_shapes` or :meth:`from_transposed_shapes`, which check their arguments.
    """

    batch: int
    in_channels: int
    out_channels: int
    groups: int
    size: Shape
    taps: Shape
    stride: Shape
    dilation: Shape
    padding: Pairs
    padding_mode: str = "zeros"

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.taps)

    @property
    def span(self) -> Shape:
        """How much input one output's window covers, the holes of the dilation included."""
        return _span(self.taps, self.dilation)

    @property
    def low_padding(self) -> Shape:
        return tuple(low for low, _ in self.padding)

    @property
    def padded_size(self) -> Shape:
        return tuple(size + low + high for size, (low, high) in zip(self.size, self.padding))

    @cached_property
    def out_size(self) -> Shape:
        return tuple(
            (size - span) // stride + 1
            for size, span, stride in zip(self.padded_size, self.span, self.stride)
        )

    @property
    def group_in_channels(self) -> int:
        return self.in_channels // self.groups

    @property
    def group_out_channels(self) -> int:
        """For a depthwise problem, the channel multiplier."""
        return self.out_channels // self.groups

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.in_channels

    @property
    def x_shape(self) -> Shape:
        return (self.batch, self.in_channels, *self.size)

    @property
    def w_shape(self) -> Shape:
        return (self.out_channels, self.group_in_channels, *self.taps)

    @property
    def y_shape(self) -> Shape:
        return (self.batch, self.out_channels, *self.out_size)

    @property
    def grouped_x_shape(self) -> Shape:
        return (self.batch, self.groups, self.group_in_channels, *self.size)

    @property
    def grouped_w_shape(self) -> Shape:
        return (self.groups, self.group_out_channels, self.group_in_channels, *self.taps)

    @property
    def grouped_y_shape(self) -> Shape:
        return (self.batch, self.groups, self.group_out_channels, *self.out_size)

    def window(self, tap: Shape, outputs: tuple[slice, ...] | None = None) -> tuple[slice, ...]:
        """The positions of the padded input that ``tap`` meets, for all outputs or a box of them."""
        outputs = outputs or tuple(slice(0, size) for size in self.out_size)
        return tuple(
            slice(box.start * stride + t * dilation, (box.stop - 1) * stride + t * dilation + 1, stride)
            for t, box, stride, dilation in zip(tap, outputs, self.stride, self.dilation)
        )

    def after_padding(self) -> ConvProblem:
        """The same convolution, for an input that has already been padded."""
        return replace(self, size=self.padded_size, padding=((0, 0),) * self.rank, padding_mode="zeros")

    def require_indexable_padding(self) -> None:
        if max(abs(amount) for pair in self.padding for amount in pair) >= 2**60:
            raise ValueError(f"padding is {self.padding}; expected amounts that 64-bit indices can hold")

    @classmethod
    def from_shapes(
        cls,
        x_shape: Any,
        w_shape: Any,
        *,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: Any = 1,
        padding_mode: Any = "zeros",
        layout: Any = "channels_first",
    ) -> ConvProblem:
        """The problem that ``conv`` solves for operands of these shapes."""
        shapes = _Shapes(x_shape, w_shape, layout, groups)
        shapes.check_channels(transposed=False)
        strides = arguments.per_axis("stride", stride, shapes.rank)
        dilations = arguments.per_axis("dilation", dilation, shapes.rank)
        problem = cls(
            batch=shapes.batch,
            in_channels=shapes.x_channels,
            out_channels=shapes.filters,
            groups=shapes.groups,
            size=shapes.size,
            taps=shapes.taps,
            stride=strides,
            dilation=dilations,
            padding=_amounts(padding, shapes.size, _span(shapes.taps, dilations), strides),
            padding_mode=arguments.choice("padding_mode", padding_mode, _MODES),
        )
        if min(problem.out_size) < 1:
            raise ValueError(
                f"x has spatial size {problem.size}, which is {problem.padded_size} after padding; expected "
                f"at least {problem.span}, the span of {problem.taps} taps with dilation {problem.dilation}. "
                "Add padding, or check that x and w are not swapped"
            )
        if problem.padding_mode != "zeros":
            problem.require_indexable_padding()
        return problem._with_bounded_steps()

    @classmethod
    def from_transposed_shapes(
        cls,
        x_shape: Any,
        w_shape: Any,
        *,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        dilation: Any = 1,
        groups: Any = 1,
        padding_mode: Any = "zeros",
        layout: Any = "channels_first",
    ) -> ConvProblem:
        """The problem whose transpose ``conv_transpose`` applies: the given x has the shape of its y."""
        shapes = _Shapes(x_shape, w_shape, layout, groups)
        shapes.check_channels(transposed=True)
        if arguments.choice("padding_mode", padding_mode, _MODES) != "zeros":
            raise ValueError(
                f"padding_mode is {padding_mode!r}; a transposed convolution takes only 'zeros'. "
                "conv_grad_input takes every mode"
            )
        strides = arguments.per_axis("stride", stride, shapes.rank)
        dilations = arguments.per_axis("dilation", dilation, shapes.rank)
        extra = arguments.per_axis("output_padding", output_padding, shapes.rank, minimum=0)
        if any(more >= max(limits) for more, *limits in zip(extra, strides, dilations)):
            raise ValueError(
                f"output_padding is {extra}; expected less than the larger of "
                f"stride {strides} and dilation {dilations} on each axis"
            )
        size, crop = _transposed_size(shapes.size, _span(shapes.taps, dilations), strides, padding, extra)
        out_channels = shapes.filter_channels * shapes.groups
        return cls(
            shapes.batch,
            out_channels,
            shapes.filters,
            shapes.groups,
            size,
            shapes.taps,
            strides,
            dilations,
            crop,
        )._with_bounded_steps()

    def _with_bounded_steps(self) -> ConvProblem:
        """A stride that is never taken, or the distance to a second tap that does not exist, may be given
        as any size. Cutting them short changes no result, and lets any index type hold them."""
        return replace(
            self,
            stride=tuple(map(min, self.stride, self.padded_size)),
            dilation=tuple(map(min, self.dilation, self.span)),
        )


_MODES = padding.MODES


def _span(taps: Shape, dilation: Shape) -> Shape:
    return tuple((count - 1) * step + 1 for count, step in zip(taps, dilation))


def _amounts(value: Any, size: Shape, span: Shape, stride: Shape) -> Pairs:
    if not isinstance(value, str):
        return arguments.pairs("padding", value, len(size))
    if value in padding.MODES:
        raise ValueError(f"padding is {value!r}; expected an amount. Did you mean padding_mode={value!r}?")
    name = arguments.choice("padding", value, padding.NAMES)
    return tuple(padding.named_amounts(name, *axis) for axis in zip(size, span, stride))


def _transposed_size(
    given: Shape, span: Shape, stride: Shape, value: Any, extra: Shape
) -> tuple[Shape, Pairs]:
    """The size of a transposed convolution's result, and what was cropped to reach it."""
    upsampled = tuple(count * step for count, step in zip(given, stride))
    amounts = _amounts(value, upsampled, span, stride)
    if isinstance(value, str) and value.startswith("same"):
        if any(extra):
            raise ValueError(f"output_padding is {extra}; expected 0, as padding={value!r} sets the size")
        return upsampled, amounts
    crop = tuple((low, high - more) for (low, high), more in zip(amounts, extra))
    uncropped = tuple((count - 1) * step + reach for count, step, reach in zip(given, stride, span))
    size = tuple(whole - low - high for whole, (low, high) in zip(uncropped, crop))
    if min(size) < 1:
        raise ValueError(f"padding is {amounts}, which crops a result of size {uncropped} to nothing")
    return size, crop


class _Shapes:
    """The shapes of x and w, taken apart according to the layout."""

    def __init__(self, x_shape: Any, w_shape: Any, layout: Any, groups: Any) -> None:
        self.x = arguments.shape("x_shape", x_shape)
        self.w = arguments.shape("w_shape", w_shape)
        self.last = arguments.choice("layout", layout, arguments.LAYOUTS) == "channels_last"
        self.groups = arguments.positive("groups", groups)
        self.rank = len(self.w) - 2
        self._check_axes()
        self.batched_x = self.x if len(self.x) == len(self.w) else (1, *self.x)
        self.batch, self.x_channels, self.size = self._split(self.batched_x, self.last)
        self.filters, self.filter_channels, self.taps = self._split(self.w, self.last)
        if 0 in self.w:
            raise ValueError(f"w has shape {self.w}; expected no empty axis")
        if 0 in self.batched_x[1:]:
            raise ValueError(f"x has shape {self.x}; only the batch axis may be empty")

    @staticmethod
    def _split(shape: Shape, last: bool) -> tuple[int, int, Shape]:
        return (shape[0], shape[-1], shape[1:-1]) if last else (shape[0], shape[1], shape[2:])

    def _check_axes(self) -> None:
        x_axes, w_axes = ("*size, C", "*taps, C/groups") if self.last else ("C, *size", "C/groups, *taps")
        if self.rank < 1:
            index = "None, ..., None" if self.last else "None, None"
            raise ValueError(
                f"w has shape {self.w}; expected (K, {w_axes}) with at least one axis of taps. "
                f"For a single filter on a single channel, pass w[{index}]"
            )
        if len(self.x) not in (self.rank + 1, self.rank + 2):
            hint = ""
            if len(self.x) == self.rank:
                hint = f". For a single channel, pass x[{'..., None' if self.last else 'None'}]"
            raise ValueError(
                f"x has shape {self.x}; expected (N, {x_axes}) or ({x_axes}) with the {self.rank} spatial "
                f"axes that w, of shape {self.w}, has{hint}"
            )

    def _expected_channels(self, last: bool, transposed: bool) -> int:
        return self.filters if transposed else self._split(self.w, last)[1] * self.groups

    def check_channels(self, transposed: bool) -> None:
        expected = self._expected_channels(self.last, transposed)
        if self.x_channels != expected:
            detail = f" ({self.filter_channels} in each of {self.groups} groups)"
            detail = "" if transposed or self.groups == 1 else detail
            fix = self._guess_fix(transposed)
            raise ValueError(
                f"x has {self.x_channels} channels but w expects {expected}{detail}{fix and f': {fix}'} "
                f"(x has shape {self.x} and w {self.w})"
            )
        if self.filters % self.groups:
            raise ValueError(
                f"groups is {self.groups}; expected a divisor of w's first axis, which is {self.filters}"
            )

    def _guess_fix(self, transposed: bool) -> str:
        other = "channels_first" if self.last else "channels_last"
        channels_otherwise = self._split(self.batched_x, not self.last)[1]
        question = f"is x {other.replace('_', '-')}? Pass layout={other!r}"
        if channels_otherwise == self._expected_channels(not self.last, transposed):
            return question
        if channels_otherwise == self._expected_channels(self.last, transposed):
            return f"{question} and move w's channel axis to match, or move x's"
        if transposed:
            swapped = self.x_channels == self.filter_channels * self.groups
            return "a transposed convolution's w has the input channels on its first axis" if swapped else ""
        groups, remainder = divmod(self.x_channels, self.filter_channels)
        return f"did you mean groups={groups}?" if not remainder and self.filters % groups == 0 else ""
