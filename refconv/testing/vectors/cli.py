"""The commands of ``python -m refconv``."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from refconv import exit_status
from refconv.activations import ACTIVATIONS
from refconv.arguments import LAYOUTS
from refconv.quantized import OPERAND_DTYPES, ROUNDINGS
from refconv.testing import Case, cases
from refconv.testing.generate import hazards, quantization
from refconv.testing.generate.case import OPS
from refconv.testing.judge import bounds, near_miss
from refconv.testing.vectors import export, header, manifest, verify
from refconv.testing.vectors.manifest import VectorsError

_SHOWN = 10
"""How many faults of each kind are printed in full."""
_DEFAULT_WORK = 2**19
"""Far less than ``check`` allows a case, since files take room."""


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
        help="write cases as .npy files, or as a C header",
        usage="%(prog)s DIR [flags]",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    writer.add_argument(
        "directory", type=Path, metavar="DIR", help="a new or empty directory, or a new header"
    )

    def names(flag: str, choices: Sequence[str], default: str) -> None:
        text = f"any of {', '.join(choices)} (default: {default})"
        writer.add_argument(flag, nargs="+", choices=choices, metavar="NAME", help=text)

    def numbers(flag: str, text: str) -> None:
        writer.add_argument(flag, nargs="+", type=_number_or_name, metavar="N", help=text)

    add, floats = writer.add_argument, [name for name in manifest.STORED_AS if name not in OPERAND_DTYPES]
    names("--ops", list(OPS), "forward")
    numbers("--ranks", "numbers of spatial axes (default: 1 2 3)")
    names("--dtypes", [*manifest.STORED_AS, "uint8xint8", "int8xuint8"], "float32, or int8 if quantized")
    add("--layout", choices=LAYOUTS, help="default: channels_first")
    add("--weight-layout", metavar="NAME", help="the order of w's axes, such as HWIO (default: the layout's)")
    numbers("--taps", "the filter sizes that the kernel takes, such as 3 5 or 1x7")
    numbers("--strides", "likewise")
    numbers("--dilations", "likewise")
    numbers("--paddings", "likewise, or one name, such as same")
    add("--symmetric-padding", action="store_true", help="pad both sides of an axis alike")
    numbers("--groups", "the numbers of groups that the kernel takes, or depthwise")
    numbers("--multipliers", "with depthwise, the channel multipliers (default: 1)")
    add("--channel-multiple", type=int, metavar="N", help="channel counts are multiples of this")
    add(
        "--problems", type=Path, metavar="FILE", help="a JSON list of the only problems that the kernel takes"
    )
    add("--bias", action="store_true", help="every case has a bias")
    add("--residual", action="store_true", help="every case has a residual")
    add("--activation", choices=list(ACTIVATIONS), help="every case ends with it")
    text = f"what a quantized kernel takes, of {', '.join(quantization.FEATURES)} (default: all but clamp)"
    add("--quantization", nargs="*", choices=quantization.FEATURES, metavar="NAME", help=text)
    add("--rounding", choices=list(ROUNDINGS), help="a quantized kernel's (default: nearest_even)")
    names("--include", export.FEATURES, "none")
    names("--exclude", list(hazards.ALWAYS), "none")
    add("--precision", choices=bounds.PRECISIONS, help="the kernel's arithmetic (default: full)")
    add("--accumulate", choices=floats, help="the kernel's accumulator (default: float32 or wider)")
    add("--unfused", dest="fused", action="store_false", help="each step of the epilogue is rounded")
    add("--flush-subnormals", action="store_true", help="subnormal values may become zero")
    add("--seed", type=int, metavar="N", help="chooses the shapes and the data (default: 0)")
    add("--max-cases", type=int, metavar="N", help="at most this many for each pass")
    add("--max-work", type=int, metavar="N", help=f"multiply-adds in one case (default: {_DEFAULT_WORK})")
    add("--header", action="store_true", help="write one C header instead of a directory")
    add(
        "--max-bytes",
        type=int,
        metavar="N",
        help=f"the header's size once compiled (default: {header.DEFAULT_BYTES})",
    )

    reader = commands.add_parser("verify", help="judge the results that a program wrote beside the cases")
    reader.add_argument("directory", type=Path, metavar="DIR", help="a directory that export wrote")
    return parser


def _number_or_name(text: str) -> int | tuple[int, ...] | str:
    """``3``, ``1x7`` for one number on each axis, or a name, which ``cases`` will check."""
    try:
        return tuple(map(int, text.split("x"))) if "x" in text else int(text)
    except ValueError:
        return text


def _selected(flags: dict[str, Any]) -> list[Case]:
    # On the command line a list is always of choices, while `cases` reads [3, 3] as one for each axis.
    chosen: dict[str, Any] = {
        name: list(dict.fromkeys(value)) if isinstance(value, list) else value
        for name, value in flags.items()
    }
    for name in ("groups", "paddings"):
        if len(chosen.get(name, ())) == 1 and isinstance(chosen[name][0], str):
            chosen[name] = chosen[name][0]
    ops = chosen.pop("ops", ["forward"])
    if "problems" in chosen:
        chosen["problems"] = manifest.json_in(chosen["problems"], "a JSON list of problems") or []
    elif "max_cases" not in chosen:
        chosen.setdefault("max_work", _DEFAULT_WORK)
    is_quantized = "quantized" in ops
    if is_quantized and len(ops) > 1:
        raise VectorsError("quantized cases have their own dtypes: export them apart from the other ops")
    names = chosen.pop("dtypes", ["int8" if is_quantized else "float32"])
    if wrong := [name for name in names if ("int8" in name) != is_quantized]:
        raise VectorsError(
            f"dtypes has {wrong[0]}; the 8-bit dtypes, and only those, go with --ops quantized"
        )
    chosen["dtypes"] = [tuple(name.split("x")) if "x" in name else name for name in names]
    try:
        selected = [case for op in ops for case in cases(op, **chosen)]
    except (ValueError, TypeError) as error:
        raise VectorsError(str(error)) from None
    if not selected:
        raise VectorsError("these flags select no cases")
    return selected


def _export(root: Path, flags: dict[str, Any]) -> int:
    settings = {name: value.name if isinstance(value, Path) else value for name, value in flags.items()}
    declared = {name: flags.pop(name) for name in near_miss.DEFAULTS if name in flags}
    if not flags.pop("header", False):
        if "max_bytes" in flags:
            raise VectorsError("--max-bytes needs --header. For a directory, use --max-cases and --max-work")
        selected = _selected(flags)
        export.export(root, selected, declared, settings)
        print(f"Wrote {len(selected):,} cases to {root}. Write result.npy in each, and then run verify.")
        return 0
    if unfit := {"non_finite", "empty_batch"} & set(flags.get("include", ())):
        raise VectorsError(f"a header cannot hold {' or '.join(sorted(unfit))} cases: export a directory")
    max_bytes = flags.pop("max_bytes", header.DEFAULT_BYTES)
    if "problems" not in flags:  # Large layers are then cut down to fit, and not left out.
        flags.setdefault("max_work", max(max_bytes // 4, 2**12))
    selected = _selected(flags)
    count, size = header.write(root, selected, declared, max_bytes)
    print(
        f"Wrote {count:,} of {len(selected):,} cases to {root}. Compiled, they take {size:,} bytes at most."
    )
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
