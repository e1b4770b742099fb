"""Note the allocations and launches of one call, so that they can be repeated on other arrays.

A kernel sees only an address. So a recording names each array argument by its *place*: the call's own
arrays come first, then the allocations, then the views of these that start at another address. The
other arguments are constants, and take the places after those.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

from kernels_cu.runtime.backend import Backend, Run
from kernels_cu.runtime.gemm import Gemm
from kernels_cu.runtime.kernel import Launch
from refconv.arguments import Shape
from refconv.dtypes import Array, DType

OUT = 4
"""The place of ``out``, after the two operands, the bias and the residual."""


class _View(NamedTuple):
    place: int
    offset: int
    shape: Shape
    strides: Shape


@dataclass(frozen=True, slots=True)
class Recording:
    allocations: tuple[tuple[Shape, DType], ...]
    views: tuple[_View, ...]
    constants: tuple[Any, ...]
    steps: tuple[tuple[Run, Callable[[list[Any]], Sequence[Any]]], ...]
    """Each launch, and what picks its arguments from their places."""
    result: int
    """Its place."""
    clashes: tuple[tuple[int, int, int], ...]
    """For each operand of a call with ``out``: its place, and the open range of distances from its address
    to that of ``out`` at which the two may overlap."""

    def play(self, backend: Backend, given: Sequence[Array]) -> Array | None:
        """The result, or None, with nothing done, if ``out`` lies so near an operand that it may overlap."""
        for place, low, high in self.clashes:
            if low < backend.address(given[OUT]) - backend.address(given[place]) < high:
                return None
        arrays = [*given]
        for shape, dtype in self.allocations:
            arrays.append(backend.empty(shape, dtype))
        for place, offset, shape, strides in self.views:
            arrays.append(backend.view(arrays[place], offset, shape, strides))
        arrays += self.constants
        for run, pick in self.steps:
            run(pick(arrays))
        return arrays[self.result]


def _extent(array: Array) -> tuple[int, int]:
    """From the array's address to its lowest byte, and to just past its highest."""
    reaches = [stride * (size - 1) for stride, size in zip(array.strides, array.shape)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + array.itemsize


class Recorder:
    """A backend that passes everything on to another, and notes the allocations, launches and products."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._allocations: list[Array] = []
        self._launches: list[tuple[Run, list[Any], Sequence[Any]]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def empty(self, shape: Shape, dtype: DType) -> Array:
        self._allocations.append(self._backend.empty(shape, dtype))
        return self._allocations[-1]

    def launch(self, launch: Launch, *arguments: Any) -> None:
        run, bound = self._backend.bind(launch, arguments)
        run(bound)
        self._launches.append((run, bound, arguments))

    def gemm(self, gemm: Gemm, *arrays: Array) -> None:
        run = self._backend.bind_gemm(gemm)
        run(list(arrays))
        self._launches.append((run, list(arrays), arrays))

    def finish(self, given: Sequence[Array], result: Array) -> Recording | None:
        """The recording, or None if an array is empty or cannot be traced. ``given`` must not overlap."""
        backend, arrays = self._backend, [*given, *self._allocations]
        if not all(array is None or array.size for array in arrays):
            return None

        def lowest(array: Array) -> int:
            """Transposing and reversing axes keep this byte, so it tells which array a view is of."""
            return backend.address(array) + _extent(array)[0]

        places = {lowest(array): place for place, array in enumerate(arrays) if array is not None}
        launched = (item for *_, arguments in self._launches for item in arguments)
        for array in (result, *(item for item in launched if isinstance(item, backend.array_type))):
            if lowest(array) not in places or array.dtype != arrays[places[lowest(array)]].dtype:
                return None
        views: dict[_View, int] = {}

        def place_of(array: Array, needs_axes: bool = False) -> int:
            place = places[lowest(array)]
            offset = backend.address(array) - backend.address(arrays[place])
            if array is arrays[place] or not (offset or needs_axes):
                return place
            view = _View(place, offset, array.shape, array.strides)
            return views.setdefault(view, len(arrays) + len(views))

        constants: list[Any] = []

        def argument_place(argument: Any, bound: Any) -> int:
            if isinstance(argument, backend.array_type):
                return place_of(argument)
            constants.insert(0, bound)  # Counted from the end, as the number of views is not known yet.
            return -len(constants)

        steps = tuple(
            (run, itemgetter(*map(argument_place, arguments, bound)))
            for run, bound, arguments in self._launches
        )
        result_place = place_of(result, needs_axes=True)
        allocations = tuple((array.shape, array.dtype) for array in self._allocations)
        return Recording(allocations, tuple(views), tuple(constants), steps, result_place, _clashes(given))


def _clashes(given: Sequence[Array]) -> tuple[tuple[int, int, int], ...]:
    if given[OUT] is None:
        return ()
    start, end = _extent(given[OUT])
    extents = {place: _extent(array) for place, array in enumerate(given[:OUT]) if array is not None}
    return tuple((place, low - end, high - start) for place, (low, high) in extents.items())
