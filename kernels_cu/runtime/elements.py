"""The table of dtypes: what CUDA calls each, what it is summed in, and which tensor cores take it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from refconv.dtypes import BFLOAT16, COMPLEX64, COMPLEX128, FLOAT16, FLOAT32, FLOAT64, INT64, DType


class Element(NamedTuple):
    c_name: str
    accumulator: DType
    """The twin of ``Accumulator<T>``."""
    library_type: int | None = None
    """Its ``cudaDataType``, if cuBLAS multiplies it."""
    tensor_cores_from: int | None = None
    """The first compute capability whose tensor cores take it. They take float32 as TF32."""
    tensor_map_type: str | None = None


ELEMENTS = {
    FLOAT16: Element("__half", FLOAT32, 2, 75, "FLOAT16"),
    BFLOAT16: Element("__nv_bfloat16", FLOAT32, 14, 80, "BFLOAT16"),
    FLOAT32: Element("float", FLOAT32, 0, 80, "FLOAT32"),
    FLOAT64: Element("double", FLOAT64, 1),
    COMPLEX64: Element("Complex<float>", COMPLEX64, 4),
    COMPLEX128: Element("Complex<double>", COMPLEX128, 5),
    np.dtype(bool): Element("bool", INT64),
    **{
        np.dtype(f"{kind}{size}"): Element(f"{sign} {name}", INT64)
        for size, name in ((1, "char"), (2, "short"), (4, "int"), (8, "long long"))
        for kind, sign in (("i", "signed"), ("u", "unsigned"))
    },
}


def type_name(dtype: DType) -> str:
    return ELEMENTS[dtype].c_name


def accumulator(dtype: DType) -> DType:
    return ELEMENTS[dtype].accumulator
