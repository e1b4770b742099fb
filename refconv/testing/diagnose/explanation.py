"""Turn failures into words: the smallest case, its likely cause, and its numbers if they are few."""

from __future__ import annotations

import itertools
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from refconv.dtypes import Array
from refconv.testing.diagnose import diagnosis, shrinking
from refconv.testing.diagnose.diagnosis import Evidence
from refconv.testing.diagnose.subject import HUNG, RIGHT, SKIPPED, WRONG, Outcome, Subject
from refconv.testing.generate.case import OPS, Case
from refconv.testing.generate.family import Family
from refconv.testing.generate.fast_paths import work

_RESEEDS = 16
_OTHER_FAILURES, _OTHER_TRIALS = 8, 80
_CHEAP_WORK = 2**20
"""The multiply-adds of a case that may be run many times over."""
_HANGS = 3
"""Each costs a whole timeout, so shrinking stops after this many."""
_MISSES = 10
"""The search for causes in a long list of failures ends after this many that have none."""
_PRINTED_ELEMENTS = 40
_UNKNOWN = "No mistake that is known here reproduces the output."


def _work(outcome: Outcome) -> int:
    return work(outcome.case._problem)


def _as_text(array: Array) -> str:
    def show(value: complex) -> str:
        return f"{value:.9g}"

    plain = array.astype(complex if np.iscomplexobj(array) else float)
    return " ".join(np.array2string(plain, separator=", ", formatter={"all": show}).split())  # type: ignore[arg-type]


