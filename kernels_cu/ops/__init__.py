"""Small kernels that many plans use: copies, transposes, activations and sums."""
