"""Run mutants on the emulator, without its memory checks, so that only results and crashes count.

Most mutants fail one of the first cases. Each of the others meets random problems, and if it is wrong on
one of those, all the cases of ``check``. Every trial has its own process, and stops at its first failure.
"""

from __future__ import annotations

import itertools
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import kernels_cu
from kernels_cu.runtime.emulator import native
from mutation import mutants
from mutation.probes import probes
from mutation.targets import TARGETS
from refconv.testing import Case, cases
from refconv.testing.generate.fast_paths import work

_FIRST_CASES, _PROBES = 27, 40
_SHORT_SECONDS, _LONG_SECONDS = 4, 300
"""The CPU time after which a small case, and any case, counts as a hang."""
_COSTLY = ("sliding_window.cu", "toeplitz.cu", "implicit_gemm.cu")
_COSTLY_ROUNDS = 6
"""Those files have many variants to compile, and take part in only so many rounds."""
_ENDINGS = {0: "", 3: "does not compile", 4: "wrong result", 5: "kernel error", -signal.SIGPROF: "hang"}

Trials = Sequence[tuple[Callable[..., Any], Case]]


class Row(NamedTuple):
    file: str
    line: int
    column: int
    kind: str
    before: str
    after: str
    verdict: str
    """``caught``, ``survived``, ``no change`` or ``does not compile``."""
    how: str
    case: str


def source_of(path: str) -> str:
    return (Path(kernels_cu.__file__).parent / path).read_text("utf-8")


@cache
def _trials(path: str) -> tuple[Trials, Trials, Trials]:
    """The first cases of ``check``, the probes, and all of its cases from the cheapest."""
    first, random, every = [], [], []
    for fn, op, family in TARGETS[path]:
        made = [(fn, case) for case in cases(op, **family)]
        first += made[:_FIRST_CASES]
        every += made
        random += [(fn, case) for case in itertools.islice(probes(op, family), _PROBES)]
    return first, random, sorted(every, key=lambda trial: work(trial[1]._problem))


def _run(path: str, source: str, trials: Trials, seconds: float, position: Any) -> None:
    load = native.load

    def load_mutant(kernel: Any, *how: Any) -> Any:
        return load(replace(kernel, source=source) if kernel.filename == Path(path).name else kernel, *how)

    native.load = load_mutant  # type: ignore[assignment]
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # The C library reports a damaged heap there.
    try:
        with kernels_cu.emulate(check=False):
            for position.value, (fn, case) in enumerate(trials):
                signal.setitimer(signal.ITIMER_PROF, seconds)
                case.verify(case.run(fn))
    except kernels_cu.CompileError:
        os._exit(3)
    except AssertionError:
        os._exit(4)
    except kernels_cu.KernelError:
        os._exit(5)


def first_failure(path: str, source: str, trials: Trials, seconds: float) -> tuple[str, str]:
    """How the source fails and on which case, or two empty strings."""
    native._engine()
    fork = multiprocessing.get_context("fork")
    position = fork.RawValue("i", 0)
    child = fork.Process(target=_run, args=(path, source, trials, seconds, position))
    child.start()
    child.join()
    how = _ENDINGS.get(child.exitcode or 0, "crash")
    return how, how and str(trials[position.value][1])


@cache
def _require_right(path: str) -> None:
    first, random, _ = _trials(path)
    how, case = first_failure(path, source_of(path), [*first, *random], _SHORT_SECONDS / 2)
    if how:
        raise RuntimeError(f"{path} fails without any mutation, in {case}: {how}")


def judge(path: str, mutant: mutants.Mutant, known_wrong: bool = False) -> Row:
    """With ``known_wrong``, it meets every case whatever the probes say."""
    _require_right(path)
    original = source_of(path)
    source, (first, random, every) = mutant.applied_to(original), _trials(path)
    how, case = first_failure(path, source, first, _SHORT_SECONDS)
    verdict = "does not compile" if how == _ENDINGS[3] else "caught"
    if not how:
        probed = ("read", "") if known_wrong else first_failure(path, source, random, _SHORT_SECONDS)
        if probed[0] == _ENDINGS[3]:
            verdict = how = probed[0]
        elif not probed[0]:
            verdict = "no change"
        else:
            how, case = first_failure(
                path, source, every, 3 * _SHORT_SECONDS if probed[0] == "hang" else _LONG_SECONDS
            )
            verdict, (how, case) = ("caught", (how, case)) if how else ("survived", probed)
    before = original[mutant.start : mutant.end]
    return Row(
        Path(path).name, *mutant.place_in(original), mutant.kind, before, mutant.text, verdict, how, case
    )


def chosen(rounds: int, seed: int) -> Iterator[tuple[str, mutants.Mutant]]:
    """One mutant of each file in each round."""
    queues = {path: iter(mutants.shuffled(source_of(path), f"{seed} {path}")) for path in TARGETS}
    for number, (path, queue) in itertools.product(range(rounds), queues.items()):
        if number < _COSTLY_ROUNDS or not path.endswith(_COSTLY):
            yield from ((path, mutant) for mutant in itertools.islice(queue, 1))
