"""Draw calls at random, and judge their results by SciPy's."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import scipy.ndimage

from kernels_cu import ndimage

MODES = ("reflect", "mirror", "nearest", "wrap", "constant", "grid-mirror", "grid-wrap", "grid-constant")


class Call(NamedTuple):
    name: str
    x: np.ndarray
    arguments: tuple = ()
    options: Any = None

    def __repr__(self):
        shown = [getattr(each, "shape", each) for each in self.arguments]
        return f"{self.name}({self.x.dtype} {self.x.shape} strides {self.x.strides}, {shown}, {self.options})"


def ours(cuda, name, x, *arguments, **options):
    """NumPy weights go to the GPU too. Lists stay on the host."""

    def moved(value):
        if isinstance(value, tuple):
            return tuple(map(moved, value))
        return cuda.to_device(value) if isinstance(value, np.ndarray) else value

    return cuda.to_host(getattr(ndimage, name)(moved(x), *moved(arguments), **options))


def separable_filter(x, weights, output=None, mode="reflect", cval=0.0, origin=0, axes=None):
    axes = range(x.ndim) if axes is None else axes
    is_complex = any(map(np.iscomplexobj, (x, *weights)))
    dtype = output or (np.promote_types(x.dtype, np.complex64) if is_complex else x.dtype)
    modes, origins = (np.broadcast_to(value, len(axes)).tolist() for value in (mode, origin))
    for w, axis, own_mode, own_origin in zip(weights, axes, modes, origins, strict=True):
        own = dtype if np.iscomplexobj(x) or np.iscomplexobj(w) or not is_complex else np.finfo(dtype).dtype
        x = scipy.ndimage.correlate1d(x, w, axis, own, own_mode, cval, own_origin)
    return x.astype(dtype)


def scipys(name, x, *arguments, **options):
    """SciPy has no 16-bit floats, so they go through float32."""
    dtype = np.dtype(options.get("output") or x.dtype)
    if _is_half(x.dtype):
        x = x.astype(np.float32)
    if _is_half(dtype):
        options = {**options, "output": np.float32}
    function = separable_filter if name == "separable_filter" else getattr(scipy.ndimage, name)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        result = function(x, *arguments, **options)
        return result.astype(dtype) if _is_half(dtype) else result


def _is_half(dtype):
    return dtype.name in ("float16", "bfloat16")


def image(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return rng.integers(max(limits.min, -(2**20)), min(limits.max, 2**20), shape, dtype, endpoint=True)
    values = rng.uniform(-1, 1, shape) + (1j * rng.uniform(-1, 1, shape) if dtype.kind == "c" else 0)
    return np.asarray(values).astype(dtype)


def scrambled(rng, x):
    """The same values with other strides: permuted, reversed, spread out, or cut from a larger array."""
    order = rng.permutation(x.ndim) if rng.random() < 0.5 else np.arange(x.ndim)
    steps = rng.choice([1, 1, -1, 2], x.ndim)
    whole = np.zeros([abs(step) * x.shape[axis] + 1 for axis, step in zip(order, steps)], x.dtype)
    view = whole[(*(slice(None, None, step) for step in steps), ...)].transpose(np.argsort(order))
    view = view[(*map(slice, x.shape), ...)]
    view[...] = x
    return view


def draw(rng, name, dtype, shapes=None, output=None):
    """A valid call. Integer data gets either whole weights, or weights that blur."""
    if shapes:
        shape = shapes[rng.integers(len(shapes))]
    else:
        rank = rng.choice([1, 2, 2, 2, 3, 3, 4])
        most = {1: 700, 2: 70, 3: 20, 4: 7}[rank]
        shape = [
            rng.choice([1, 2, 3, *rng.integers(1, most, 7)]) * (rng.random() > 0.01) for _ in range(rank)
        ]
    x, rank = image(rng, shape, dtype), len(shape)
    is_integer, is_complex = np.dtype(output or dtype).kind in "biu", x.dtype.kind == "c"
    axes = [int(axis) for axis in rng.permutation(rank)[: rng.integers(1, rank + 1)]]
    options = {"cval": float(rng.choice([0, 3])) + (2j if is_complex and rng.random() < 0.5 else 0)}
    if output:
        options["output"] = output
    if name.endswith("1d") or name in ("sobel", "prewitt"):
        options["axis"], axes = axes[0] - rank * int(rng.integers(2)), axes[:1]
    elif rng.random() < 0.5:
        options["axes"] = axes
    else:
        axes = list(range(rank))

    def each(make):
        values = [make(number) for number in range(len(axes))]
        return values[0] if name.endswith("1d") else values

    def weights(*taps):
        if is_integer and x.dtype.kind in "iu" and rng.random() < 0.5:
            w = rng.integers(-3, 4, taps).astype(float)
        elif is_integer:
            w = rng.random(taps)
            w /= w.sum() * 1.01
        else:
            w = image(rng, taps, complex if is_complex and rng.random() < 0.5 else float) / np.prod(taps)
            w *= rng.random(taps) < rng.choice([0.6, 1])
        return w if rng.random() < 0.5 else w.tolist()

    is_dense = name in ("correlate", "convolve")
    longest = {1: 40, 2: 12, 3: 5, 4: 3}[len(axes)] if is_dense else 40
    taps = [int(rng.integers(1, rng.choice([min(longest, 6), longest]) + 1)) for _ in axes]
    modes = rng.choice(MODES, rank).tolist()
    has_one_mode = is_dense or name.endswith("1d") or rng.random() < 0.5
    options["mode"] = modes[0] if has_one_mode else modes if "axis" in options else modes[: len(axes)]
    if name.startswith(("co", "uniform", "separable")):
        # The weights' axes go with the input's in order, and so do the origins if every axis has one.
        own = [taps[sorted(axes).index(axis)] for axis in axes] if is_dense and len(axes) < rank else taps
        options["origin"] = each(lambda n: int(rng.integers(own[n])) - own[n] // 2)

    if name.startswith("co"):
        arguments = (weights(*taps),)
    elif name == "separable_filter":
        arguments = (tuple(map(weights, taps)),)
    elif name.startswith("uniform"):
        arguments = (each(taps.__getitem__),)
    elif name in ("gaussian_filter", "gaussian_filter1d"):
        arguments = (each(lambda n: taps[n] / 8 + 0.4),)
        options["order"] = each(lambda _: 0 if is_integer else int(rng.choice([0, 0, 1, 2, 3])))
        options |= [{}, {"truncate": 2.5}, {"radius": each(lambda n: taps[n] // 2)}][rng.integers(3)]
    elif name.startswith("gaussian"):
        arguments = (rng.uniform(0.6, 3),)
        if is_integer:  # Where a derivative or its square wraps around, SciPy's own result is noise.
            x, options["output"] = x % 64, "int16"
    else:
        arguments = ()
    if not is_integer and x.size and x.dtype.kind == "f" and "uniform" not in name and rng.random() < 0.3:
        x.flat[rng.integers(x.size)] = np.nan  # SciPy's running mean keeps a NaN to the end of its line.
    return Call(name, scrambled(rng, x) if rng.random() < 0.3 else x, arguments, options)


def is_exact(call):
    """Sums of whole numbers are, and so are their means."""
    if call.x.dtype.kind not in "biu" or call.name.startswith("gaussian"):
        return False
    filters = call.arguments[0] if call.name == "separable_filter" else call.arguments
    return all(np.all(np.asarray(w) % 1 == 0) for w in filters)


def assert_agrees(call, actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), call
    rank = max(call.x.ndim, 1)
    if actual.dtype.kind in "biu":
        # A pass may land on the other side of a whole number. Derivatives add up a term for each axis.
        has_terms = call.name in ("gaussian_laplace", "gaussian_gradient_magnitude")
        allowed = 0 if is_exact(call) else rank * (rank if has_terms else 1)
        np.testing.assert_allclose(
            actual.astype(float), expected.astype(float), 0, allowed, err_msg=repr(call)
        )
        return
    epsilon = {"bfloat16": 2**-7}.get(actual.dtype.name) or np.finfo(actual.dtype).eps
    actual, expected = actual.astype(complex), expected.astype(complex)
    if call.name == "gaussian_gradient_magnitude" and call.x.dtype.kind == "c":
        actual, expected = actual**2, expected**2  # The root's sign flips along the negative axis.
    # Cancellation leaves errors of the size of the terms, and not of the result.
    sizes = (np.abs(each[np.isfinite(each)].astype(complex)).max(initial=4) for each in (call.x, expected))
    roundings = 2 if epsilon > 1e-4 else 16
    np.testing.assert_allclose(
        actual, expected, 0, roundings * rank * epsilon * max(sizes), err_msg=repr(call)
    )


def check(cuda, call):
    name, x, arguments, options = call
    expected = scipys(name, x, *arguments, **options or {})
    assert_agrees(call, ours(cuda, name, x, *arguments, **options or {}), expected)
