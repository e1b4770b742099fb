"""Mutate the CUDA kernels, and count the mutants that the cases of ``check`` catch.

Verdicts are appended to a CSV file, and a run that was interrupted goes on where it stopped.
"""

import argparse
import csv
import os
import tempfile
from collections import Counter
from pathlib import Path

from mutation import score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="the CSV file")
    parser.add_argument("--rounds", type=int, default=16, help="how many mutants of each file")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--known-wrong",
        nargs="+",
        default=[],
        metavar="FILE:LINE:COLUMN",
        help="mutants that change a result, although no probe shows it",
    )
    flags = parser.parse_args()
    with flags.table.open("a+", newline="", encoding="utf-8") as file, tempfile.TemporaryDirectory() as cache:
        os.environ["REFCONV_CACHE_DIR"] = cache
        file.seek(0)
        done = {
            f"{row['file']}:{row['line']}:{row['column']}": row["verdict"] for row in csv.DictReader(file)
        }
        writer = csv.writer(file, lineterminator="\n")
        if not file.tell():
            writer.writerow(score.Row._fields)
        for path, mutant in score.chosen(flags.rounds, flags.seed):
            place = ":".join(map(str, (Path(path).name, *mutant.place_in(score.source_of(path)))))
            if place not in done:
                row = score.judge(path, mutant, place in flags.known_wrong)
                done[place] = row.verdict
                writer.writerow(row)
                file.flush()
    print(", ".join(f"{verdict}: {count}" for verdict, count in Counter(done.values()).most_common()))


if __name__ == "__main__":
    main()
