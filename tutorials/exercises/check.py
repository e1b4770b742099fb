"""Check your answer to an exercise. With no name, list the exercises."""

from __future__ import annotations

import argparse
import difflib
import os
import re
import runpy
import signal
import sys
import textwrap
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from catalogue import EXERCISES, MEMORY, Exercise, MistakeError

import kernels_cu
from refconv.testing import check

LARGE_HAZARDS = ("real_layers", "fast_paths", "combinations")
"""These would take the checked emulator many minutes."""
COMPILER_LINES = 12


def load(exercise: Exercise, path: Path) -> Any:
    """The answer in ``path``: a kernel, or the functions of a Python file."""
    if exercise.suffix == ".cu":
        filename = re.sub(r"\W", "_", path.stem, flags=re.ASCII) + ".cu"
        return kernels_cu.RawKernel(path.read_text("utf-8"), exercise.name, filename=filename)
    return Functions(path)


class Functions:
    """The functions of a Python file, as attributes."""

    def __init__(self, path: Path) -> None:
        self._found = runpy.run_path(str(path))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if not callable(self._found.get(name)):
            raise MistakeError(f"{name} is not written yet: the file has no function of that name.")
        return partial(self._call, name)

    def _call(self, name: str, *arguments: Any) -> Any:
        try:
            return self._found[name](*arguments)
        except NotImplementedError:  # To `check` that skips a case, but an answer must take them all.
            raise MistakeError(f"{name} is not written yet: it raises NotImplementedError.") from None


def judge(exercise: Exercise, path: Path) -> bool:
    """Check the results and then the budgets, printing each verdict. Wrong results raise."""
    convolution = partial(exercise.run, load(exercise, path))
    with kernels_cu.emulate(check=True):
        report = check(convolution, to_device=MEMORY.upload, exclude=LARGE_HAZARDS, **exercise.family)
    print(f"Correct on {report.total} cases.")
    if exercise.sample is None:
        return True

    with kernels_cu.count_traffic() as traffic:
        result = exercise.sample.run(convolution, MEMORY.upload)
    exercise.sample.verify(result)
    print(f"With x of shape {exercise.sample.x_shape}:")
    fits = [budget.count(traffic) <= budget.limit for budget in exercise.budgets]
    for (unit, count, limit), is_within in zip(exercise.budgets, fits):
        print(f"  used {count(traffic):,} {unit}, budget {limit:,}: {'ok' if is_within else 'OVER BUDGET'}")
    return all(fits)


def describe(error: Exception, path: Path) -> str:
    """What went wrong, without the checker's own traceback."""
    text = str(error)
    if isinstance(error, kernels_cu.CompileError):
        lines = text.splitlines()
        first = next((number for number, line in enumerate(lines) if "error" in line), 0)
        return "\n".join(["It does not compile.", *lines[first:][:COMPILER_LINES]])
    if isinstance(error, SyntaxError):
        return "".join(traceback.format_exception_only(error)).rstrip()

    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    if isinstance(error, AssertionError) and not frames:
        return describe_wrong_result(text, path)
    if isinstance(error, kernels_cu.KernelError):
        text = f"The emulator stopped the kernel.\n{text}"
    elif not isinstance(error, MistakeError):
        places = [f"\n    at {path.name}:{frame.lineno}: {frame.line}" for frame in frames[-1:]]
        text = "".join([f"{type(error).__name__}: {text}", *places])
    case = case_in("\n".join(getattr(error, "__notes__", [])))
    return f"{text}\nThe case:\n{case}" if case and "not written yet" not in text else text


def describe_wrong_result(report: str, path: Path) -> str:
    """Keep the cause, the smallest case and its errors from the report of ``check``."""
    lines = ["The result is wrong."]
    if cause := re.search(r"likely cause: .*(\n +or: .*)*", report):
        lines.append(re.sub(r"\. If that is meant.*", ")", cause[0]))  # An exercise's arithmetic is fixed.
    if case := case_in(report):
        lines += ["The smallest failing case:", case]
    errors = report.split("\n\nIn the first failing case")[0].split("\n\n")[-1]
    lines.append(errors)
    if path.suffix == ".cu" and re.search(r"\bnan\b", errors, re.IGNORECASE):
        lines.append("The output starts as NaN, so a NaN usually means that no thread wrote that element.")
    return "\n".join(lines)


def case_in(report: str) -> str:
    found = re.search(r"case = Case\('\w+', (.*?)\)\n *case\.verify", report, re.DOTALL)
    return textwrap.indent(re.sub(r"\n +", "\n", found[1]), "    ") if found else ""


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
    try:
        passed = judge(exercise, path)
    except Exception as error:
        print(describe(error, path))
        passed = False
    print("Passed." if passed else "Not yet. For a hint, use --hint.")
    return 0 if passed else 1


if __name__ == "__main__":
    # Python's own handler would wait for the launch to end, and a kernel may loop for ever.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(main())
