"""Run the study ``kernels_cu.bench.studies.choice``, and print its tables."""

import run_study

if __name__ == "__main__":
    run_study.main("choice")
