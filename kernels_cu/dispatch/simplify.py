"""Restate a problem by views of its arrays, so that more algorithms take it or take it faster.

Nothing is copied. Each form is priced beside the others, so a restatement that does not help is not used.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from kernels_cu.plan.indexing import SPATIAL_AXES, ceil_div
from kernels_cu.plan.placement import Placement
from refconv.arguments import Pairs
from refconv.problem import ConvProblem

DROPPED_TAPS = "dropped the taps that meet only padding"


class _Axis(NamedTuple):
    """One spatial axis. Its sizes are those of the arrays."""

    stride: int = 1
    dilation: int = 1
    low: int = 0


@dataclass(frozen=True)
class Form:
    """A pass on views of its arrays, each in normal form. ``residual`` is shaped like the pass's result."""

    op: str
    problem: ConvProblem
    x: Placement
    w: Placement
    y: Placement
    bias: Placement | None
    residual: Placement | None
    words: tuple[str, ...] = ()
    dropped_taps: Pairs = ()
    """Before and after those of ``w``, along each axis. Their weight gradient is zero."""
    is_folded: bool = False
    """It only has fewer taps or axes than the given one."""

    @property
    def axes(self) -> list[_Axis]:
        return list(map(_Axis, self.problem.stride, self.problem.dilation, self.problem.low_padding))

    def is_plain(self, axis: int) -> bool:
        """Whether each output along it reads just the input at its own position."""
        problem = self.problem
        is_whole = problem.size[axis] == problem.out_size[axis] and problem.padding[axis][0] == 0
        return problem.taps[axis] == 1 and is_whole and problem.stride[axis] == 1

    def restated(
        self, words: str, axes: list[_Axis], groups: int = 0, /, **views: Callable[[Placement], Any]
    ) -> Form | None:
        """The form with each of ``views`` taken of x, w or y, or None if a view is not possible."""
        x, w, y = (
            views[name](getattr(self, name)) if name in views else getattr(self, name) for name in "xwy"
        )
        view = views.get("x" if self.op == "grad_input" else "y")
        residual = view(self.residual) if view and self.residual else self.residual
        if not (x and w and y) or (self.residual and not residual):
            return None
        sizes = zip(axes, x.shape[2:], w.shape[2:], y.shape[2:])
        padding = tuple((a.low, _high_padding(a, *counts)) for a, *counts in sizes)
        stride, dilation, _ = zip(*axes)
        counts = x.shape[0], x.shape[1], y.shape[1], groups or self.problem.groups
        problem = ConvProblem(
            *counts, x.shape[2:], w.shape[2:], stride, dilation, padding, self.problem.padding_mode
        )
        said = self.words if not words or words in self.words else (*self.words, words)
        return replace(self, problem=problem, x=x, w=w, y=y, residual=residual, words=said)


def _high_padding(axis: _Axis, size: int, taps: int, out: int) -> int:
    """What gives ``out`` outputs, and crops the input only if it must."""
    least = (out - 1) * axis.stride + (taps - 1) * axis.dilation + 1 - size - axis.low
    return max(least, min(least + axis.stride - 1, 0))


def forms(given: Form) -> Iterator[Form]:
    """The problem as it is given, and then each restatement that applies."""
    given = _without_idle_steps(_within_one_period(given))
    yield given
    if not given.problem.batch:
        return
    folded = _folded(_without_dead_taps(given))
    if folded != given:
        yield replace(folded, is_folded=True)
    for restate in (_interleaved, _polyphase, _across_channels):
        if (other := restate(folded)) and other.problem.rank <= SPATIAL_AXES:
            yield other


def _within_one_period(form: Form) -> Form:
    """A padding that repeats x gives the same values a period further on, so longer distances can shrink."""
    problem, axes = form.problem, []
    if problem.padding_mode in ("zeros", "replicate"):
        return form
    for axis, size in zip(form.axes, problem.size):
        period = {"circular": size, "symmetric": 2 * size, "reflect": max(2 * size - 2, 1)}[
            problem.padding_mode
        ]
        axes.append(_Axis(*((value - 1) % period + 1 if value > period else value for value in axis)))
    return (axes != form.axes and form.restated("", axes)) or form


def _without_idle_steps(form: Form) -> Form:
    """One tap has no dilation, and one output has no use for a stride beyond its window."""
    problem = form.problem
    axes = [
        _Axis(min(stride, span) if out == 1 else stride, dilation if taps > 1 else 1, low)
        for (stride, dilation, low), taps, span, out in zip(
            form.axes, problem.taps, problem.span, problem.out_size
        )
    ]
    return (axes != form.axes and form.restated("", axes)) or form


