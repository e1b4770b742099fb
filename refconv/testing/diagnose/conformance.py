"""``check``: run a function on every case, and explain what fails."""

from __future__ import annotations

import contextlib
import inspect
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from refconv import arguments
from refconv import dtypes as dtype_rules
from refconv.arguments import Activation, Ints, Layout
from refconv.dtypes import Array
from refconv.testing.diagnose import isolation, low_precision
from refconv.testing.diagnose.explanation import Explainer
from refconv.testing.diagnose.subject import RIGHT, SKIPPED, Caller, Outcome, Subject
from refconv.testing.generate import generation
from refconv.testing.generate import quantization as quantized_data
from refconv.testing.generate.case import Case, keywords_of
from refconv.testing.generate.family import Family
from refconv.testing.generate.generation import Allowed, DTypes
from refconv.testing.judge import formats, near_miss

_LIMITS = {"stride": "strides", "dilation": "dilations", "padding": "paddings", "groups": "groups"}


class WeakCheckWarning(UserWarning):
    """:func:`check` passed, but most cases were skipped, or the result was wider than was declared."""


@dataclass(frozen=True)
class Report:
    """What :func:`check` covered. Print it for a table."""

    ran: Mapping[str, int]
    """For each hazard, the cases that passed."""
    skipped: Mapping[str, int]
    """For each hazard, the cases for which the function raised ``NotImplementedError``."""
    worst: float
    """The largest error as a multiple of its bound."""
    not_varied: tuple[str, ...]
    """The options that the function has no keyword for."""

    @property
    def total(self) -> int:
        """How many cases ran."""
        return sum(self.ran.values())

    def __str__(self) -> str:
        rows = [
            ("hazard", "ran", "skipped"),
            *((name, count, self.skipped[name]) for name, count in self.ran.items()),
        ]
        lines = [f"{name:<18}{ran:>5}{skipped:>9}" for name, ran, skipped in rows]
        lines.append(f"{self.total} cases passed, with errors up to {self.worst:.2f} of their bounds.")
        if self.not_varied:
            lines.append(f"Not varied, as the function has no such keyword: {', '.join(self.not_varied)}.")
        return "\n".join(lines)


