"""Run the study ``kernels_cu.bench.studies.dense_algorithms``, and print its tables."""

import run_study

if __name__ == "__main__":
    run_study.main("dense_algorithms")
