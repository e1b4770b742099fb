"""One test case: a problem and a recipe for its data, small enough to print as code."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, MISSING, dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from refconv import arguments, dtypes, quantized
from refconv.arguments import Activation, Pairs, Shape
from refconv.call import Options, describe, in_layout
from refconv.dtypes import Array, DType
from refconv.passes import CALLS
from refconv.problem import ConvProblem
from refconv.testing.generate import data as data_kinds
from refconv.testing.generate import quantization, weights
from refconv.testing.judge import formats, transforms
from refconv.testing.judge.bounds import Arithmetic, Expected
from refconv.testing.judge.comparison import QuantizedQuestion, Question, compare
from refconv.testing.judge.foreign import Lazy

OPS = {**CALLS, "quantized": CALLS["forward"]._replace(function="quantized_conv")}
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
    """``"forward"``, ``"grad_input"``, ``"grad_weight"``, ``"transpose"`` or ``"quantized"``."""
    _: KW_ONLY
    x_shape: Shape
    """In the case's layout. So is ``w_shape``, unless there is a ``weight_layout``."""
    w_shape: Shape
    stride: Shape
    padding: Pairs
    dilation: Shape
    groups: int = 1
    padding_mode: str = "zeros"
    output_padding: Shape | int = 0
    layout: str = "channels_first"
    weight_layout: str | None = None
    bias: bool = False
    """A quantised case has one in any event."""
    residual: bool = False
    activation: Activation = None
    quantization: tuple[str, ...] = quantization.USUAL
    """What a quantised case varies."""
    rounding: str = "nearest_even"
    view: str | None = None
    """How the operands lie in memory, if they are not contiguous."""
    dtype: str = "float32"
    second_dtype: str | None = None
    """The second operand's, if it is not ``dtype``."""
    addend_dtype: str | None = None
    """That of the bias and the residual, if it is not ``dtype``."""
    data: str = "normal"
    """A kind of data, such as ``"integers"``, ``"normal"`` or ``"positive"``."""
    seed: int = 0
    hazard: str = "custom"
    """What the case was made to catch."""

    def __post_init__(self) -> None:
        arguments.choice("op", self.op, OPS)
        arguments.choice("data", self.data, dict.fromkeys(data_kinds.FOR_FLOATS + data_kinds.FOR_INTEGERS))
        if self.view is not None:
            arguments.choice("view", self.view, data_kinds.VIEWS)
        for name in ("dtype", "second_dtype", "addend_dtype"):
            if name == "dtype" or getattr(self, name) is not None:  # As a name, its repr is code.
                object.__setattr__(self, name, dtypes.parse(name, getattr(self, name)).name)
        for name in ("x_shape", "w_shape", *GEOMETRY, "output_padding"):
            if not isinstance(getattr(self, name), str):
                object.__setattr__(self, name, arguments.integers(name, getattr(self, name)))
        for dtype in self._dtypes:
            kinds = data_kinds.FOR_INTEGERS if dtypes.is_integer(dtype) else data_kinds.FOR_FLOATS
            if self.data not in kinds:
                raise ValueError(f"data is {self.data!r}; expected one of {kinds}, as dtype is {dtype}")
        self._check_epilogue()
        _ = self._problem

    def _check_epilogue(self) -> None:
        absent = ["bias"] * self.op.startswith("grad")
        absent += ["residual", "activation"] * (self.op not in ("forward", "transpose"))
        for name in absent:
            if getattr(self, name):
                raise ValueError(f"{name} is {getattr(self, name)!r}, but {self.op} takes none")
        if self.activation is not None:  # The calls know which activations there are, and for which dtypes.
            x, w = (np.empty((1, 1, 1), dtype) for dtype in self._dtypes)
            describe("forward", x, w, Options(activation=self.activation))
        if self.op == "quantized":
            arguments.choice("rounding", self.rounding, quantized.ROUNDINGS)
            for dtype in self._dtypes:
                arguments.choice("dtype", dtype.name, quantized.OPERAND_DTYPES)
        features = (
            arguments.choice("quantization", name, quantization.FEATURES) for name in self.quantization
        )
        object.__setattr__(self, "quantization", tuple(features))

    def __repr__(self) -> str:
        given = [
            field.name
            for field in fields(self)[1:]
            if field.default is MISSING or field.default != getattr(self, field.name)
        ]
        return f"Case({self.op!r}, {', '.join(f'{name}={getattr(self, name)!r}' for name in given)})"

    def __str__(self) -> str:
        x, w = ("x".join(map(str, shape)) for shape in (self.x_shape, self.w_shape))
        types = "_".join(filter(None, (self.dtype, self.second_dtype)))
        return f"{self.op}-{self.hazard}-{types}-{self.data}-{x}-{w}-{self.seed}"

    @property
    def options(self) -> dict[str, Any]:
        """The keywords of refconv's own call, except ``layout``. Arrays among them are NumPy's."""
        options = self._geometry
        if self.op == "quantized":
            options |= {**self._quantization, "rounding": self.rounding}
        if self.residual:
            options["residual"] = self._arrays["residual"].copy()
        return options if self.activation is None else {**options, "activation": self.activation}

    def arguments(self, to_device: Callable[[Array], Any] | None = None) -> tuple[Any, ...]:
        """The positional arguments, as new NumPy arrays or as ``to_device`` converts them."""
        return self._positional(self._held(to_device))

    def run(self, fn: Callable[..., Any], to_device: Callable[[Array], Any] | None = None) -> Any:
        """Call ``fn`` as :func:`check` does, and return its result."""
        return self._call(fn, self._held(to_device))

    def verify(
        self,
        result: Any,
        *,
        dtype: DTypeLike | None = None,
        precision: str = "full",
        accumulate: DTypeLike | None = None,
        fused: bool = True,
        flush_subnormals: bool = False,
    ) -> float:
        """Assert that ``result`` is right, as :func:`assert_conv` does. Integer data must match exactly."""
        __tracebackhide__ = True
        verdict = self._judge(
            result,
            dtype=dtype,
            precision=precision,
            accumulate=accumulate,
            fused=fused,
            flush_subnormals=flush_subnormals,
        )
        if isinstance(verdict, str):
            raise AssertionError(verdict)
        return verdict

    @property
    def _dtypes(self) -> tuple[DType, DType]:
        return np.dtype(self.dtype), np.dtype(self.second_dtype or self.dtype)

    @property
    def _geometry(self) -> dict[str, Any]:
        names = [
            *GEOMETRY,
            *["padding_mode"] * (self.padding_mode != "zeros"),
            *["output_padding"] * (self.op == "transpose"),
        ]
        return {name: getattr(self, name) for name in names}

    @property
    def _w_axes(self) -> Shape:
        """The transposition from the case's layout to its ``weight_layout``."""
        return weights.axes(self.weight_layout, self.layout, len(self.w_shape) - 2)

    @property
    def _plain_w_shape(self) -> Shape:
        """In the case's layout."""
        return weights.permuted(self.w_shape, weights.inverse(self._w_axes))

    @property
    def _result_axes(self) -> Shape:
        """The transposition from a result in the case's layout to what the function returns."""
        return self._w_axes if self.op == "grad_weight" else tuple(range(len(self.w_shape)))

    @property
    def _result_shape(self) -> Shape:
        problem = self._problem
        shape = problem.y_shape if self.op in ("forward", "quantized") else problem.x_shape
        return self.w_shape if self.op == "grad_weight" else in_layout(shape, self.layout == "channels_last")

    def _as_returned(self, result: Array) -> Array:
        """From the problem's normal form."""
        return (np.moveaxis(result, 1, -1) if self.layout == "channels_last" else result).transpose(
            self._result_axes
        )

    @cached_property
    def _problem(self) -> ConvProblem:
        make = ConvProblem.from_transposed_shapes if self.op == "transpose" else ConvProblem.from_shapes
        if len(self.x_shape) != len(self.w_shape):
            raise ValueError(
                f"x_shape is {self.x_shape}; expected as many axes as w_shape {self.w_shape} has"
            )
        problem = make(self.x_shape, self._plain_w_shape, layout=self.layout, **self._geometry)
        # ConvProblem shortens steps that are never taken, but a family is about the steps as given.
        stride, dilation = (
            arguments.per_axis(name, getattr(self, name), problem.rank) for name in ("stride", "dilation")
        )
        return replace(problem, stride=stride, dilation=dilation)

    def _with_problem(self, problem: ConvProblem) -> Case:
        return replace(self, **geometry_fields(self.op, problem, self.layout, self.weight_layout))

    @property
    def _arrays(self) -> dict[str, Array]:
        """The operands by name, in the case's layout. They are shared, and must not be changed."""
        return _draw(self)[0]

    @property
    def _quantization(self) -> dict[str, Any]:
        return {
            name: np.copy(value) if name == "scale" and np.ndim(value) else value
            for name, value in _draw(self)[1].items()
        }

    def _operands(self) -> dict[str, Array]:
        """New arrays, as the function gets them."""
        return {
            name: (array.transpose(self._w_axes) if name == "w" else array).copy()
            for name, array in self._arrays.items()
        }

    def _held(self, to_device: Callable[[Array], Any] | None) -> dict[str, Any]:
        move = to_device or np.asarray
        return {name: data_kinds.hold(array, self.view, move) for name, array in self._operands().items()}

    def _positional(self, held: dict[str, Any]) -> tuple[Any, ...]:
        shape = {"grad_input": [self.x_shape], "grad_weight": [self.w_shape]}.get(self.op, [])
        return (*(array for name, array in held.items() if name != "residual"), *shape)

    def _call(self, fn: Callable[..., Any], held: dict[str, Any], **more: Any) -> Any:
        named, takes_any = keywords_of(fn)
        keywords = {
            name: value
            for name, value in self._geometry.items()
            if takes_any or name in named or name not in GEOMETRY
        }
        on_request = {"layout": True, "activation": self.activation, "rounding": self.op == "quantized"}
        keywords |= {name: getattr(self, name) for name in named if on_request.get(name)}
        if self.residual:
            keywords["residual"] = held["residual"]
        return fn(*self._positional(held), **keywords, **self._quantization, **more)

    def _question(self) -> Question:
        first, second = (self._arrays[name] for name in OPS[self.op].operands)
        bias, residual = map(self._arrays.get, ("bias", "residual"))
        if self.op == "quantized":
            return QuantizedQuestion.of({**self._arrays, **self.options, "layout": self.layout})
        shape = {"grad_input": self.x_shape, "grad_weight": self._plain_w_shape}.get(self.op)
        options = Options(layout=self.layout, activation=self.activation, **self._geometry)
        return Question.ask(self.op, first, second, options, bias, residual, shape)

    def _arithmetic(self, own: DType, dtype: Any = None, **declared: Any) -> Arithmetic:
        """For a result of dtype ``own``. One that is narrower than the operands must be declared."""
        promoted = dtypes.promote(*self._dtypes)
        if dtype is not None:
            rounded_to = formats.parse("dtype", dtype)
        elif dtypes.is_integer(promoted):
            rounded_to = promoted if dtypes.is_integer(own) else own
        else:
            rounded_to = own if own not in formats.FP8 and dtypes.promote(own, promoted) == own else promoted
        arithmetic = Arithmetic.declare(promoted, rounded_to, **declared)
        if self.data in ("full_range", "extremes") and arithmetic.precision in (
            "float16",
            "bfloat16",
            "tf32",
        ):
            arithmetic = replace(arithmetic, precision="full")  # They all hold any 8-bit integer.
        return replace(arithmetic, integer_data=self.data in data_kinds.FOR_INTEGERS)

    def _expected(self, own: DType, **declared: Any) -> Expected:
        """In the problem's normal form."""
        return self._question().expected(self._arithmetic(own, **declared))

    def _judge(self, given: Any, **declared: Any) -> float | str:
        """The worst error as a multiple of its bound if the result is right, or else what is wrong."""
        name, question = OPS[self.op].result, self._question()
        returned = Lazy(name, given)
        arithmetic = self._arithmetic(returned.stored, **declared)
        if returned.shape != self._result_shape:
            return f"{name} has shape {returned.shape}, expected {self._result_shape}"
        plain = Lazy(name, returned.read().transpose(weights.inverse(self._result_axes)))
        comparison = compare(question, plain, arithmetic)
        if arithmetic.precision == "transform" and comparison.worst <= 1:
            # That bound is wide, but on this data the result itself shows whether it needs to be.
            result, exact = comparison.result, comparison.expected.value
            if arithmetic.integer_data and transforms.is_mostly_exact(result, exact):
                comparison = compare(question, plain, replace(arithmetic, mostly_exact=True))
            is_signed = self.data in ("integers", "normal") and self.activation is None
            if is_signed and (gain := transforms.gain_error(question.call, result, exact, arithmetic)):
                return f"{name} is wrong in its scale: on average it is {1 + gain:.4f} times the exact result"
        return comparison.worst if comparison.worst <= 1 else comparison.failure(name, self._result_axes)


