"""Write cases as a directory of golden vectors: all of it, or nothing."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from refconv import dtypes, quantized
from refconv.dtypes import Array, DType
from refconv.testing.generate import generation
from refconv.testing.generate.case import Case
from refconv.testing.judge import bounds
from refconv.testing.vectors import manifest
from refconv.testing.vectors.manifest import NON_FINITE_BITS, STORED_AS, Entry, VectorsError

FEATURES = tuple(name for name in generation.FEATURES if name != "strided_views")
"""The opt-in features that a file can hold."""

_DATA_OFFSET = 128


def export(root: Path, cases: Sequence[Case], declared: dict[str, Any], settings: dict[str, Any]) -> None:
    """``root`` must be new or empty. ``declared`` is the arithmetic, and ``settings`` a note for people."""
    try:
        exists = root.exists() or root.is_symlink()
        if exists and (not root.is_dir() or any(root.iterdir())):
            raise VectorsError(
                f"{root} already exists, and is never overwritten: name a new or empty directory"
            )
        root.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=root if exists else root.parent) as scratch:
            staged = Path(scratch, "vectors")
            width = max(4, len(str(len(cases))) + 1)  # Every name starts with 0, for the shell's sake.
            entries = [_write_case(staged / f"{n:0{width}}", case, declared) for n, case in enumerate(cases)]
            manifest.write(staged, entries, settings)
            if exists:  # It may be a mount point or the working directory, so it must stay.
                _move_all([*(entry.directory for entry in entries), manifest.NAME], staged, root)
            else:
                staged.rename(root)
    except OSError as error:
        raise VectorsError(f"cannot write {root}: {error.strerror or error}") from None


def _move_all(names: Sequence[str], source: Path, target: Path) -> None:
    try:
        for name in names:
            (source / name).rename(target / name)
    except BaseException:
        for name in names:
            if not (source / name).exists():
                (target / name).rename(source / name)
        raise


def inputs(case: Case) -> dict[str, Array]:
    """The operands and, in a quantised case, each output channel's scale in both of its forms."""
    arrays = case._operands()
    if case.op != "quantized":
        return arrays
    scale = np.broadcast_to(case._quantization["scale"], case._problem.out_channels).astype(np.float32)
    multiplier, shift = (part.astype(np.int32) for part in quantized.fixed_point(scale))
    return {**arrays, "scale": scale, "multiplier": multiplier, "shift": shift}


def integer_parameters(case: Case) -> Array:
    """The zero points of x, w and y, and the lowest and highest result."""
    given, info = case._quantization, np.iinfo(case.dtype)
    zero_points = (given.get(f"{name}_zero_point", 0) for name in "xwy")
    return np.array([*zero_points, *given.get("clamp", (info.min, info.max))], np.int64)


def non_finite_bits(expected: bounds.Expected, dtype: DType) -> Array:
    bits = np.zeros(expected.value.shape, np.uint8)
    for bit, value in () if dtypes.is_integer(dtype) else NON_FINITE_BITS.items():
        bits[bounds.error_ratio(np.full(bits.shape, value), expected, dtype) <= 1] |= bit
    return bits


def _write_case(directory: Path, case: Case, declared: dict[str, Any]) -> Entry:
    dtype, problem, operands = np.dtype(case.dtype), case._problem, inputs(case)
    if case.op == "quantized":
        operands["quantization"] = integer_parameters(case)
    expected = case._expected(dtype, **declared)
    answers = {"expected": expected.value.astype(float), "bound": expected.bound}
    answers["non_finite"] = non_finite_bits(expected, dtype)
    answers = {name: case._as_returned(array) for name, array in answers.items()}
    per_axis = np.column_stack([case.stride, case.dilation, case.padding])
    geometry = np.array([case.groups, *per_axis.flat], np.int64)

    directory.mkdir(parents=True)
    for name, array in {**operands, **answers, "geometry": geometry}.items():
        _save(directory / f"{name}.npy", array)
    return Entry(
        directory=directory.name,
        description=str(case),
        op=case.op,
        dtype=case.dtype,
        stored_as=STORED_AS[case.dtype],
        inputs={name: array.shape for name, array in operands.items()},
        result_shape=answers["expected"].shape,
        layout=case.layout,
        stride=case.stride,
        padding=case.padding,
        dilation=case.dilation,
        groups=case.groups,
        padding_mode=case.padding_mode,
        output_padding=np.broadcast_to(case.output_padding, problem.rank).tolist(),
        weight_layout=case.weight_layout,
        activation=case.activation,
        rounding=case.rounding if case.op == "quantized" else None,
    )


def _save(path: Path, array: Array) -> None:
    """``numpy.save`` promises no size of header, and a fixed one keeps other languages' readers short."""
    if array.dtype.name == "bfloat16":
        array = array.view(np.uint16)
    array = array.astype(array.dtype.newbyteorder("<"), copy=False)
    start = np.lib.format.magic(1, 0) + (_DATA_OFFSET - 10).to_bytes(2, "little")
    fields = f"{{'descr': '{array.dtype.str}', 'fortran_order': False, 'shape': {array.shape}, }}"
    header = (start + fields.encode()).ljust(_DATA_OFFSET - 1) + b"\n"
    if len(header) > _DATA_OFFSET:
        raise VectorsError(f"shape {array.shape} has too many axes for the format")
    path.write_bytes(header + array.tobytes("C"))
