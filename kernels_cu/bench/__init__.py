"""Benchmarks: ``python -m kernels_cu bench``."""
