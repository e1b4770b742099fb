"""Run the study ``kernels_cu.bench.studies.numpy_im2col``, and print its tables."""

import run_study

if __name__ == "__main__":
    run_study.main("numpy_im2col")
