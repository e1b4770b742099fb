"""Run the function under test on one case, and watch what else it touches."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from refconv import dtypes
from refconv.dtypes import Array, DType
from refconv.testing.diagnose import isolation
from refconv.testing.generate.case import OPS, Case
from refconv.testing.judge import formats, near_miss
from refconv.testing.judge.foreign import Lazy

_GUARD = 4096
"""Elements on each side of ``out``. So many keep its alignment."""
_GUARD_VALUE, _INTEGER_POISON = 96, 85

RIGHT, SKIPPED, WRONG, HUNG = "right", "skipped", "a wrong result", "a hang"


class Outcome(NamedTuple):
    case: Case
    kind: str
    """One of the four above, or what else went wrong. Failures of one kind count as the same fault."""
    message: str = ""
    worst: float = 0
    output: Array = None
    error: Exception | None = None

    @property
    def failed(self) -> bool:
        return self.kind not in (RIGHT, SKIPPED)


def _contents(array: Any) -> bytes | None:
    """None for a handle that ``to_device`` made and that cannot be read, or one that was given away."""
    try:
        return Lazy("", array).read_as_stored().tobytes()
    except (TypeError, ValueError, RuntimeError):
        return None


@dataclass(frozen=True)
class Caller:
    """The part that runs in the child process, if there is one."""

    fn: Callable[..., Any]
    to_device: Callable[[Array], Any] | None
    takes_out: bool
    result_dtype: Any

    def __call__(self, case: Case) -> tuple[Array, str]:
        """The output, and what the function did wrong besides."""
        held = case._held(self.to_device)
        before = {name: _contents(array) for name, array in held.items()}
        misdeeds = []
        if self.takes_out:
            memory = (self.to_device or np.asarray)(self._poisoned(case))
            result = memory[_GUARD:-_GUARD].reshape(case._result_shape)
            case._call(self.fn, held, out=result)
            whole = Lazy("out", memory).read()
            sides = {"before the start": whole[:_GUARD], "past the end": whole[-_GUARD:]}
            misdeeds += [
                f"it wrote {side} of out" for side, guard in sides.items() if (guard != _GUARD_VALUE).any()
            ]
        else:
            result = case._call(self.fn, held)
        # A copy, since the function may return the same buffer every time.
        output = Lazy(OPS[case.op].result, result).read_as_stored().copy()
        for name, array in held.items():
            after = _contents(array)
            is_in_place = name == "residual" and after == output.tobytes()
            if None not in (before[name], after) and after != before[name] and not is_in_place:
                misdeeds.append(f"it modified its operand {name}")
        return output, ", and ".join(misdeeds)

    def _poisoned(self, case: Case) -> Array:
        dtype: DType = np.dtype(case.dtype)
        if self.result_dtype is not None:
            dtype = formats.parse("dtype", self.result_dtype)
        elif dtypes.is_integer(dtype) and case.op != "quantized":
            dtype = np.dtype(np.int64 if dtype.itemsize == 8 else np.int32)
        memory = np.full(math.prod(case._result_shape) + 2 * _GUARD, _GUARD_VALUE, dtype)
        memory[_GUARD:-_GUARD] = _INTEGER_POISON if dtypes.is_integer(dtype) else np.nan
        return memory


@dataclass(frozen=True)
class Subject:
    """The function under test, with what was declared about it."""

    call: Callable[[Case], tuple[Array, str]]
    has_device: bool
    declared: dict[str, Any]

    def run(self, case: Case) -> Outcome:
        try:
            output, misdeeds = self.call(case)
        except NotImplementedError as error:
            return Outcome(case, SKIPPED, repr(error))
        except isolation.EndedError as error:
            return Outcome(case, HUNG if isinstance(error, isolation.HungError) else str(error), f"{error}.")
        except Exception as error:
            return Outcome(case, isolation.origin(error), f"{type(error).__name__}: {error}", error=error)
        verdict = case._judge(output, **self.declared)
        if isinstance(verdict, str):
            return Outcome(case, WRONG, verdict + f"\n  also: {misdeeds}" * bool(misdeeds), output=output)
        if misdeeds:
            return Outcome(case, misdeeds, f"The result is right, but {misdeeds}.")
        return Outcome(case, RIGHT, worst=verdict, output=output)

    def with_outputs(self, cases: Iterable[Case]) -> Iterator[Outcome]:
        """For cases of our own making, on which any other ending only means that they cannot be used."""
        for outcome in map(self.run, cases):
            if outcome.kind == HUNG:
                return
            if outcome.output is not None:
                yield outcome

    def code(self, case: Case) -> str:
        # Lines break only between arguments.
        glued = repr(case).replace(", ", ",\0")
        for name in case.__dataclass_fields__:
            glued = glued.replace(f",\0{name}=", f", {name}=")
        made = textwrap.fill(
            f"case = {glued}", 96, subsequent_indent=" " * len("case = Case("), break_long_words=False
        )
        run = "case.run(fn, to_device)" if self.has_device else "case.run(fn)"
        verify = f"case.verify({', '.join([run, *near_miss.as_code(self.declared)])})"
        return textwrap.indent(
            f"from refconv.testing import Case\n{made}\n{verify}".replace("\0", " "), "    "
        )
