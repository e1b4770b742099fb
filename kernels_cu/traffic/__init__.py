"""Count and draw the memory traffic of kernels, on the emulator."""
