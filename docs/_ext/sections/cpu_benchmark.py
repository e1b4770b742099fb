"""refconv beside PyTorch on the CPU. The folder has a file for each run."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from pathlib import Path

from kernels_cu.bench.report import listed
from kernels_cu.bench.storage import Record
from kernels_cu.bench.studies.cpu_benchmark import FORMAT
from kernels_cu.bench.table import Table
from refconv.passes import PASSES
from sections import download

RECORDED = Path("results/cpu")


def _name(case: Record) -> str:
    options, taps = case["options"], "x".join(map(str, case["w_shape"][2:]))
    kind = f"dense to {case['w_shape'][0]}" if options["groups"] == 1 else "depthwise"
    stride = f", stride {options['stride']}" if options["stride"] > 1 else ""
    return f"({','.join(map(str, case['x_shape']))}) {kind}, {taps}{stride}"


def _speed_table(record: Record) -> Table:
    rows = []
    for case in record["cases"]:
        passes = [case["passes"][op] for op in PASSES]
        ratio = statistics.geometric_mean(item["peer_seconds"] / item["seconds"] for item in passes)
        chosen = ", ".join(dict.fromkeys(item["algorithm"] for item in passes))
        times = (f"{1e3 * item['seconds']:,.2f} / {1e3 * item['peer_seconds']:,.2f}" for item in passes)
        rows.append([_name(case), chosen, *times, f"{ratio:.2f}x"])
    return Table(["problem", "algorithm", *PASSES, "ratio"], rows, text_columns=2)


def _scaling_table(record: Record) -> Table:
    rows = []
    for case in record["cases"]:
        passes = case["passes"].values()
        if all(item["scaled_seconds"] for item in passes):
            growth = statistics.geometric_mean(item["scaled_seconds"] / item["seconds"] for item in passes)
            sizes = [max(item[key] for item in passes) for key in ("extra_bytes", "scaled_extra_bytes")]
            mebibytes = (f"{size / 2**20:.1f}" for size in (*sizes, case["cap_bytes"]))
            rows.append([_name(case), f"{growth:.1f}x", *mebibytes])
    return Table(["problem", "time", "MiB before", "MiB after", "cap"], rows, text_columns=1)


def markdown(record: Record, table: Callable[[Table], str] = Table.markdown) -> str:
    """A record as paragraphs and tables."""
    return "\n\n".join(
        [
            f"{record['cpu']}, {record['threads']} of {record['cores']} threads, {record['date'][:10]}. "
            f"{listed(record['versions'])}. NumPy's BLAS: {record['blas']}.",
            f"Milliseconds, ours / PyTorch's, each the least of {record['rounds']}. "
            "The ratio is the geometric mean over the passes.",
            table(_speed_table(record)),
            f"At {record['batch_factor']} times the batch: the growth in our time, and our extra memory.",
            table(_scaling_table(record)),
        ]
    )


def section(docs: Path) -> str:
    return "\n\n".join(
        f"{markdown(FORMAT.load(file))}\n\n{download(file.relative_to(docs))}."
        for file in sorted((docs / RECORDED).glob("*.json"))
    )


def text(recording: Record) -> str:
    return markdown(recording, Table.text)
