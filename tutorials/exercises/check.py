"""Check your answer to an exercise. With no name, list the exercises."""

from __future__ import annotations

import argparse
import difflib
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from answers import load
from budgets import count_steps
from catalogue import EXERCISES, MEMORY, Exercise
from feedback import describe

import kernels_cu
from kernels_cu.runtime.kernel import CompileWarning
from refconv.testing import check

LARGE_HAZARDS = ("real_layers", "fast_paths", "combinations")
"""These would take the checked emulator many minutes."""


def judge(exercise: Exercise, path: Path) -> bool:
    """Check the results and then the budgets, printing each verdict. Wrong results raise."""
    convolution = partial(exercise.run, load(exercise, path))
    report = check(convolution, to_device=MEMORY.upload, exclude=LARGE_HAZARDS, **exercise.family)
    print(f"Correct on {report.total} cases.")
    if exercise.sample is None:
        return True

    with kernels_cu.count_traffic() if exercise.suffix == ".cu" else count_steps(path) as used:
        result = exercise.sample.run(convolution, MEMORY.upload)
    exercise.sample.verify(result)
    print(f"With x of shape {exercise.sample.x_shape}:")
    for budget in exercise.budgets:
        print(f"  {budget.verdict(used)}")
        if not budget.is_met(used):
            print(*(f"    {line}" for line in budget.explain(used, exercise.name)), sep="\n")
            return False
    return True


def attempt(exercise: Exercise, path: Path) -> bool:
    """Judge an answer. Print each of the compiler's warnings once, and what went wrong."""
    shown: set[str] = set()
    show_others = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any) -> None:
        if category is not CompileWarning:
            show_others(message, category, *place)
        elif str(message) not in shown:
            shown.add(str(message))
            print(f"Warning: {message}")

    with warnings.catch_warnings(action="always", category=CompileWarning), kernels_cu.emulate(check=True):
        warnings.showwarning = show
        try:
            return judge(exercise, path)
        except Exception as error:
            warnings.simplefilter("ignore", CompileWarning)  # Explaining may compile mended copies.
            print(describe(error, exercise, path, has_warnings=bool(shown)))
            return False


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", help="the exercise")
    options = parser.add_mutually_exclusive_group()
    options.add_argument("--hint", type=int, nargs="?", const=1, metavar="N", help="print the first N hints")
    options.add_argument("--solution", action="store_true", help="check the solution instead of the stub")
    options.add_argument("--file", type=Path, help="check this file instead of the stub")
    given = parser.parse_args(arguments)

    if given.name is None:
        if given.solution or given.file or given.hint is not None:
            parser.error("name an exercise")
        print(f"{'lesson':>6}  {'name':<14}{'language':<10}task")
        for item in EXERCISES.values():
            language = "CUDA" if item.suffix == ".cu" else "NumPy"
            print(f"{item.lesson:>6}  {item.name:<14}{language:<10}{item.summary}")
        print(f"\nEdit a file in {item.stub.parent}, and run this command with its name.")
        return 0
    if given.name not in EXERCISES:
        close = "".join(
            f" Did you mean {name}?" for name in difflib.get_close_matches(given.name, EXERCISES, 1)
        )
        parser.error(f"there is no exercise {given.name!r}.{close} The exercises are {', '.join(EXERCISES)}.")
    exercise = EXERCISES[given.name]

    if given.hint is not None:
        if not 1 <= given.hint <= len(exercise.hints):
            parser.error(f"--hint is {given.hint}; expected 1 to {len(exercise.hints)}")
        print(*exercise.hints[: given.hint], sep="\n\n")
        if given.hint < len(exercise.hints):
            print(f"\nFor the next one, use --hint {given.hint + 1}.")
        return 0

    path = given.file or (exercise.solution if given.solution else exercise.stub)
    if not path.is_file():
        parser.error(f"there is no file {path}")
    print(f"Checking {os.path.relpath(path)}", flush=True)
    passed = attempt(exercise, path)
    print("Passed." if passed else "Not yet. For a hint, use --hint.")
    return 0 if passed else 1


if __name__ == "__main__":
    # Python's own handler would wait for the launch to end, and a kernel may loop for ever.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(main())
