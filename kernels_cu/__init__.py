"""kernels_cu."""
