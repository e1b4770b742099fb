"""What the lessons share. It ships in the package so that a downloaded notebook needs nothing else."""

from kernels_cu.course.display import show_diff, show_source
from kernels_cu.course.machine import Machine

__all__ = ["Machine", "show_diff", "show_source"]
