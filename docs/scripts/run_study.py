"""What the scripts here do: run a study of the package, and print it as the performance page shows it."""

import sys
from importlib import import_module
from pathlib import Path


def main(name: str) -> None:
    sys.path.append(str(Path(__file__).resolve().parents[1] / "_ext"))
    section = import_module(f"sections.{name}")
    recording = import_module(f"kernels_cu.bench.studies.{name}").main()
    print(section.text(recording))
    sys.exit(any(case.get("failure") for case in recording["cases"]))
