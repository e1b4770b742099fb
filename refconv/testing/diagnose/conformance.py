"""``check``: run a function on every case, and explain its first failure."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from refconv.arguments import Ints, Layout
from refconv.dtypes import Array
from refconv.passes import CALLS
from refconv.testing.diagnose import diagnosis, shrinking
from refconv.testing.generate import generation
from refconv.testing.generate.case import Case, keywords_of
from refconv.testing.generate.family import Family
from refconv.testing.generate.generation import Allowed
from refconv.testing.judge.foreign import Lazy

_RESEEDS = 16
_OTHER_FAILURES, _OTHER_TRIALS = 8, 80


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
    dtypes: DTypeLike | Sequence[DTypeLike] = ("float32",),
    seed: int = 0,
    layout: Layout = "channels_first",
    taps: Allowed = None,
    strides: Allowed = None,
    dilations: Allowed = None,
    paddings: Allowed | str = None,
    symmetric_padding: bool = False,
    groups: Ints | str | None = None,
    multipliers: Ints | None = None,
    channel_multiple: int = 1,
    include: str | Sequence[str] = (),
    max_cases: int | None = None,
    to_device: Callable[[Array], Any] | None = None,
    dtype: DTypeLike | None = None,
    precision: str = "full",
    accumulate: DTypeLike | None = None,
    fused: bool = True,
) -> Report:
    """Test a convolution on the geometries and data that break convolutions.

    Args:
        fn: Called as ``fn(x, w, **geometry)``, for ``"grad_input"`` as ``fn(dy, w, x_shape, **geometry)``
            and for ``"grad_weight"`` as ``fn(dy, x, w_shape, **geometry)``. The geometry is ``stride`` and
            ``dilation`` (tuples), ``padding`` (a tuple of pairs) and ``groups``. One that ``fn`` has no
            keyword for is not varied. It may raise ``NotImplementedError`` to skip a case.
        op: ``"forward"``, ``"grad_input"``, ``"grad_weight"``, or ``"transpose"``, which is called like
            ``"forward"`` with ``output_padding`` too.
        ranks: The numbers of spatial axes.
        dtypes: The operands' dtypes.
        seed: Chooses the shapes and the data.
        layout: The operands' layout. It is passed on only if ``fn`` names a parameter ``layout``.
        taps: The filter sizes that ``fn`` takes: ``3``, ``[3, 5]``, or ``[(1, 3), (3, 1)]``.
        strides: Likewise. So is ``dilations``.
        paddings: Likewise, or the name of the only padding, such as ``"same"``.
        symmetric_padding: Both amounts of each pair are equal.
        groups: The numbers of groups that ``fn`` takes, or ``"depthwise"``.
        multipliers: With ``groups="depthwise"``, the channel multipliers. The default is 1.
        channel_multiple: Both channel counts are multiples of this; unless depthwise, in each group.
        include: ``"all"``, or any of ``"negative_padding"``, ``"padding_modes"``, ``"strided_views"``,
            ``"bias"``, ``"empty_batch"``, ``"non_finite"``, ``"large_outputs"`` and ``"wide_range"``.
        max_cases: Run only this many, spread over the hazards.
        to_device: Converts each NumPy operand, such as ``cupy.asarray`` or ``torch.from_numpy``.
        dtype: Declares the arithmetic, as in :func:`assert_conv`. So do ``precision``, ``accumulate`` and
            ``fused``.

    Raises:
        AssertionError: With the smallest failing case as code, the place of the errors and, if a known
            mistake reproduces the output, the cause. Also if every case was skipped.
    """
    __tracebackhide__ = True
    if not callable(fn) or not (to_device is None or callable(to_device)):
        name, value = ("to_device", to_device) if callable(fn) else ("fn", fn)
        raise TypeError(f"{name} is {value!r}; expected a function")
    limits = {"stride": strides, "dilation": dilations, "padding": paddings, "groups": groups}
    not_varied = _fix_missing_keywords(fn, limits)
    family = Family.declare(
        ranks,
        layout,
        taps,
        limits["stride"],
        limits["dilation"],
        limits["padding"],
        symmetric_padding,
        limits["groups"],
        multipliers,
        channel_multiple,
    )
    cases = generation.generate(op, family, dtypes, seed, include, max_cases)
    declared = {"dtype": dtype, "precision": precision, "accumulate": accumulate, "fused": fused}
    subject = _Subject(fn, to_device, declared)
    for case in cases[:1]:
        case._arithmetic(np.dtype(case.dtype), **declared)  # A bad declaration is refused before any work.

    ran, skipped, worst, reason = Counter[str](), Counter[str](), 0.0, "the family holds no case"
    for number, case in enumerate(cases):
        try:
            outcome = subject.run(case)
        except NotImplementedError as error:
            skipped[case.hazard] += 1
            reason = f"the function skipped all {len(cases)} cases, the last with {error!r}"
            continue
        except Exception as error:
            error.add_note(f"It was raised in this case:\n\n{subject.code(case)}")
            raise
        if isinstance(outcome.verdict, str):
            raise AssertionError(_explain(subject, family, outcome, ran.total(), cases[number + 1 :]))
        ran[case.hazard] += 1
        worst = max(worst, outcome.verdict)
    if not ran:
        raise AssertionError(f"nothing was tested: {reason}")
    names = dict.fromkeys(case.hazard for case in cases)
    return Report(
        {name: ran[name] for name in names}, {name: skipped[name] for name in names}, worst, not_varied
    )


def _fix_missing_keywords(fn: Callable[..., Any], limits: dict[str, Any]) -> tuple[str, ...]:
    """An option that ``fn`` cannot be told has its declared value, or else its default."""
    named, takes_any = keywords_of(fn)
    missing = () if takes_any else tuple(name for name in limits if name not in named)
    for name in missing:
        if limits[name] is None:
            limits[name] = 0 if name == "padding" else 1
    return missing


class _Outcome(NamedTuple):
    case: Case
    output: Array
    verdict: float | str


@dataclass(frozen=True)
class _Subject:
    """The function under test, with what was declared about it."""

    fn: Callable[..., Any]
    to_device: Callable[[Array], Any] | None
    declared: dict[str, Any]

    def run(self, case: Case) -> _Outcome:
        given = case.arguments(self.to_device)
        # A copy, since the function may return the same buffer every time.
        output = Lazy(CALLS[case.op].result, self.fn(*given, **case._keywords_for(self.fn))).read().copy()
        return _Outcome(case, output, case._judge(output, **self.declared))

    def try_run(self, case: Case) -> _Outcome | None:
        """For a case of our own making, on which an exception only means that it cannot be used."""
        try:
            return self.run(case)
        except Exception:
            return None

    def failures(self, cases: Iterable[Case]) -> Iterable[_Outcome]:
        return (item for item in map(self.try_run, cases) if item and isinstance(item.verdict, str))

    def code(self, case: Case) -> str:
        # Lines break only between arguments.
        glued = repr(case).replace(", ", ",\0")
        for name in case.__dataclass_fields__:
            glued = glued.replace(f",\0{name}=", f", {name}=")
        made = textwrap.fill(
            f"case = {glued}", 96, subsequent_indent=" " * len("case = Case("), break_long_words=False
        )
        device = ", to_device" if self.to_device else ""
        lines = (
            f"from refconv.testing import Case\n{made}\ncase.verify(case.run(fn{device}){self._keywords()})"
        )
        return textwrap.indent(lines.replace("\0", " "), "    ")

    def _keywords(self) -> str:
        """The declarations that are not the defaults, as the last arguments of a call."""
        declared = self.declared
        dtypes = [name for name in ("dtype", "accumulate") if declared[name] is not None]
        keywords = [f"{name}='{np.dtype(declared[name]).name}'" for name in dtypes]
        if declared["precision"] != "full":
            keywords.append(f"precision='{declared['precision']}'")
        if not declared["fused"]:
            keywords.append("fused=False")
        return "".join(f", {keyword}" for keyword in keywords)


def _explain(subject: _Subject, family: Family, first: _Outcome, passed: int, later: Sequence[Case]) -> str:
    failed = {first.case: first}

    def fails(case: Case) -> bool:
        failed.update((outcome.case, outcome) for outcome in subject.failures([case]))
        return case in failed

    smallest = failed[shrinking.shrink(first.case, family, fails)]
    reseeded = (replace(smallest.case, seed=seed) for seed in range(_RESEEDS))
    small = [smallest, *filter(None, map(subject.try_run, reseeded))]
    spread = later[:: max(len(later) // _OTHER_TRIALS, 1) | 1]
    others = [first]
    for outcome in subject.failures(np.random.default_rng(0).permutation(np.array(spread, object))):
        others.append(outcome)
        if len(others) > _OTHER_FAILURES:
            break
    causes = diagnosis.diagnose(
        *(
            [diagnosis.Evidence(item.case, item.output, subject.declared) for item in group]
            for group in (small, others)
        )
    )
    cause = "\n          or: ".join(f"{name} ({detail})" for name, detail in causes)
    return "\n".join(
        [
            f"{first.case.op} failed in the hazard {first.case.hazard!r}, after {passed} cases had passed.",
            f"likely cause: {cause}" if causes else "No mistake that is known here reproduces the output.",
            "",
            "The smallest failing case:",
            "",
            subject.code(smallest.case),
            "",
            str(smallest.verdict),
            *(
                []
                if smallest is first
                else ["", f"In the first failing case, {first.case}:", str(first.verdict)]
            ),
        ]
    )
