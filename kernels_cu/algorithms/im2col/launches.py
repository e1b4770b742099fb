"""The steps of im2col: copies to and from matrices, and their products, one chunk of outputs at a time.

For each group, with a row for each term (channel, tap) and a column for each output of each image,

    y       = w   @ columns        (k, term)   @ (term, output)
    dw      = dy  @ columns.T      (k, output) @ (output, term)
    columns = w.T @ dy             and col2im sums these into dx

The matrix holds each input once for every tap, so it is built a chunk of outputs at a time. It is stored
as the data is, so that the copy reads and writes neighbours:

    channels-first   [group][channel][tap][output]
    channels-last    [output][group][tap][channel]

An array that already is such a matrix, as x is for a 1x1 filter, is multiplied where it lies. Products come
out in float32 or wider, and col2im applies the epilogue and rounds them.

``steps.multiplies`` tells the products from the copies, so that they can be timed apart.
In a profile, the copies are the kernels ``im2col`` and ``col2im``.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from kernels_cu.algorithms.im2col import steps
from kernels_cu.algorithms.im2col.steps import Factor, Matrix, Tensor, Window, lengths
from kernels_cu.plan.indexing import INT_LIMIT, ceil_div
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.prices import Demand
from kernels_cu.plan.steps import Step
from kernels_cu.plan.task import Candidate, Task
from kernels_cu.runtime.devices import Device
from kernels_cu.runtime.elements import accumulator
from kernels_cu.runtime.gemm import MAX_SIZE
from kernels_cu.runtime.kernel import MAX_GRID
from refconv import memory
from refconv.arguments import Shape
from refconv.dtypes import DType
from refconv.memory import Box
from refconv.problem import ConvProblem

WORKSPACE_BYTES = 256 << 20
"""The cap on a chunk's matrices. A chunk is never smaller than one column. Beside it, a call may need one
copy of w or of dw, and cuBLAS's scratch memory."""

_MOST_STEPS = 600
_MOST_COLUMNS = 2**20
"""This many fill any GPU, and keep a chunk's indices within 32 bits."""


def refusal(op: str, problem: ConvProblem, dtype: DType, device: Device) -> str | None:
    if math.prod(problem.w_shape) >= INT_LIMIT:
        return f"w has {INT_LIMIT:,} elements or more"
    return None


def least_price(task: Task) -> float:
    """Writing the matrix and reading it again, unless x already is that matrix; or else its launches."""
    chunks = _Chunks(task)
    moved = 0 if chunks.is_pointwise else 2 * chunks.matrix_bytes
    return max(
        Demand.of("im2col", task.device, memory=moved + task.traffic).price / 1.5, 2 * chunks.fewest_steps()
    )


def candidates(task: Task) -> Iterator[Candidate]:
    """None if there would be so many launches that planning them would take longer than another algorithm."""
    chunks = _Chunks(task)
    if chunks.fewest_steps() > _MOST_STEPS:
        return
    getattr(chunks, task.op)()
    products = sum(map(steps.multiplies, chunks.steps))
    words = f"matrix products: {products}, of {chunks.terms} terms by up to {chunks.widest} outputs"
    yield Candidate(words, tuple(chunks.steps))


def _scratch(name: str, length: int, dtype: DType) -> Placement:
    return Placement.dense(name, (max(length, 1),), dtype)


def _padded(length: int) -> int:
    """cuBLAS's fast kernels need rows that start on 16 bytes. Short rows are not worth the memory."""
    return length if length < 32 else length + -length % 8


def _whole(shape: Shape) -> Box:
    return tuple(slice(0, size) for size in (shape[0], *shape[2:]))


