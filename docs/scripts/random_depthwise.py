"""Run the study ``kernels_cu.bench.studies.random_depthwise``, and print its tables."""

import run_study

if __name__ == "__main__":
    run_study.main("random_depthwise")
