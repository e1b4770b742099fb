"""One test case: a problem and a recipe for its data, small enough to print as code."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, MISSING, dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from refconv import arguments, dtypes
from refconv.arguments import Pairs, Shape
from refconv.call import Options, in_layout
from refconv.dtypes import Array, DType
from refconv.passes import CALLS
from refconv.problem import ConvProblem
from refconv.testing.generate import data as data_kinds
from refconv.testing.judge.bounds import Arithmetic, Expected
from refconv.testing.judge.comparison import Question, compare
from refconv.testing.judge.foreign import Lazy

OPS = tuple(CALLS)
GEOMETRY = ("stride", "padding", "dilation", "groups")


def keywords_of(fn: Callable[..., Any]) -> tuple[Collection[str], bool]:
    """The keywords that ``fn`` names, and whether it may take others too."""
    try:
        parameters = inspect.signature(fn).parameters.values()
    except (TypeError, ValueError):  # Compiled functions often have no signature.
        return (), True
    named = [item.name for item in parameters if item.kind in (item.POSITIONAL_OR_KEYWORD, item.KEYWORD_ONLY)]
    return named, any(item.kind is item.VAR_KEYWORD for item in parameters)


@dataclass(frozen=True, repr=False)
class Case:
    """One call to test. Its ``repr`` is code that makes it again, and its ``str`` is a short id.

    The data depends only on the fields, within one version of refconv and NumPy.
    """

    op: str
    """``"forward"``, ``"grad_input"``, ``"grad_weight"`` or ``"transpose"``."""
    _: KW_ONLY
    x_shape: Shape
    """In the case's layout, as is ``w_shape``."""
    w_shape: Shape
    stride: Shape
    padding: Pairs
    dilation: Shape
    groups: int = 1
    padding_mode: str = "zeros"
    output_padding: Shape | int = 0
    layout: str = "channels_first"
    bias: bool = False
    view: str | None = None
    """How the operands lie in memory, if they are not contiguous."""
    dtype: str = "float32"
    data: str = "normal"
    """``"integers"``, ``"normal"``, ``"positive"``, ``"wide_range"`` or ``"non_finite"``."""
    seed: int = 0
    hazard: str = "custom"
    """What the case was made to catch."""

    def __post_init__(self) -> None:
        arguments.choice("op", self.op, OPS)
        arguments.choice("data", self.data, data_kinds.KINDS)
        if self.view is not None:
            arguments.choice("view", self.view, data_kinds.VIEWS)
        dtype = dtypes.parse("dtype", self.dtype)
        if type(self.dtype) is not str:  # Its repr would not be code.
            object.__setattr__(self, "dtype", dtype.name)
        if dtypes.is_integer(dtype) and self.data != "integers":
            raise ValueError(f"data is {self.data!r}; expected 'integers', as dtype is {self.dtype}")
        if self.bias and self.op.startswith("grad"):
            raise ValueError(f"bias is True, but {self.op} takes none")
        _ = self._problem

    def __repr__(self) -> str:
        given = [
            field.name
            for field in fields(self)[1:]
            if field.default is MISSING or field.default != getattr(self, field.name)
        ]
        return f"Case({self.op!r}, {', '.join(f'{name}={getattr(self, name)!r}' for name in given)})"

    def __str__(self) -> str:
        x, w = ("x".join(map(str, shape)) for shape in (self.x_shape, self.w_shape))
        return f"{self.op}-{self.hazard}-{self.dtype}-{self.data}-{x}-{w}-{self.seed}"

    @property
    def options(self) -> dict[str, Any]:
        """The keywords, which are the geometry and any ``padding_mode`` or ``output_padding``."""
        names = [
            *GEOMETRY,
            *["padding_mode"] * (self.padding_mode != "zeros"),
            *["output_padding"] * (self.op == "transpose"),
        ]
        return {name: getattr(self, name) for name in names}

    def arguments(self, to_device: Callable[[Array], Any] | None = None) -> tuple[Any, ...]:
        """The positional arguments, as new NumPy arrays or as ``to_device`` converts them."""
        held = [data_kinds.hold(array, self.view, to_device or np.asarray) for array in self._operands()]
        return (*held, *{"grad_input": [self.x_shape], "grad_weight": [self.w_shape]}.get(self.op, []))

    def run(self, fn: Callable[..., Any], to_device: Callable[[Array], Any] | None = None) -> Any:
        """Call ``fn`` as :func:`check` does, and return its result."""
        return fn(*self.arguments(to_device), **self._keywords_for(fn))

    def verify(
        self,
        result: Any,
        *,
        dtype: DTypeLike | None = None,
        precision: str = "full",
        accumulate: DTypeLike | None = None,
        fused: bool = True,
    ) -> float:
        """Assert that ``result`` is right, as :func:`assert_conv` does. Integer data must match exactly."""
        __tracebackhide__ = True
        verdict = self._judge(result, dtype=dtype, precision=precision, accumulate=accumulate, fused=fused)
        if isinstance(verdict, str):
            raise AssertionError(verdict)
        return verdict

    @cached_property
    def _problem(self) -> ConvProblem:
        make = ConvProblem.from_transposed_shapes if self.op == "transpose" else ConvProblem.from_shapes
        if len(self.x_shape) != len(self.w_shape):
            raise ValueError(
                f"x_shape is {self.x_shape}; expected as many axes as w_shape {self.w_shape} has"
            )
        problem = make(self.x_shape, self.w_shape, layout=self.layout, **self.options)
        # ConvProblem shortens steps that are never taken, but a family is about the steps as given.
        stride, dilation = (
            arguments.per_axis(name, getattr(self, name), problem.rank) for name in ("stride", "dilation")
        )
        return replace(problem, stride=stride, dilation=dilation)

    def _with_problem(self, problem: ConvProblem) -> Case:
        return replace(self, **geometry_fields(self.op, problem, self.layout))

    def _keywords_for(self, fn: Callable[..., Any]) -> dict[str, Any]:
        named, takes_any = keywords_of(fn)
        keywords = {
            name: value
            for name, value in self.options.items()
            if takes_any or name in named or name not in GEOMETRY
        }
        return {**keywords, "layout": self.layout} if "layout" in named else keywords

    def _operands(self) -> list[Array]:
        """The two operands, and the bias if there is one."""
        problem, dtype = self._problem, np.dtype(self.dtype)
        y_shape = in_layout(problem.y_shape, self.layout == "channels_last")
        shapes = {"grad_input": [y_shape, self.w_shape], "grad_weight": [y_shape, self.x_shape]}.get(
            self.op, [self.x_shape, self.w_shape]
        )
        rng, terms = np.random.default_rng(self.seed), max(terms_of(self.op, problem), 1)
        arrays = [data_kinds.draw(rng, self.data, shape, dtype, terms) for shape in shapes]
        if self.data == "non_finite":
            data_kinds.poison(rng, arrays[self.seed % 2])
        if self.bias:
            channels = problem.out_channels if self.op == "forward" else problem.in_channels
            arrays.append(data_kinds.draw(rng, self.data, (channels,), dtype, 1))
        return arrays

    def _question(self) -> Question:
        first, second, *bias = self._operands()
        shape = {"grad_input": self.x_shape, "grad_weight": self.w_shape}.get(self.op)
        options = Options(layout=self.layout, **self.options)
        return Question.ask(self.op, first, second, options, bias[0] if bias else None, result_shape=shape)

    def _arithmetic(
        self,
        own: DType,
        dtype: Any = None,
        precision: Any = "full",
        accumulate: Any = None,
        fused: Any = True,
    ) -> Arithmetic:
        """For a result of dtype ``own``. One that is narrower than the operands must be declared."""
        promoted = dtypes.promote(np.dtype(self.dtype), np.dtype(self.dtype))
        is_wide = dtypes.is_integer(promoted) or dtypes.promote(own, promoted) == own
        rounded_to = dtypes.parse("dtype", dtype) if dtype is not None else own if is_wide else promoted
        declared = Arithmetic.declare(promoted, rounded_to, precision, accumulate, fused)
        return replace(declared, integer_data=self.data == "integers")

    def _expected(self, own: DType, **declared: Any) -> Expected:
        """In the problem's normal form."""
        return self._question().expected(self._arithmetic(own, **declared))

    def _judge(self, given: Any, **declared: Any) -> float | str:
        """The worst error as a multiple of its bound if the result is right, or else what is wrong."""
        name, question = CALLS[self.op].result, self._question()
        result = Lazy(name, given)
        arithmetic = self._arithmetic(result.dtype, **declared)
        if result.shape != question.call.shape:
            return f"{name} has shape {result.shape}, expected {question.call.shape}"
        comparison = compare(question, result, arithmetic)
        return comparison.worst if comparison.worst <= 1 else comparison.failure(name)


def terms_of(op: str, problem: ConvProblem) -> int:
    """The length of the pass's sums, padding included."""
    if op == "grad_weight":
        return problem.batch * math.prod(problem.out_size)
    return math.prod(problem.taps) * (
        problem.group_in_channels if op == "forward" else problem.group_out_channels
    )


def geometry_fields(op: str, problem: ConvProblem, layout: str) -> dict[str, Any]:
    """The fields of a :class:`Case` that poses ``problem``."""
    values: dict[str, Any] = {name: getattr(problem, name) for name in (*GEOMETRY, "padding_mode")}
    if op == "transpose":
        axes = zip(problem.padded_size, problem.span, problem.stride)
        values["output_padding"] = tuple((size - span) % stride for size, span, stride in axes)
    x_shape = problem.y_shape if op == "transpose" else problem.x_shape
    channels_last = layout == "channels_last"
    return {
        **values,
        "layout": layout,
        "x_shape": in_layout(x_shape, channels_last),
        "w_shape": in_layout(problem.w_shape, channels_last),
    }