@lru_cache(maxsize=1)  # A case is run and then judged, and both need its data.
def _draw(case: Case) -> tuple[dict[str, Array], dict[str, Any]]:
    """The arrays, and the keywords of a quantised case."""
    problem, rng, w_shape = case._problem, np.random.default_rng(case.seed), case._plain_w_shape
    if case.op == "quantized":
        return quantization.draw(rng, case.data, (case.x_shape, w_shape), case._dtypes, case.quantization)
    y_shape = in_layout(problem.y_shape, case.layout == "channels_last")
    shapes, terms = {"x": case.x_shape, "w": w_shape, "dy": y_shape}, max(terms_of(case.op, problem), 1)
    names = OPS[case.op].operands
    arrays = {
        name: data_kinds.draw(rng, case.data, shapes[name], dtype, terms)
        for name, dtype in zip(names, case._dtypes)
    }
    if case.data == "non_finite":
        data_kinds.poison(rng, arrays[names[case.seed % 2]])
    channels = problem.out_channels if case.op == "forward" else problem.in_channels
    for name, shape in (("bias", (channels,)), ("residual", case._result_shape)):
        if getattr(case, name):
            arrays[name] = data_kinds.draw_addend(
                rng, case.data, shape, np.dtype(case.addend_dtype or case.dtype)
            )
    return arrays, {}


def terms_of(op: str, problem: ConvProblem) -> int:
    """The length of the pass's sums, padding included."""
    if op == "grad_weight":
        return problem.batch * math.prod(problem.out_size)
    return math.prod(problem.taps) * (
        problem.group_in_channels if op in ("forward", "quantized") else problem.group_out_channels
    )


def geometry_fields(op: str, problem: ConvProblem, layout: str, weight_layout: str | None) -> dict[str, Any]:
    """The fields of a :class:`Case` that poses ``problem``."""
    values: dict[str, Any] = {name: getattr(problem, name) for name in (*GEOMETRY, "padding_mode")}
    if op == "transpose":
        axes = zip(problem.padded_size, problem.span, problem.stride)
        values["output_padding"] = tuple((size - span) % stride for size, span, stride in axes)
    x_shape = problem.y_shape if op == "transpose" else problem.x_shape
    channels_last = layout == "channels_last"
    w_axes = weights.axes(weight_layout, layout, problem.rank)
    return {
        **values,
        "x_shape": in_layout(x_shape, channels_last),
        "w_shape": weights.permuted(in_layout(problem.w_shape, channels_last), w_axes),
    }
