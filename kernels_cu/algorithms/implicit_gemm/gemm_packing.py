"""Pad, merge and fold channels, so that a problem suits the implicit GEMM: see ``gemm_packing.cu``."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kernels_cu.plan.epilogue import Epilogue
from kernels_cu.plan.indexing import ceil_div, three_axes
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.steps import Step
from kernels_cu.plan.structs import divisors, struct
from kernels_cu.runtime.backend import VECTOR_BYTES
from kernels_cu.runtime.elements import type_name
from kernels_cu.runtime.kernel import Launch, library_kernel
from refconv.arguments import Shape
from refconv.dtypes import DType
from refconv.problem import ConvProblem

_FEW_CHANNELS = 8
"""Below this, padding would waste much of a chunk, and a tile of dx would be mostly empty."""
_MAX_FOLDED_CHANNELS = 1024


def _step(name: str, template: tuple[str | int, ...], threads: int, *arguments: Any) -> Step:
    kernel = library_kernel("algorithms/implicit_gemm/gemm_packing.cu", name, *template)
    return Step(Launch.thread_each(kernel, threads), arguments)


@dataclass(frozen=True)
class Packing:
    original: ConvProblem
    dtype: DType
    merge: int
    fold: Shape

    @classmethod
    def of(cls, problem: ConvProblem, dtype: DType, group_width: int) -> Packing:
        """Groups are merged while they stay within ``group_width`` channels."""
        room = group_width // max(problem.group_in_channels, problem.group_out_channels)
        merge = max(count for count in range(1, max(room, 1) + 1) if problem.groups % count == 0)
        fold = tuple(
            stride if dilation == 1 and taps >= stride else 1
            for stride, dilation, taps in zip(problem.stride, problem.dilation, problem.taps)
        )
        channels = merge * problem.group_in_channels
        if channels >= _FEW_CHANNELS or channels * math.prod(fold) > _MAX_FOLDED_CHANNELS:
            fold = (1,) * problem.rank
        return cls(problem, dtype, merge, fold)

    @property
    def in_chunk(self) -> int:
        return VECTOR_BYTES // self.dtype.itemsize

    @property
    def folds(self) -> bool:
        return max(self.fold) > 1

    @property
    def channels(self) -> int:
        """Of x, in a merged group, before folding and padding."""
        return self.merge * self.original.group_in_channels

    @property
    def filters(self) -> int:
        """In a merged group, before padding."""
        return self.merge * self.original.group_out_channels

    @cached_property
    def problem(self) -> ConvProblem:
        """What the product solves. A folded axis has its padding packed in."""
        old, groups = self.original, self.original.groups // self.merge
        channels, filters = (
            ceil_div(count, self.in_chunk) * self.in_chunk
            for count in (self.channels * math.prod(self.fold), self.filters)
        )
        taps = tuple(map(ceil_div, old.taps, self.fold))
        axes = [
            (size, stride, pair) if fold == 1 else (out + count - 1, 1, (0, 0))
            for fold, size, stride, pair, out, count in zip(
                self.fold, old.size, old.stride, old.padding, old.out_size, taps
            )
        ]
        size, stride, padding = zip(*axes)
        counts = {"groups": groups, "in_channels": groups * channels, "out_channels": groups * filters}
        return replace(old, size=size, taps=taps, stride=stride, padding=padding, **counts)  # type: ignore[arg-type]

    @property
    def changes_x(self) -> bool:
        return self.folds or self.problem.group_in_channels != self.channels

    @property
    def changes_y(self) -> bool:
        return self.problem.group_out_channels != self.filters

    @property
    def adds_zero_weights(self) -> bool:
        """That meet real data. They would turn an Inf into NaNs in outputs that it has no part in."""
        return self.merge > 1 or any(taps % fold for taps, fold in zip(self.original.taps, self.fold))

    @property
    def words(self) -> str:
        steps = [f"{self.merge} groups merged"] * (self.merge > 1) + [
            f"stride {self.fold} folded"
        ] * self.folds
        return "".join(f", {step}" for step in steps)

    def _struct(self, array: str, vectors: int, count: int) -> np.void:
        """The C++ ``Packing`` for ``"x"``, ``"y"`` or ``"w"``."""
        old, new, ones = self.original, self.problem, (1,) * len(self.fold)
        low = tuple(low * (fold > 1 and array == "x") for low, fold in zip(old.low_padding, self.fold))
        sizes = {
            "x": (old.size, new.size, self.fold),
            "y": (old.out_size, old.out_size, ones),
            "w": (old.taps, new.taps, self.fold),
        }[array]
        axes = [
            struct(**divisors(size=size, packed_size=packed, fold=fold), low=start)
            for size, packed, fold, start in zip(
                *(three_axes(values, 1) for values in sizes), three_axes(low, 0)
            )
        ]
        counts = divisors(
            groups=1 if array == "w" else new.groups,
            channels=self.filters if array == "y" else self.channels,
            vectors=vectors,
            member_channels=old.group_in_channels,
            member_filters=old.group_out_channels,
            filters=self.filters,
            packed_filters=new.group_out_channels,
        )
        return struct(axes=axes, **counts, count=count)

    def shape(self, array: str) -> Shape:
        return {"x": self.problem.x_shape, "y": self.problem.y_shape, "w": self.problem.w_shape}[array]

    def buffer(self, name: str, array: str, dtype: DType, copies: int = 1) -> Placement:
        """Room for the packed ``"x"``, ``"y"`` or ``"w"``."""
        return Placement.dense(name, (copies * math.prod(self.shape(array)),), dtype)

    def pack(
        self, array: str, source: Placement, packed: Placement, saw_non_finite: Placement | None
    ) -> Step:
        """Packing the weights also clears ``saw_non_finite``."""
        new, count = self.problem, packed.size // self.in_chunk
        vectors = (new.group_out_channels if array == "y" else new.group_in_channels) // self.in_chunk
        name, flag = ("pack_weights", (saw_non_finite,)) if array == "w" else ("pack_data", ())
        arguments = source, packed, *flag, self._struct(array, vectors, count)
        return _step(name, (type_name(self.dtype),), count, *arguments)

    def unfold(self, sums: Placement, dx: Placement, epilogue: Epilogue) -> Step:
        old, new = self.original, self.problem
        count = old.batch * math.prod(old.size) * new.groups
        arguments = sums, dx, *epilogue.arguments, new.group_in_channels, self._struct("x", 1, count)
        return _step("unfold_data", (type_name(self.dtype), type_name(dx.dtype)), count, *arguments)

    def sum_weights(self, sums: Placement, dw: Placement, splits: int, threads_wanted: int) -> Step:
        channels = self.original.group_in_channels
        vector = VECTOR_BYTES // max(sums.dtype.itemsize, dw.dtype.itemsize)
        vector = vector if dw.misalignment == 0 and channels % vector == 0 else 1
        count, lanes = dw.size // vector, 1
        while lanes < 16 and 4 * lanes <= splits and count * lanes < threads_wanted:
            lanes *= 2
        sizes = splits, lanes, self.problem.group_in_channels, sums.size // splits
        arguments = sums, dw, *sizes, self._struct("w", channels // vector, count)
        return _step(
            "sum_weights", (type_name(sums.dtype), type_name(dw.dtype), vector), count * lanes, *arguments
        )