def check(
    fn: Callable[..., Any],
    op: str = "forward",
    *,
    ranks: Ints = (1, 2, 3),
    dtypes: DTypes = None,
    seed: int = 0,
    layout: Layout = "channels_first",
    weight_layout: str | None = None,
    taps: Allowed = None,
    strides: Allowed = None,
    dilations: Allowed = None,
    paddings: Allowed | str = None,
    symmetric_padding: bool = False,
    groups: Ints | str | None = None,
    multipliers: Ints | None = None,
    channel_multiple: int = 1,
    problems: Sequence[Mapping[str, Any]] | None = None,
    bias: bool = False,
    residual: bool = False,
    activation: Activation = None,
    quantization: str | Sequence[str] | None = None,
    rounding: str = "nearest_even",
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    max_cases: int | None = None,
    max_work: int | None = None,
    to_device: Callable[[Array], Any] | None = None,
    out: bool | None = None,
    keep_going: bool = False,
    isolate: bool | str = False,
    timeout: float | None = None,
    dtype: DTypeLike | None = None,
    precision: str = "full",
    accumulate: DTypeLike | None = None,
    fused: bool = True,
    flush_subnormals: bool = False,
) -> Report:
    """Test a convolution on the geometries and data that break convolutions.

    Args:
        fn: Called as ``fn(x, w, **geometry)``, for ``"grad_input"`` as ``fn(dy, w, x_shape, **geometry)``
            and for ``"grad_weight"`` as ``fn(dy, x, w_shape, **geometry)``. The geometry is ``stride`` and
            ``dilation`` (tuples), ``padding`` (a tuple of pairs) and ``groups``. One that ``fn`` has no
            keyword for is not varied. It may raise ``NotImplementedError`` to skip a case.
        op: ``"forward"``, ``"grad_input"``, ``"grad_weight"``; ``"transpose"``, which is called like
            ``"forward"`` with ``output_padding`` too; or ``"quantized"``, which is called like
            :func:`refconv.quantized_conv`.
        ranks: The numbers of spatial axes.
        dtypes: The operands' dtypes: by default float32, or int8, uint8 and their mix if quantised. An
            entry may be a pair for the two operands, as in ``[("uint8", "int8")]``.
        seed: Chooses the shapes and the data.
        layout: The operands' layout. It is passed on only if ``fn`` names a parameter ``layout``.
        weight_layout: The order of the axes of w and dw, such as ``"HWIO"``, if ``layout`` does not say it.
        taps: The filter sizes that ``fn`` takes: ``3``, ``[3, 5]``, or ``[(1, 3), (3, 1)]``.
        strides: Likewise. So is ``dilations``.
        paddings: Likewise, or the name of the only padding, such as ``"same"``.
        symmetric_padding: Both amounts of each pair are equal.
        groups: The numbers of groups that ``fn`` takes, or ``"depthwise"``.
        multipliers: With ``groups="depthwise"``, the channel multipliers. The default is 1.
        channel_multiple: Both channel counts are multiples of this; unless depthwise, in each group.
        problems: In place of a family, the only problems that ``fn`` takes. Each is a dict with ``x_shape``,
            ``w_shape`` and any of the geometry.
        bias: Every case has a bias, as the third argument.
        residual: Every case has one, as the keyword ``residual``.
        activation: The one that ``fn`` applies last. It is passed on only if ``fn`` names such a parameter.
        quantization: What a quantised kernel takes: any of ``"per_channel"``, ``"x_zero_point"``,
            ``"w_zero_point"``, ``"y_zero_point"`` and ``"clamp"``. By default its keywords decide.
        rounding: A quantised kernel's. It is passed on only if ``fn`` names such a parameter.
        include: ``"all"``, or any of ``"negative_padding"``, ``"padding_modes"``, ``"strided_views"``,
            ``"bias"``, ``"empty_batch"``, ``"non_finite"``, ``"large_outputs"`` and ``"wide_range"``.
        exclude: Hazards to leave out, by the names in the report.
        max_cases: Run only this many, spread over the hazards. With few cases, the large ones are smaller.
        max_work: The most multiply-adds in one case, for a slow function.
        to_device: Converts each NumPy operand, such as ``cupy.asarray`` or ``torch.from_numpy``.
        out: Pass ``out=``, a poisoned buffer with guards around it, and judge that. By default this is done
            if ``fn`` has a parameter ``out`` with no default.
        keep_going: Run every case, and list all failures by cause.
        isolate: Call ``fn`` in a forked process, so that a crash is a failure with its case. ``"spawn"``
            starts a new interpreter instead, for which ``fn`` must be picklable.
        timeout: With ``isolate``, the seconds after which one call counts as a hang.
        dtype: Declares the arithmetic, as in :func:`assert_conv`. So do ``precision``, ``accumulate``,
            ``fused`` and ``flush_subnormals``.

    Raises:
        AssertionError: With the smallest failing case as code, the place of the errors and, if a known
            mistake reproduces the output, the cause. Also if ``fn`` modified an operand, or skipped every
            case. An exception from ``fn`` is raised as it is, with its smallest case in a note.
    """
    __tracebackhide__ = True
    given = dict(locals())
    if not callable(fn) or not (to_device is None or callable(to_device)):
        name, value = ("to_device", to_device) if callable(fn) else ("fn", fn)
        raise TypeError(f"{name} is {value!r}; expected a function")
    not_varied = _fix_missing_keywords(fn, given)
    family, cases = generation.select(given)
    declared = {name: given[name] for name in near_miss.DEFAULTS}
    for case in cases[:1]:
        case._arithmetic(np.dtype(case.dtype), **declared)  # A bad declaration is refused before any work.
    keep_going = arguments.flag("keep_going", keep_going)
    takes_out = _requires_out(fn) if out is None else arguments.flag("out", out)
    with _calling(Caller(fn, to_device, takes_out, dtype), isolate, timeout) as call:
        outcomes, too_wide = _run(Subject(call, to_device is not None, declared), family, cases, keep_going)

    ran, skipped = (
        Counter(item.case.hazard for item in outcomes if item.kind == kind) for kind in (RIGHT, SKIPPED)
    )
    if not ran:
        reason = (
            f"the function skipped all {len(cases)} cases, the last with {outcomes[-1].message}"
            if cases
            else ""
        )
        raise AssertionError(f"nothing was tested: {reason or 'the family holds no case'}")
    if skipped.total() > ran.total():
        advice = "Declare the family that it takes, or its problems, and the cases will be made to fit"
        warnings.warn(
            f"the function skipped {skipped.total()} of {len(cases)} cases. {advice}",
            WeakCheckWarning,
            stacklevel=2,
        )
    if too_wide:
        warnings.warn(too_wide, WeakCheckWarning, stacklevel=2)
    names = dict.fromkeys(case.hazard for case in cases)
    counts = ({name: counter[name] for name in names} for counter in (ran, skipped))
    return Report(next(counts), next(counts), max(item.worst for item in outcomes), not_varied)


