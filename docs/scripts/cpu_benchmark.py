"""Run the study ``kernels_cu.bench.studies.cpu_benchmark``, and print its tables."""

import run_study

if __name__ == "__main__":
    run_study.main("cpu_benchmark")
