"""Count the memory traffic of kernels, without a GPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING

from kernels_cu.runtime import context
from kernels_cu.runtime.emulator.tally import KINDS, MAX_TOUCHES, Record
from kernels_cu.traffic.touches import select

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_TOUCHES_IN_ALL = 4 * MAX_TOUCHES


@dataclass(frozen=True)
class GlobalCounts:
    """One kind of access to global memory."""

    requests: int = 0
    """Instructions, each counted once for its warp."""
    bytes: int = 0
    """What the threads asked for."""
    sectors: int = 0
    """The distinct 32-byte sectors of each request, summed."""


@dataclass(frozen=True)
class SharedCounts:
    """One kind of access to shared memory."""

    requests: int = 0
    """Instructions, each counted once for its warp."""
    bytes: int = 0
    """What the threads asked for."""
    conflicts: int = 0
    """The extra wavefronts needed because lanes wanted different words of one bank."""


class Traffic:
    """What the launches inside :func:`count_traffic` did, added up. Print it for a table.

    Attributes:
        global_loads: ``requests`` (instructions of a warp), ``bytes`` (that threads asked for) and
            ``sectors`` (the distinct 32-byte sectors of each request, summed).
        global_stores: Likewise.
        global_atomics: Likewise.
        shared_loads: ``requests``, ``bytes`` and ``conflicts`` (extra wavefronts due to bank conflicts).
        shared_stores: Likewise.
        shared_atomics: Likewise.
        shuffles: Shuffles, each counted once for its warp.
        barriers: ``__syncthreads`` calls, each counted once for every warp that makes it.
        mmas: Tensor-core products (``mma`` of ``mma.cuh``), each counted once for its warp.
    """

    def __init__(self) -> None:
        self.global_loads = self.global_stores = self.global_atomics = GlobalCounts()
        self.shared_loads = self.shared_stores = self.shared_atomics = SharedCounts()
        self.shuffles = self.barriers = self.mmas = 0
        self._launches = 0
        self._records: dict[int, Record] = {}
        self._touches = 0

    def _add(self, record: Record) -> None:
        tally = record.tally
        for space, rows in (("global", tally.global_counts), ("shared", tally.shared_counts)):
            for kind, row in zip(KINDS, rows):
                before = getattr(self, f"{space}_{kind}")
                setattr(self, f"{space}_{kind}", type(before)(*map(sum, zip(astuple(before), row))))
        self.shuffles += tally.shuffles
        self.barriers += tally.barriers
        self.mmas += tally.mmas
        self._records[self._launches] = record
        self._launches += 1
        self._touches += len(record.touches)
        while self._touches > _MAX_TOUCHES_IN_ALL:
            self._touches -= len(self._records.pop(next(iter(self._records))).touches)

    def __repr__(self) -> str:
        lines = []
        for space, cost in (("global", "sectors"), ("shared", "conflicts")):
            rows = [(f"  {kind}", getattr(self, f"{space}_{kind}")) for kind in KINDS]
            if used := [(label, counts) for label, counts in rows if counts.requests]:
                lines.append(_row(f"{space} memory", "requests", "bytes", cost))
                lines += [_row(label, *(f"{n:,}" for n in astuple(counts))) for label, counts in used]
        for label, count in (("shuffles", self.shuffles), ("barriers", self.barriers), ("mmas", self.mmas)):
            if count:
                lines.append(_row(label, f"{count:,}"))
        return "\n".join(lines) or "no traffic"

    def draw(
        self,
        argument: int | str = 0,
        *,
        launch: int = -1,
        block: int | Sequence[int] = 0,
        kind: str | None = None,
        warp: int | None = None,
        request: int | None = None,
    ) -> Figure:
        """Draw which thread of one block touched which element of an array. This needs matplotlib.

        The picture shows the array's last two axes, cropped to what was touched, with a panel for each of
        the first few planes. A cell has the number of the first thread to touch it, and a dot if others did.

        Args:
            argument: An array's position among the kernel's arguments, ``"shared"`` for all of shared
                memory, or the name of one ``__shared__`` array.
            launch: Which launch, counting as in a list.
            block: The block's linear index, or its ``(x, y, z)``.
            kind: Only the ``"loads"``, the ``"stores"`` or the ``"atomics"``.
            warp: Only this warp of the block. With ``request``, the default is warp 0.
            request: Only the warp's n-th request to that memory, counting as in a list. The picture then
                outlines the sectors that it needs, or in shared memory gives each cell's bank. A request that
                is too scattered to label is drawn with a row for each sector, or a column for each bank.
        """
        if not -self._launches <= launch < self._launches:
            raise IndexError(f"launch is {launch}, but count_traffic() has seen {self._launches} launches")
        record = self._records.get(launch % self._launches)
        if record is None:
            raise ValueError(f"launch {launch} is too long ago to draw: give it a count_traffic() of its own")
        chosen = select(record, argument, block, kind, warp, request)
        try:
            from kernels_cu.traffic import drawing
        except ImportError as error:
            raise ImportError("drawing needs matplotlib: pip install matplotlib") from error
        return drawing.draw(chosen)


def _row(label: str, *cells: str) -> str:
    return f"{label:<14}" + "".join(f" {cell:>11}" for cell in cells)


@contextmanager
def count_traffic() -> Iterator[Traffic]:
    """Run kernels on the emulator, checked, and count their memory traffic as a GPU's warps would make it.

    Arrays are NumPy's, even on a machine that has a GPU. Inside :func:`emulate`, its ``arch`` holds.

    Example:
        >>> import numpy as np, kernels_cu
        >>> code = "__global__ void every_other(const float* x, float* y) {"
        >>> code += " y[threadIdx.x] = x[2 * threadIdx.x]; }"
        >>> x, y = np.ones(64, np.float32), np.empty(32, np.float32)
        >>> with kernels_cu.count_traffic() as traffic:
        ...     kernels_cu.RawKernel(code, "every_other")(1, 32, (x, y))
        >>> traffic.global_loads.sectors, traffic.global_stores.sectors
        (8, 4)
    """
    traffic = Traffic()
    with context.observe(traffic._add):
        yield traffic
