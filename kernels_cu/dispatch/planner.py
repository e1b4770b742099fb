"""Plan a call. A plan is a pure function of the call, its arrays' placements and the device.

Every algorithm that applies offers a plan for every form of the problem, and the cheapest is taken. Among
plans that cost nearly the same, the choice does not depend on the image's size. Otherwise a run over images
of many sizes would compile the kernels of several algorithms, for next to no gain.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from kernels_cu.algorithms import ALGORITHMS
from kernels_cu.dispatch import simplify
from kernels_cu.dispatch.route import Route, route
from kernels_cu.dispatch.simplify import Form
from kernels_cu.plan.indexing import SPATIAL_AXES
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.steps import Plan
from kernels_cu.runtime.devices import Device
from refconv import arguments, memory
from refconv.call import NO_ADDENDS, Addends, Call
from refconv.dtypes import DType
from refconv.passes import PASSES
from refconv.problem import ConvProblem

CHOOSERS = "auto", "fastest"
"""The values of ``algorithm`` that leave the choice to the library."""
_NEAR = {False: (1.15, 2), True: (1.5, 14)}
"""A price is near the least if it is within this factor of it, plus this many microseconds. The wider limit
is for an algorithm that has many kernels, and is the best at the usual size."""
_INDIFFERENT = "direct", "gather"
"""These take any geometry at run time, so of all forms only the one with the fewest axes and taps helps."""
_USUAL_ELEMENTS = 2**22
_FOR_FEW_SIZES = 3
"""Only small images have taps to drop, so kernels of their own must save this many microseconds more."""


def applicable(
    op: str, problem: ConvProblem, dtype: DType, device: Device, transforms: bool = False
) -> list[str]:
    """The algorithms that take this pass. The ``transforms`` have a wider bound, and come on request."""
    names = (name for name, entry in ALGORITHMS.items() if transforms or not entry.precision)
    return [name for name in names if not ALGORITHMS[name].refusal(op, problem, dtype, device)]


def _names(call: Call, device: Device) -> list[str]:
    """The algorithms that the call allows."""
    name, work = call.algorithm, (call.op, call.problem, call.promoted, device)
    if name in CHOOSERS:
        allowed = (name for name, entry in ALGORITHMS.items() if entry.precision in (None, call.precision))
        return [name for name in allowed if device.has_cublas or name != "im2col"]
    if name not in ALGORITHMS:
        arguments.choice("algorithm", name, (*CHOOSERS, *applicable(*work, transforms=True)))
    if refusal := ALGORITHMS[name].refusal(*work):
        usable = ", ".join(map(repr, (*CHOOSERS, *applicable(*work, transforms=True))))
        raise ValueError(f"algorithm is {name!r}, which does not apply: {refusal}. These do: {usable}")
    return [name]


@lru_cache(maxsize=4096)
def plan(
    call: Call,
    device: Device,
    first: Placement,
    second: Placement,
    addends: Addends = NO_ADDENDS,
    out: Placement | None = None,
) -> Plan:
    """The arrays are placed as the caller has them, in buffers with the names of ``GIVEN``."""
    offers: list[Plan] = []
    least = math.inf
    for way in sorted(routes(call, device, first, second, addends, out), key=lambda way: way.least_price):
        if _is_near(way.least_price, least, ALGORITHMS[way.algorithm].has_many_kernels):
            offers += itertools.islice(way.plans(), 1)
            least = min(map(_cost, offers), default=least)
    if not offers:  # "direct" takes everything, so an algorithm was asked for.
        other = plan(replace(call, algorithm="auto"), device, first, second, addends, out)
        return replace(other, reason=f"the problem is beyond the limits of {call.algorithm}")
    usual = _at_usual_size(call), device, call.data_view(first).is_channels_last
    best = _steadiest(offers, lambda offer: _usual_price(*usual, offer.algorithm, offer.simplified))
    if call.algorithm not in CHOOSERS:
        return replace(best, reason="it was asked for")
    rival = min((o for o in offers if o.algorithm != best.algorithm), key=lambda o: o.price, default=None)
    against = f", against {rival.price:,.1f} us for {rival.algorithm}" if rival else ""
    return replace(best, reason=f"its price is {best.price:,.1f} us{against}")


def _cost(offer: Plan) -> float:
    is_rare = simplify.DROPPED_TAPS in offer.simplified and offer.algorithm not in _INDIFFERENT
    return offer.price + _FOR_FEW_SIZES * is_rare


def _is_near(price: float, least: float, is_wide: bool = False) -> bool:
    factor, us = _NEAR[is_wide]
    return price <= factor * least + us


def _steadiest(offers: list[Plan], usual_price: Callable[[Plan], float]) -> Plan:
    """Of the offers that are near the cheapest, the one that would be the cheapest at the usual size."""
    least = min(map(_cost, offers))
    is_wide = any(
        ALGORITHMS[offer.algorithm].has_many_kernels and _is_near(_cost(offer), least, True)
        for offer in offers
    )
    near = [offer for offer in offers if _is_near(_cost(offer), least, is_wide)]
    if len({tuple(launch.kernel for launch in offer.launches) for offer in near}) == 1:
        return min(near, key=lambda offer: offer.price)

    def rank(offer: Plan) -> tuple[float, float]:
        """The wider limit may cost more, so its algorithm must win clearly."""
        margin = _NEAR[False][0] if ALGORITHMS[offer.algorithm].has_many_kernels else 1
        return margin * usual_price(offer), offer.price

    near.sort(key=rank)
    if ALGORITHMS[near[0].algorithm].has_many_kernels:
        return near[0]
    return next(offer for offer in near if _is_near(_cost(offer), least))


def _at_usual_size(call: Call) -> Call:
    """The same call on images that depend only on the batch, the channels and the filter."""
    problem = call.problem
    channels = max(problem.in_channels, problem.out_channels / math.prod(problem.stride))
    side = 8 * math.ceil((_USUAL_ELEMENTS / (max(problem.batch, 1) * channels)) ** (1 / problem.rank) / 8)
    size = tuple(max(side, span - sum(pair)) for span, pair in zip(problem.span, problem.padding))
    return replace(call, problem=replace(problem, size=size), channels_last=False, batched=True, flip=False)


@lru_cache(maxsize=1024)
def _usual_price(call: Call, device: Device, channels_last: bool, algorithm: str, simplified: str) -> float:
    """For dense arrays. It is infinite if the algorithm or the form does not apply at this size."""
    first, second, out = (
        Placement.dense(name, shape, dtype, channels_last and role != "w")
        for name, shape, dtype, role in zip(
            ("first", "second", "out"),
            call.shapes,
            (call.promoted, call.promoted, call.dtype),
            PASSES[call.op].roles,
        )
    )
    for form in simplify.forms(
        Form(call.op, call.problem, *PASSES[call.op].by_role(first, second, out), None, None)
    ):
        if algorithm in _INDIFFERENT or ", ".join(form.words) == simplified:
            with contextlib.suppress(MemoryError, StopIteration):
                return next(route(call, device, form, algorithm, out).plans()).price
    return math.inf


def new_result(call: Call, device: Device, first: Placement, buffer: str = "result") -> Placement:
    """A channels-first view of channels-last memory gets a result of its own kind."""
    memory.require_fits("the result", call.shape, call.dtype, device.memory_bytes)
    order = list(range(len(call.shape)))
    if not call.channels_last and call.data_view(first).is_channels_last:
        order.append(order.pop(-call.problem.rank - 1))
    return Placement.ordered(buffer, call.shape, call.dtype, order)


def routes(
    call: Call,
    device: Device,
    first: Placement,
    second: Placement,
    addends: Addends = NO_ADDENDS,
    out: Placement | None = None,
) -> list[Route]:
    """From each form of the problem to each algorithm that the call allows."""
    out = out or new_result(call, device, first)
    _check_limits(call.problem)
    arrays = PASSES[call.op].by_role(*call.operand_views(first, second), call.result_view(out))
    residual = addends.residual and call.data_view(addends.residual)
    forms = list(simplify.forms(Form(call.op, call.problem, *arrays, addends.bias, residual)))
    folded = next((form for form in forms if form.is_folded), forms[0])
    found, too_large = [], None
    for form, name in itertools.product(forms, _names(call, device)):
        if call.algorithm in CHOOSERS and name in _INDIFFERENT and form is not folded:
            continue
        try:
            found.append(route(call, device, form, name, out))
        except MemoryError as error:  # Another route may need no such copy.
            too_large = too_large or error
    if too_large and not found:
        raise too_large
    return found


def _check_limits(problem: ConvProblem) -> None:
    if problem.rank > SPATIAL_AXES:
        raise ValueError(
            f"w has {problem.rank} spatial axes; kernels_cu takes 1 to {SPATIAL_AXES}. "
            "refconv takes any number"
        )
    problem.require_indexable_padding()
