"""Write cases as a directory of golden vectors: all of it, or nothing."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from refconv.dtypes import Array
from refconv.passes import CALLS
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
    if not cases:
        raise VectorsError("these flags select no cases")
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


def _write_case(directory: Path, case: Case, declared: dict[str, Any]) -> Entry:
    dtype, problem = np.dtype(case.dtype), case._problem
    operands = dict(zip([*CALLS[case.op].operands, "bias"], case._operands()))
    expected = case._expected(dtype, **declared)
    non_finite = np.zeros(expected.value.shape, np.uint8)
    for bit, value in NON_FINITE_BITS.items():
        non_finite[bounds.error_ratio(np.full(non_finite.shape, value), expected, dtype) <= 1] |= bit
    answers = {"expected": expected.value, "bound": expected.bound, "non_finite": non_finite}
    if case.layout == "channels_last":
        answers = {name: np.moveaxis(array, 1, -1) for name, array in answers.items()}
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
