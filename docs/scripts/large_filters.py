"""Run the study ``kernels_cu.bench.studies.large_filters``, and print its tables."""

import run_study

if __name__ == "__main__":
    run_study.main("large_filters")