def _run(
    subject: Subject, family: Family | None, cases: Sequence[Case], keep_going: bool
) -> tuple[list[Outcome], str]:
    """The outcomes if none is a failure, and a warning about the width of their results."""
    __tracebackhide__ = True
    explainer, outcomes, too_wide = Explainer(subject, family), list[Outcome](), ""
    for number, case in enumerate(cases):
        outcome = subject.run(case)
        if outcome.failed and not keep_going:
            passed = [item.case for item in outcomes if item.kind == RIGHT]
            raise explainer.one(outcome, passed, cases[number + 1 :])
        if outcome.kind == RIGHT:
            too_wide = too_wide or _too_wide(case, outcome.output, subject.declared["dtype"])
            outcome = outcome._replace(output=None)
        outcomes.append(outcome)
    if failures := [item for item in outcomes if item.failed]:
        raise explainer.every(failures, len(cases))
    return outcomes, too_wide


def _too_wide(case: Case, output: Array, declared: Any) -> str:
    """A result that was not rounded as it should be shows nothing about the code that rounds it."""
    wanted = np.dtype(case.dtype) if declared is None else formats.parse("dtype", declared)
    if dtype_rules.is_integer(wanted) or output.dtype.itemsize <= wanted.itemsize:
        return ""
    if declared is None:
        advice = f"If that is meant, declare dtype='{output.dtype}'"
        return f"the operands are {wanted}, but the result is {output.dtype}. {advice}"
    if dtype_rules.level(output.dtype) != 1 or low_precision.holds(wanted, output[np.isfinite(output)]):
        return ""
    return f"dtype is {wanted}, but the result has more bits than that, so its bound is needlessly wide"


def _requires_out(fn: Callable[..., Any]) -> bool:
    return (
        "out" in keywords_of(fn)[0]
        and inspect.signature(fn).parameters["out"].default is inspect.Parameter.empty
    )


@contextlib.contextmanager
def _calling(caller: Caller, isolate: Any, timeout: Any) -> Iterator[Callable[[Case], tuple[Array, str]]]:
    if timeout is not None and not (
        isinstance(timeout, (int, float, np.floating, np.integer)) and 0 < float(timeout) <= 10**6
    ):
        raise ValueError(f"timeout is {timeout!r}; expected seconds, above 0 and at most a million")
    if not isinstance(isolate, str) and not arguments.flag("isolate", isolate):
        if timeout is not None:
            raise ValueError(
                f"timeout is {timeout!r}, which needs isolate=True: only a process can be stopped"
            )
        yield caller
        return
    method = arguments.choice("isolate", isolate, ("fork", "spawn")) if isinstance(isolate, str) else "fork"
    with contextlib.closing(
        isolation.Child(caller, method, None if timeout is None else float(timeout))
    ) as child:
        child.start()  # A process that cannot start is no fault of a case.
        yield child


def _fix_missing_keywords(fn: Callable[..., Any], given: dict[str, Any]) -> tuple[str, ...]:
    """An option that ``fn`` cannot be told has its declared value, or else its default."""
    named, takes_any = keywords_of(fn)
    missing = (
        [] if takes_any or given["problems"] is not None else [name for name in _LIMITS if name not in named]
    )
    for name in missing:
        if given[_LIMITS[name]] is None:
            given[_LIMITS[name]] = 0 if name == "padding" else 1
    if given["op"] == "quantized" and given["quantization"] is None:
        usual = quantized_data.USUAL if takes_any else ["per_channel"]
        taken = [name for name in quantized_data.FEATURES if name in named or name in usual]
        missing += [name for name in quantized_data.FEATURES if name not in taken]
        given["quantization"] = taken
    return tuple(missing)
