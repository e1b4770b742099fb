"""Explicit matrix products: copy each output's window into a column, and call cuBLAS.

Read ``launches.py``, ``steps.py`` and ``im2col.cu``. Lessons 3 and 15 build it.
``python -m kernels_cu bench dense2d --algorithm im2col`` times it.
"""

from kernels_cu.algorithms.im2col.launches import candidates, refusal
from kernels_cu.plan.task import Algorithm

ALGORITHM = Algorithm(candidates, refusal, takes_any_strides=True)