@dataclass(frozen=True)
class Explainer:
    subject: Subject
    family: Family | None
    """None if the function takes only the listed problems."""

    def smallest(self, first: Outcome, cause: diagnosis.Cause | None = None) -> Outcome:
        """The simplest case that fails in the same way, and for the same cause if one is given."""
        failed, hangs = {first.case: first}, itertools.count(1)
        gave_up = False

        def fails(case: Case) -> bool:
            nonlocal gave_up
            if gave_up:
                return False
            outcome = self.subject.run(case)
            gave_up = outcome.kind == HUNG and next(hangs) >= _HANGS
            failed[case] = outcome
            return outcome.kind == first.kind and (
                cause is None or cause.explains(*self._evidence([outcome]))
            )

        return failed[shrinking.shrink(first.case, self.family, fails)]

    def _evidence(self, outcomes: Sequence[Outcome]) -> list[Evidence]:
        return [Evidence(item.case, item.output, self.subject.declared) for item in outcomes]

    def _reseeded(self, smallest: Outcome, count: int = _RESEEDS) -> list[Evidence]:
        seeds = range(count if _work(smallest) <= _CHEAP_WORK else 1)
        again = self.subject.with_outputs(replace(smallest.case, seed=seed) for seed in seeds)
        return self._evidence([smallest, *again])

    def _numbers(self, outcome: Outcome) -> list[str]:
        case = outcome.case
        arrays = case._operands()
        if max(math.prod(case._result_shape), *(array.size for array in arrays.values())) > _PRINTED_ELEMENTS:
            return []
        arrays |= {name: np.asarray(value) for name, value in case._quantization.items()}
        if outcome.output is not None and outcome.output.size <= _PRINTED_ELEMENTS:
            arrays[OPS[case.op].result] = outcome.output
            exact = case._expected(outcome.output.dtype, **self.subject.declared).value
            arrays["expected"] = case._as_returned(exact)
        return [f"  {name} = {_as_text(array)}" for name, array in arrays.items()]

    def _case(self, outcome: Outcome) -> list[str]:
        return ["", self.subject.code(outcome.case), "", outcome.message, *self._numbers(outcome)]

    def one(self, first: Outcome, passed: Sequence[Case], later: Sequence[Case]) -> Exception:
        """The error to raise for the first failure."""
        # After some faults, such as a bad address on a GPU, every call raises. Shrinking would then mislead.
        can_shrink = first.error is None or (bool(passed) and not self.subject.run(passed[-1]).failed)
        earlier = self._earlier_cause(first, passed)
        smallest = self.smallest(first) if can_shrink and not earlier else first
        if smallest.error is not None:
            which = "this case" if smallest is first else f"this case, a simpler form of {first.case}"
            code = "\n".join([self.subject.code(smallest.case), "", *self._numbers(smallest)]).rstrip()
            smallest.error.add_note(f"It was raised in {which}:\n\n{code}")
            return smallest.error
        op, hazard = first.case.op, first.case.hazard
        lines = [f"{op} failed in the hazard {hazard!r}, after {len(passed)} cases had passed."]
        if earlier:
            lines.append(
                f"likely cause: stale state (it fails only after a call with the same shapes, {earlier!r})"
            )
        elif first.kind == WRONG:
            lines.append(
                _cause(diagnosis.diagnose(self._reseeded(smallest), self._other_failures(first, later)))
            )
        lines += ["", "The smallest failing case:", *self._case(smallest)]
        if smallest is not first:
            lines += ["", f"In the first failing case, {first.case}:", first.message]
        return AssertionError("\n".join(lines))

    def _earlier_cause(self, first: Outcome, passed: Sequence[Case]) -> Case | None:
        """An earlier case with the same shapes, if the failure needs it."""
        family, shapes = self.family, (first.case.x_shape, first.case.w_shape)
        earlier = next((case for case in passed if (case.x_shape, case.w_shape) == shapes), None)
        if family is None or earlier is None or first.kind != WRONG:
            return None

        def kind_when_grown(case: Case) -> str:
            problem, more = case._problem, 48 * family.channel_multiple
            groups = problem.groups + more * (problem.is_depthwise and family.groups is None)
            outs = problem.group_out_channels + more * (groups == problem.groups)
            grown = replace(
                problem,
                groups=groups,
                in_channels=groups * problem.group_in_channels,
                out_channels=groups * outs,
            )
            return self.subject.run(case._with_problem(grown)).kind if family.allows(grown) else SKIPPED

        # On new shapes and in the other order, stale state makes the other of the two fail.
        return earlier if kind_when_grown(first.case) == RIGHT and kind_when_grown(earlier) == WRONG else None

    def _other_failures(self, first: Outcome, later: Sequence[Case]) -> list[Evidence]:
        cheap = [case for case in later if work(case._problem) <= _CHEAP_WORK]
        spread = cheap[:: max(len(cheap) // _OTHER_TRIALS, 1) | 1]
        trials = self.subject.with_outputs(
            spread[i] for i in np.random.default_rng(0).permutation(len(spread))
        )
        found = itertools.islice((outcome for outcome in trials if outcome.kind == WRONG), _OTHER_FAILURES)
        return self._evidence([first, *found])

    def every(self, failures: Sequence[Outcome], total: int) -> Exception:
        """One error that lists them all, by cause."""
        by_kind: dict[str, list[Outcome]] = {}
        for outcome in sorted(failures, key=_work):
            by_kind.setdefault(outcome.kind, []).append(outcome)
        groups = self._by_cause(by_kind.pop(WRONG, []))
        groups += [(kind, self.smallest(same[0]), same) for kind, same in by_kind.items()]
        lines = [f"{failures[0].case.op} failed in {len(failures)} of {total} cases."]
        for number, (title, smallest, same) in enumerate(sorted(groups, key=lambda group: -len(group[2])), 1):
            listed = "\n".join(f"  {outcome.case}" for outcome in same)
            body = "\n".join(["The smallest failing case:", *self._case(smallest), "", "The cases:", listed])
            lines += ["", f"{number}. In {len(same)} of them, {title}", "", textwrap.indent(body, "   ")]
        return AssertionError("\n".join(lines))

    def _by_cause(self, pending: list[Outcome]) -> list[tuple[str, Outcome, list[Outcome]]]:
        """Diagnose one failure, set aside all that its cause explains, and go on with another.

        They are diagnosed before they are shrunk, since shrinking may lead from one fault to another.
        """
        groups, misses = [], 0
        shuffled = (pending[index] for index in np.random.default_rng(0).permutation(len(pending)))
        for pick in sorted(shuffled, key=lambda item: _work(item) > _CHEAP_WORK):
            if misses >= _MISSES or not any(item is pick for item in pending):
                continue
            causes = diagnosis.diagnose(self._reseeded(pick, 1), self._evidence([pick]))
            if not causes:
                misses += 1 if _work(pick) <= _CHEAP_WORK else _MISSES // 2
                continue
            explained = [
                {item.case for item in pending if cause.explains(*self._evidence([item]))} for cause in causes
            ]
            cause, cases = max(zip(causes, explained), key=lambda pair: len(pair[1]))
            same = [item for item in pending if item.case in cases]
            groups.append((_cause([cause]), self.smallest(same[0], cause), same))
            pending = [item for item in pending if item.case not in cases]
        if pending:
            groups.append((f"{WRONG}. {_UNKNOWN}", self.smallest(pending[0]), pending))
        return groups


def _cause(causes: Sequence[diagnosis.Cause]) -> str:
    if causes and causes[0].name == diagnosis.NEAR_MISS:
        return f"{diagnosis.NEAR_MISS}: {causes[0].detail}."
    listed = "\n          or: ".join(f"{name} ({detail})" for name, detail, _ in causes)
    return f"likely cause: {listed}" if causes else _UNKNOWN
