"""All three passes as one correlation of a *signal* with a *filter*.

Along each axis, ``result[i] = sum(signal[i + j - low] * filter[j])``, where the elements of each array are
spread out over the positions, with zeros in between:

    pass          signal              filter                       result
    forward       x                   w, by the dilation           y, by the stride
    grad_input    dy, by the stride   reversed w, by the dilation  dx
    grad_weight   x                   dy, by the stride            dw, by the dilation

The arrays' axes have names. The sum also runs over each axis that the result lacks, as in ``einsum``.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from kernels_cu.plan.indexing import ceil_div
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.task import Task

Sizes = dict[str, int]


class Named(NamedTuple):
    """An array whose axes have names. It is the same all along any axis that it lacks."""

    array: Placement
    names: tuple[str, ...]

    @property
    def sizes(self) -> Sizes:
        return dict(zip(self.names, self.array.shape))

    @property
    def strides(self) -> Sizes:
        return dict(zip(self.names, self.array.element_strides))

    def cut(self, name: str, start: int, stop: int) -> Named:
        if name not in self.names:
            return self
        return self._replace(
            array=self.array[*(slice(start, stop) if own == name else slice(None) for own in self.names)]
        )

    def without(self, name: str) -> Named:
        kept = [axis for axis, own in enumerate(self.names) if own != name]
        return Named(self.array.transpose(*kept), tuple(self.names[axis] for axis in kept))


class Axis(NamedTuple):
    name: str
    low: int
    spreads: dict[str, int]
    """For ``"signal"``, ``"filter"`` and ``"result"``."""


@dataclass(frozen=True)
class Correlation:
    arrays: dict[str, Named]
    """The signal, the filter and the result, and any ``"bias"``, ``"residual"`` and ``"slopes"``."""
    axes: tuple[Axis, ...]
    """Those that are transformed. Any other has one tap, and is like a batch axis."""
    long: str
    """Which of the filter and the result is cut into blocks as the signal is. The other is *short*."""
    order: tuple[str, ...]
    """All names, from the slowest in memory to the fastest."""

    @classmethod
    def of(cls, task: Task) -> Correlation:
        problem, op = task.problem, task.op
        spatial = tuple(f"axis {axis}" for axis in range(problem.rank))

        def data(array: Placement, channel: str) -> Named:
            grouped = array.split(1, array.shape[1] // problem.groups)
            return Named(grouped, ("image", "group", channel, *spatial))

        x, w, y = task.x_w_y
        w = w[:, :, *[slice(None, None, -1 if op == "grad_input" else 1)] * problem.rank]
        weights = Named(w.split(0, problem.group_out_channels), ("group", "out", "in", *spatial))
        roles = {
            "forward": ("signal", "filter", "result"),
            "grad_input": ("result", "filter", "signal"),
            "grad_weight": ("signal", "result", "filter"),
        }[op]
        arrays = dict(zip(roles, (data(x, "in"), weights, data(y, "out"))))
        channel, epilogue = "in" if op == "grad_input" else "out", task.epilogue
        if bias := epilogue.bias:
            arrays["bias"] = Named(bias.split(0, bias.size // problem.groups), ("group", channel))
        for role, array in ("residual", epilogue.residual), ("slopes", epilogue.slopes):
            arrays |= {role: data(array, channel)} if array else {}

        axes: list[Axis] = []
        for n, name in enumerate(spatial):
            is_plain = problem.taps[n] == problem.stride[n] == 1 and problem.padding[n] == (0, 0)
            if is_plain and (axes or name != spatial[-1]):
                arrays[roles[1]] = arrays[roles[1]].without(name)
                continue
            low = (
                problem.span[n] - 1 - problem.low_padding[n] if op == "grad_input" else problem.low_padding[n]
            )
            axes.append(Axis(name, low, dict(zip(roles, (1, problem.dilation[n], problem.stride[n])))))
        channels = "group", "out", "in"
        order = ("image", *spatial, *channels) if task.channels_last else ("image", *channels, *spatial)
        return cls(arrays, tuple(axes), "filter" if op == "grad_weight" else "result", order)

    @property
    def short(self) -> str:
        return "result" if self.long == "filter" else "filter"

    def span(self, role: str, axis: Axis) -> int:
        """The positions from an array's first element to its last."""
        named = self.arrays[role]
        return (named.array.shape[named.names.index(axis.name)] - 1) * axis.spreads[role] + 1

    def part(self, name: str, start: int, stop: int) -> Correlation:
        """A range along one name. On a transformed axis it cuts the long array, and the signal to match."""
        axis = next((axis for axis in self.axes if axis.name == name), None)
        whole = ("signal", self.short) if axis else ()
        arrays = {role: a if role in whole else a.cut(name, start, stop) for role, a in self.arrays.items()}
        part = replace(self, arrays=arrays)
        if not axis:
            return part
        spread, size = axis.spreads["signal"], arrays["signal"].sizes[name]
        begin = start * axis.spreads[self.long] - axis.low
        end = begin + part.span("filter", axis) + part.span("result", axis) - 1
        first = min(max(ceil_div(begin, spread), 0), size - 1)  # One is kept even if all is padding.
        signal = arrays["signal"].cut(name, first, max(ceil_div(end, spread), first + 1))
        axes = (own._replace(low=first * spread - begin) if own is axis else own for own in self.axes)
        return replace(part, arrays=arrays | {"signal": signal}, axes=tuple(axes))
