"""Filter a Dask array lazily: each chunk borrows a halo from its neighbours, and is filtered on its own.

At the array's own borders a chunk gets no halo, and the kernels pad it as they would pad the whole. Only
"wrap" needs data from elsewhere, so it gets a halo from the far end.
"""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernels_cu.ndimage import arguments, running
from kernels_cu.ndimage.recipes import Request
from kernels_cu.runtime import context
from refconv.arguments import Shape
from refconv.dtypes import Array, DType
from refconv.engine import NUMPY


@dataclass(frozen=True)
class _ChunkFilter:
    """What a worker does to each chunk. It holds nothing that is on a GPU, so it can be pickled."""

    request: Request
    dtype: DType
    emulation: tuple[str, bool | None] | None
    """The arguments of the caller's ``emulate``, which by itself reaches no other thread or process."""
    wrapped: tuple[tuple[int, int, int], ...]
    """Each axis that wraps in some terms but not in all, with its halo and its number of chunks."""

    def __call__(self, chunk: Array, block_id: Shape) -> Array:
        with context.emulate(*self.emulation) if self.emulation else nullcontext():
            backend = context.backend_for(())
            comes_from_host = isinstance(chunk, np.ndarray) and not backend.device.is_emulated
            if comes_from_host:
                chunk = backend.upload(NUMPY.array("input", chunk))
            # Rolling the far end's halo to the other side bares the true border, and leaves the halo where
            # the kernel's own wrapping finds it.
            axes = [axis for axis, _, _ in self.wrapped]
            shifts = [
                halo * ((block_id[axis] == count - 1) - (block_id[axis] == 0))
                for axis, halo, count in self.wrapped
            ]
            if any(shifts):
                rolled = running.apply(self.request, np.roll(chunk, shifts, axes), self.dtype)
                result = np.roll(rolled, [-shift for shift in shifts], axes)
            else:
                result = running.apply(self.request, chunk, self.dtype)
        return result.get() if comes_from_host else result


def apply(request: Request, input: Any, output: Any) -> Any:
    from dask.array.overlap import ensure_minimum_chunksize

    if not arguments.names_a_dtype(output):
        raise TypeError(
            "output is an array, but a Dask array's result is lazy: give a dtype, and store the result"
        )
    if np.isnan(input.size):
        raise ValueError("input has chunks of unknown size: call input.compute_chunk_sizes() first")
    request = request._replace(weights=tuple(running.on_host(each).copy() for each in request.weights))
    own = arguments.dtype("input", input.dtype)
    is_complex = own.kind == "c" or any(each.dtype.kind == "c" for each in request.weights)
    dtype = arguments.result_dtype(output, own, is_complex)
    recipe, _ = running.checked(request, request.weights, input.ndim, own)
    if is_complex:
        arguments.check_promotion(output, recipe.promotes)
    if not input.size:
        return input.astype(dtype)

    reaches = [reach for chain in recipe.terms for each in chain for reach in each.reaches]
    chunks, halos, boundaries, wrapped = [], {}, {}, []
    for axis, sizes in enumerate(input.chunks):
        along = [reach for reach in reaches if reach.axis == axis]
        halo = max((max(reach.low, reach.taps - 1 - reach.low) for reach in along), default=0)
        # A halo comes from the next chunk only, so thinner chunks are merged.
        chunks.append(ensure_minimum_chunksize(min(max(halo, 1), sum(sizes)), sizes))
        halos[axis] = halo if len(chunks[-1]) > 1 else 0
        wraps = {reach.mode == "circular" for reach in along if halos[axis]}
        boundaries[axis] = "periodic" if True in wraps else "none"
        if len(wraps) > 1:
            wrapped.append((axis, halo, len(chunks[-1])))

    work = _ChunkFilter(request, dtype, context.emulation(), tuple(wrapped))
    result = input.rechunk(tuple(chunks)).map_overlap(
        work, depth=halos, boundary=boundaries, dtype=dtype, meta=input._meta.astype(dtype), token="filter"
    )
    return result.rechunk(input.chunks)