def _without_dead_taps(form: Form) -> Form:
    problem, axes, kept = form.problem, [], []
    if problem.padding_mode != "zeros":
        return form
    for axis, size, taps, out in zip(form.axes, problem.size, problem.taps, problem.out_size):
        first = min(max(ceil_div(axis.low - (out - 1) * axis.stride, axis.dilation), 0), taps - 1)
        last = max(min((size - 1 + axis.low) // axis.dilation, taps - 1), first)
        axes.append(axis._replace(low=axis.low - first * axis.dilation))
        kept.append(slice(first, last + 1))
    dropped = tuple((part.start, taps - part.stop) for part, taps in zip(kept, problem.taps))
    if not any(map(any, dropped)):
        return form
    fewer = form.restated(DROPPED_TAPS, axes, w=lambda w: w[:, :, *kept])
    assert fewer
    if form.op == "grad_weight":  # It is computed apart, and then padded with zeros.
        fewer = replace(fewer, w=fewer.w.like("kept taps", fewer.w.dtype), dropped_taps=dropped)
    return _without_idle_steps(fewer)


def _folded(form: Form) -> Form:
    """Get rid of axes with one tap, for as long as the arrays' strides allow it."""
    while form.problem.rank > 1:
        fewer = next(filter(None, (_fold(form, axis) for axis in range(form.problem.rank))), None)
        if not fewer:
            break
        form = fewer
    return form


def _fold(form: Form, axis: int) -> Form | None:
    if not form.is_plain(axis):
        return None
    axes, place = form.axes, 2 + axis
    del axes[axis]

    def into(outer: int, words: str) -> Form | None:
        def merged(array: Placement) -> Placement | None:
            return array.merged(outer, place)

        return form.restated(words, axes, x=merged, y=merged, w=lambda w: w.merged(0, place))

    if axis > 0 and form.is_plain(axis - 1):
        return into(place - 1, "joined axes that have one tap")
    if form.problem.size[axis] == 1:
        return into(0, "dropped an axis of size 1")
    is_outermost = all(a.shape[1] == 1 or abs(a.strides[place]) > abs(a.strides[1]) for a in (form.x, form.y))
    return into(0, "folded an axis with one tap into the batch") if axis == 0 and is_outermost else None


def _interleaved(form: Form) -> Form | None:
    """Position ``i * d + r`` becomes (i, r). The taps then lie side by side along i, and r has one tap."""
    problem, changed = form.problem, None
    for axis in reversed(range(problem.rank)):
        stride, d, low = form.axes[axis]
        sizes = problem.size[axis], problem.out_size[axis], low
        if d > 1 and stride == 1 and not any(size % d for size in sizes) and problem.padding_mode == "zeros":
            axes = [*form.axes[:axis], _Axis(low=low // d), _Axis(), *form.axes[axis + 1 :]]
            views = {name: _splitting(2 + axis, 1 if name == "w" else d) for name in "xwy"}
            changed = form.restated("turned a dilation into interleaved problems", axes, **views)
            form = changed or form
    return changed and _folded(changed)


def _splitting(axis: int, inner: int) -> Callable[[Placement], Placement]:
    return lambda array: array.split(axis, inner)


def _polyphase(form: Form) -> Form | None:
    """The s positions of each stride along the last axis become channels, which leaves stride 1."""
    problem, (stride, dilation, low) = form.problem, form.axes[-1]
    has_addends = form.op == "grad_input" and form.bias  # Its channels would change.
    if stride == 1 or dilation > 1 or problem.groups > 1 or problem.padding_mode != "zeros" or has_addends:
        return None
    if any(size % stride for size in (problem.size[-1], problem.taps[-1], low)):
        return None

    def phases_as_channels(array: Placement) -> Placement | None:
        last = array.ndim
        return array.split(last - 1, stride).transpose(0, last, *range(1, last)).merged(1, 2)

    axes = [*form.axes[:-1], _Axis(low=low // stride)]
    words = "turned a stride into polyphase channels"
    changed = form.restated(words, axes, x=phases_as_channels, w=phases_as_channels)
    return changed and _folded(changed)


def _across_channels(form: Form) -> Form | None:
    """With one channel, a last axis with one tap becomes the channels of a depthwise problem."""
    problem = form.problem
    is_single = problem.in_channels == problem.out_channels == 1 and not form.bias
    if form.op == "grad_weight" or not is_single or problem.rank == 1 or not form.is_plain(-1):
        return None
    count, last = problem.size[-1], problem.rank + 1

    def as_channels(array: Placement) -> Placement | None:
        return array.merged(1, last)

    def repeated(w: Placement) -> Placement:
        return replace(w, shape=(count, *w.shape[1:last]), strides=(0, *w.strides[1:last]))

    words = "folded an axis with one tap into the channels"
    return form.restated(words, form.axes[:-1], count, x=as_channels, y=as_channels, w=repeated)