class _Chunks:
    """Each pass appends its steps. All chunks go through the same few buffers."""

    def __init__(self, task: Task) -> None:
        self.task, self.problem = task, task.problem
        self.steps: list[Step] = []
        self.widest = 0
        problem = self.problem
        self.x, self.w, self.y = map(Tensor, task.x_w_y, (problem.groups, 1, problem.groups))
        self.window = Window(problem.taps, problem.stride, problem.dilation, problem.low_padding)
        self.one_tap = Window.one_tap(problem.rank)
        self.is_pointwise = self.window == self.one_tap and problem.size == problem.out_size
        # With one position, the layouts are the same, and this one takes all images in one product.
        self.last = task.channels_last or math.prod(problem.size) == 1
        self.taps, self.filters = math.prod(problem.taps), problem.group_out_channels
        self.terms = problem.group_in_channels * self.taps
        self.wide = accumulator(task.dtype)

    @property
    def matrix_bytes(self) -> int:
        itemsize = (self.wide if self.task.op == "grad_input" else self.task.dtype).itemsize
        return (
            self.problem.batch
            * math.prod(self.problem.out_size)
            * self.problem.groups
            * self.terms
            * itemsize
        )

    def fewest_steps(self) -> int:
        """The chunks of an input gradient overlap, so there are several times as many."""
        problem = self.problem
        columns = problem.batch * math.prod(problem.out_size)
        chunks = ceil_div(columns, self._most_columns(self.task.dtype, self.wide, WORKSPACE_BYTES))
        overlap = 4 if self.task.op == "grad_input" and chunks > problem.batch else 1
        loops = min(problem.groups, problem.batch) * self._is_per_image + problem.groups // MAX_GRID[2]
        return chunks * (2 * overlap + loops)

    def forward(self) -> None:
        task, w = self.task, self._weights()
        is_final = task.dtype == self.wide == task.result.dtype and task.epilogue.is_empty
        for box in self._chunks(self._most_columns(task.dtype, self.wide, WORKSPACE_BYTES)):
            columns = self._columns(box)
            in_place = self._in_place(self.y, box) if is_final else None
            y = in_place or self._buffer("sums", box, self.filters, 1, self.wide)
            self._apply(w, self.filters, self.terms, columns, y, box)
            if not in_place:
                self.steps.append(steps.col2im(task, y, self.one_tap, box, self.y, box, self.last))

    def grad_input(self) -> None:
        """Windows overlap, so the chunks are boxes of dx, each with all the outputs that meet it."""
        task, problem, w = self.task, self.problem, self._weights()
        most = self._most_columns(self.wide, task.dtype, WORKSPACE_BYTES * 3 // 4)
        # Threads own whole runs of channels, so the carry has room for fewer than twice as many sums.
        carried = 2 * problem.in_channels
        if images := most // math.prod(problem.out_size):
            most_inputs = images * math.prod(problem.size)
        else:  # Outputs at a box's edge are computed for its neighbour too, so a box takes a few chunks.
            room = WORKSPACE_BYTES // 4 // (carried * self.wide.itemsize)
            most_inputs = min(math.prod(problem.size), 4 * most * math.prod(problem.stride), room)
        most_inputs = min(most_inputs, INT_LIMIT // problem.in_channels)
        for inputs in memory.blocks((problem.batch, *problem.size), most_inputs):
            meeting = self._outputs_that_meet(inputs)
            chunks = list(self._chunks(most, meeting)) or [meeting]
            room = carried * math.prod(lengths(inputs))
            carry = _scratch("carry", room, self.wide) if len(chunks) > 1 else None
            for index, box in enumerate(chunks):
                columns = self._buffer("columns", box, problem.group_in_channels, self.taps, self.wide)
                if all(lengths(box)):
                    self._apply(w.T, self.terms, self.filters, self._dy(box), columns, box)
                carrying = carry, index > 0, index < len(chunks) - 1
                self.steps.append(
                    steps.col2im(task, columns, self.window, box, self.x, inputs, self.last, *carrying)
                )

    def grad_weight(self) -> None:
        """Every chunk adds to the same sums. Images that cannot share a product each have their own."""
        task, problem = self.task, self.problem
        length = problem.out_channels * _padded(self.terms)
        most = self._most_columns(task.dtype, task.dtype, WORKSPACE_BYTES // (1 + self._is_per_image))
        if self._is_per_image:
            images = max(WORKSPACE_BYTES // 2 // (length * self.wide.itemsize), 1)
            most = min(most, images * math.prod(problem.out_size))
        shares = 0
        for box in self._chunks(most):
            parts, outputs, (dy, columns) = self._factors(box, self._dy(box), self._columns(box))
            sums = _scratch("sums", (shares or parts) * length, self.wide)
            matrix, dw = self._weight_matrix(sums, _padded(self.terms))
            sizes = self.filters, self.terms, outputs
            self.steps += steps.multiply(
                task, parts, sizes, dw._replace(part=length), dy, columns.T, shares > 0
            )
            shares = shares or parts  # The first chunk is the largest.
        # To col2im the shares are taps with no distance between them, which all meet the same weight.
        rest = problem.rank - 1
        window = self.one_tap._replace(taps=(shares, *[1] * rest), dilation=(0, *[1] * rest))
        box = _whole(problem.w_shape)
        self.steps.append(steps.col2im(task, matrix._replace(tap=length), window, box, self.w, box, False))

    @property
    def _is_per_image(self) -> bool:
        """Channels-first images lie one after another, not side by side as one matrix's columns do."""
        return self.is_pointwise and not self.last

    def _most_columns(self, columns: DType, sums: DType, room: int) -> int:
        """How many outputs fit, when the matrices shaped like x and like y have these dtypes."""
        column = _padded(self.terms) * columns.itemsize + _padded(self.filters) * sums.itemsize
        fit = room // (self.problem.groups * column)
        most = min(fit, _MOST_COLUMNS, INT_LIMIT // max(self.problem.stride))
        return max(most, 1) if most < 32 else most - most % 8

    def _chunks(self, most: int, outputs: Box | None = None) -> Iterator[Box]:
        """Each is whole images, or neighbouring outputs of one."""
        outputs = outputs or _whole(self.problem.y_shape)
        if all(lengths(outputs)):
            for box in memory.blocks(lengths(outputs), most):
                yield tuple(slice(o.start + b.start, o.start + b.stop) for o, b in zip(outputs, box))

    def _outputs_that_meet(self, inputs: Box) -> Box:
        problem, box = self.problem, [inputs[0]]
        for part, size, span, stride, low in zip(
            inputs[1:], problem.out_size, problem.span, problem.stride, self.window.low
        ):
            start = min(max(ceil_div(part.start + low - span + 1, stride), 0), size)
            box.append(slice(start, max(min((part.stop - 1 + low) // stride + 1, size), start)))
        return tuple(box)

    def _buffer(self, name: str, box: Box, channels: int, taps: int, dtype: DType) -> Matrix:
        """A matrix in the workspace, with ``channels * taps`` rows for each group."""
        groups, count, positions = self.problem.groups, math.prod(lengths(box)), math.prod(lengths(box)[1:])
        if self.last:
            rows = _padded(channels * taps)
            array = _scratch(name, count * groups * rows, dtype)
            return Matrix(array, positions * groups * rows, groups * rows, rows, 1, channels)
        row = _padded(count)
        array = _scratch(name, groups * channels * taps * row, dtype)
        return Matrix(array, positions, 1, channels * taps * row, taps * row, row)

    def _in_place(self, tensor: Tensor, box: Box) -> Matrix | None:
        """A box of an array as the matrix of a one-tap window, if cuBLAS can take it where it lies."""
        (images, *size), whole = lengths(box), tensor.shape[2:]
        channels, positions = tensor.shape[1], math.prod(whole)
        ragged = next((axis for axis, length in enumerate(size) if length > 1), len(size)) + 1
        is_one_range = tuple(size[ragged:]) == whole[ragged:] and (images == 1 or tuple(size) == whole)
        if not (is_one_range and tensor.array.is_contiguous(self.last)):
            return None
        if not self.last and (channels * positions > MAX_SIZE or (images > 1 and not self._is_per_image)):
            return None
        position, channel = (channels, 1) if self.last else (1, positions)
        group = tensor.channels * channel
        return Matrix(
            tensor.array, channels * positions, position, group, channel, channel, tensor.offset(box)
        )

    def _copied(self, name: str, tensor: Tensor, window: Window, box: Box) -> Matrix:
        matrix = self._buffer(name, box, tensor.channels, math.prod(window.taps), self.task.dtype)
        self.steps.append(steps.im2col(self.task, tensor, window, box, matrix, self.last))
        return matrix

    def _columns(self, box: Box) -> Matrix:
        in_place = self._in_place(self.x, box) if self.is_pointwise else None
        return in_place or self._copied("columns", self.x, self.window, box)

    def _dy(self, box: Box) -> Matrix:
        return self._in_place(self.y, box) or self._copied("dy", self.y, self.one_tap, box)

    def _weight_matrix(self, array: Placement, row: int) -> tuple[Matrix, Factor]:
        """A row for each filter, in the columns' order of terms: as the kernels see it, and as cuBLAS does.

        To the kernels, a filter is an image whose positions are the taps.
        """
        tap, channel = (self.w.channels, 1) if self.last else (1, self.taps)
        return Matrix(array, row, tap, 0, channel, 0), Factor(array, 0, 0, self.filters * row, row, 1)

    def _weights(self) -> Factor:
        w, row = self.w, _padded(self.terms)
        if w.array.is_contiguous(self.last) and (row == self.terms or self.is_pointwise):
            return self._weight_matrix(w.array, self.terms)[1]
        matrix, factor = self._weight_matrix(_scratch("w", w.shape[0] * row, self.task.dtype), row)
        self.steps.append(steps.im2col(self.task, w, self.one_tap, _whole(w.shape), matrix, self.last))
        return factor

    def _factors(self, box: Box, *matrices: Matrix) -> tuple[int, int, list[Factor]]:
        """The number of parts, the columns of each, and the matrices as (row, output) factors."""
        parts, outputs = lengths(box)[0], math.prod(lengths(box)[1:])
        self.widest = max(self.widest, parts * outputs)
        if all(matrix.image == outputs * matrix.position for matrix in matrices):
            parts, outputs = 1, parts * outputs
        factors = [
            Factor(m.array, m.offset, m.image, m.group, 1 if self.last else m.tap, m.position)
            for m in matrices
        ]
        return parts, outputs, factors

    def _apply(self, w: Factor, rows: int, terms: int, source: Matrix, result: Matrix, box: Box) -> None:
        """``result = w @ source``, where w is (rows, terms)."""
        parts, outputs, (c, b) = self._factors(box, result, source)
        self.steps += steps.multiply(self.task, parts, (rows, outputs, terms), c, w, b)
