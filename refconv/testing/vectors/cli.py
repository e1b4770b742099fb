"""The commands of ``python -m refconv``."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from refconv import exit_status
from refconv.arguments import LAYOUTS
from refconv.testing import cases
from refconv.testing.generate.case import OPS
from refconv.testing.judge import bounds
from refconv.testing.vectors import export, manifest, verify
from refconv.testing.vectors.manifest import VectorsError

_SHOWN = 10
"""How many faults of each kind are printed in full."""


def main(arguments: Sequence[str]) -> int:
    """The exit status: 0 if all is well, 1 for a result that is not right, 2 if the job could not be done."""
    return exit_status.of(lambda: _run(arguments), VectorsError)


def _run(arguments: Sequence[str]) -> int:
    flags = vars(_parser().parse_args(arguments))
    command, root = flags.pop("command"), flags.pop("directory")
    return _export(root, flags) if command == "export" else _verify(root)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m refconv", description="Golden vectors, to test a convolution in any language."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    # A flag that is not given is left out, so that its default is the one of `cases`.
    writer = commands.add_parser(
        "export",
        help="write cases as .npy files",
        usage="%(prog)s DIR [flags]",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    writer.add_argument("directory", type=Path, metavar="DIR", help="a new or empty directory")

    def names(flag: str, choices: Sequence[str], default: str) -> None:
        text = f"any of {', '.join(choices)} (default: {default})"
        writer.add_argument(flag, nargs="+", choices=choices, metavar="NAME", help=text)

    def numbers(flag: str, text: str) -> None:
        writer.add_argument(flag, nargs="+", type=_number_or_name, metavar="N", help=text)

    add, dtypes = writer.add_argument, list(manifest.STORED_AS)
    names("--ops", OPS, "forward")
    numbers("--ranks", "numbers of spatial axes (default: 1 2 3)")
    names("--dtypes", dtypes, "float32")
    add("--layout", choices=LAYOUTS, help="default: channels_first")
    numbers("--taps", "the filter sizes that the kernel takes, such as 3 5 or 1x7")
    numbers("--strides", "likewise")
    numbers("--dilations", "likewise")
    numbers("--paddings", "likewise, or one name, such as same")
    add("--symmetric-padding", action="store_true", help="pad both sides of an axis alike")
    numbers("--groups", "the numbers of groups that the kernel takes, or depthwise")
    add("--channel-multiple", type=int, metavar="N", help="channel counts are multiples of this")
    names("--include", export.FEATURES, "none")
    add("--precision", choices=bounds.PRECISIONS, help="the kernel's arithmetic (default: full)")
    add("--accumulate", choices=dtypes, help="the kernel's accumulator (default: float32 or wider)")
    add("--seed", type=int, metavar="N", help="chooses the shapes and the data (default: 0)")
    add("--max-cases", type=int, metavar="N", help="at most this many for each pass")

    reader = commands.add_parser("verify", help="judge the results that a program wrote beside the cases")
    reader.add_argument("directory", type=Path, metavar="DIR", help="a directory that export wrote")
    return parser


def _number_or_name(text: str) -> int | tuple[int, ...] | str:
    """``3``, ``1x7`` for one number on each axis, or a name, which ``cases`` will check."""
    try:
        return tuple(map(int, text.split("x"))) if "x" in text else int(text)
    except ValueError:
        return text


def _export(root: Path, flags: dict[str, Any]) -> int:
    # On the command line a list is always of choices, while `cases` reads [3, 3] as one for each axis.
    chosen: dict[str, Any] = {
        name: list(dict.fromkeys(value)) if isinstance(value, list) else value
        for name, value in flags.items()
    }
    for name in ("groups", "paddings"):
        if len(chosen.get(name, ())) == 1 and isinstance(chosen[name][0], str):
            chosen[name] = chosen[name][0]
    ops = chosen.pop("ops", ["forward"])
    declared: dict[str, Any] = {
        name: chosen.pop(name) for name in ("precision", "accumulate") if name in chosen
    }
    try:
        selected = [case for op in ops for case in cases(op, **chosen)]
    except (ValueError, TypeError) as error:
        raise VectorsError(str(error)) from None
    export.export(root, selected, declared, flags)
    print(f"Wrote {len(selected):,} cases to {root}. Write result.npy in each, and then run verify.")
    return 0


def _verify(root: Path) -> int:
    entries = manifest.read(root)
    counts, worst = Counter[str](), 0.0
    for entry in entries:
        verdict = verify.judge(root, entry)
        counts[verdict.outcome] += 1
        worst = max(worst, verdict.worst)
        if verdict.outcome == "right":
            continue
        if counts[verdict.outcome] > _SHOWN:
            print(f"{entry.directory}: {verdict.outcome}")
        elif verdict.outcome == "wrong":
            geometry = f"stride {entry.stride}, padding {entry.padding}, dilation {entry.dilation}"
            print(f"{entry.directory}: {entry.description}\n  {geometry}, groups {entry.groups}")
            print(verdict.message, end="\n\n")
        else:
            print(f"{entry.directory}: {verdict.message}")
    if counts["right"] == len(entries):
        print(f"All {len(entries):,} results are right, with errors up to {worst:.2f} of their bounds.")
        return 0
    tally = ", ".join(f"{count:,} {outcome}" for outcome, count in sorted(counts.items()))
    print(f"FAILED. Of {len(entries):,} results: {tally}.")
    return 1
