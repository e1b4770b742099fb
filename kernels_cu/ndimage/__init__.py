"""The linear filters of :mod:`scipy.ndimage`, on CuPy and Dask arrays.

The signatures, defaults, modes, result dtypes and kinds of error are SciPy's, so code ports by changing the
import. The public interface is ``__all__``.

To follow a call, read ``functions.py``, ``recipes.py``, ``running.py``, ``programs.py`` and ``planning.py``.
The kernels are those of ``algorithms/separable``.
"""

from kernels_cu.ndimage.functions import (
    convolve,
    convolve1d,
    correlate,
    correlate1d,
    gaussian_filter,
    gaussian_filter1d,
    gaussian_gradient_magnitude,
    gaussian_laplace,
    laplace,
    prewitt,
    separable_filter,
    sobel,
    uniform_filter,
    uniform_filter1d,
)

__all__ = [
    "convolve",
    "convolve1d",
    "correlate",
    "correlate1d",
    "gaussian_filter",
    "gaussian_filter1d",
    "gaussian_gradient_magnitude",
    "gaussian_laplace",
    "laplace",
    "prewitt",
    "separable_filter",
    "sobel",
    "uniform_filter",
    "uniform_filter1d",
]
