"""Compile, cache and launch CUDA source, on a GPU or on the emulator."""
