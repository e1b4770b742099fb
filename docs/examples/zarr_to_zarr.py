"""Blur a volume that is stored as Zarr into another, a few chunks at a time."""

import sys

import dask.array as da
from dask.diagnostics import ProgressBar

from kernels_cu import ndimage

source, destination = sys.argv[1:]
smooth = ndimage.gaussian_filter(da.from_zarr(source), sigma=(1, 2, 2))
with ProgressBar():
    smooth.to_zarr(destination)
