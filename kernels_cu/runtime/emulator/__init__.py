"""Run CUDA source on the CPU, with one fiber for each thread.

``include/`` teaches the host's C++ compiler CUDA's vocabulary, and ``rewrite.py`` handles the little that
headers cannot. ``engine/`` schedules the threads and, in checked mode, examines every load and store.
"""

from kernels_cu.runtime.emulator.backend import Emulator
from kernels_cu.runtime.emulator.compiler import find_compiler
from kernels_cu.runtime.emulator.faults import KernelError

__all__ = ["Emulator", "KernelError", "find_compiler"]
