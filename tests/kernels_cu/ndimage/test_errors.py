"""Bad arguments raise what SciPy raises, name their cause, and leave the output alone."""

import numpy as np
import pytest
import scipy.ndimage

from kernels_cu import ndimage
from tests.kernels_cu.ndimage.against_scipy import ours

X = np.ones((9, 20), np.float32)
W, LINE = [[1, 2], [3, 4]], [1, 2, 3]
BAD = [
    ("correlate", (LINE,), {}, "weights has shape"),
    ("correlate", ([[]],), {}, "weights has shape"),
    ("correlate", (W,), {"axes": 0}, "weights has shape"),
    ("correlate", (W,), {"origin": 1}, "origin is 1"),
    ("convolve", (W,), {"origin": (0, -2)}, "origin is -2 on axis 1"),
    ("correlate", (W,), {"origin": (0, 0, 0)}, "origin has 3 values"),
    ("correlate", (W,), {"mode": ("wrap", "wrap")}, "mode is"),
    ("correlate", (W,), {"mode": "symmetric"}, "mode is 'symmetric'"),
    ("correlate", (W,), {"cval": "1"}, "cval is"),
    ("correlate", (W,), {"cval": 1j}, "cval is"),
    ("correlate", ([[1j]],), {"cval": 1j}, "cval is"),
    ("correlate", ([[1j]],), {"output": "float32"}, "output has dtype"),
    ("correlate", ([["a"]],), {}, "could not convert"),
    ("correlate", (W,), {"output": np.complex64}, "output has dtype"),
    ("correlate", (W,), {"output": "U3"}, "output has dtype"),
    ("correlate", (W,), {"output": "no such"}, "not understood"),
    ("correlate1d", (W,), {}, "weights have shape"),
    ("correlate1d", ([],), {}, "weights have shape"),
    ("correlate1d", (LINE, 2), {}, "axis 2"),
    ("correlate1d", (LINE, 1.0), {}, "axis is"),
    ("convolve1d", (LINE,), {"origin": 2}, "origin is 2"),
    ("correlate1d", (LINE,), {"origin": 0.5}, "origin is"),
    ("gaussian_filter", ((1, 2, 3),), {}, "sigma has 3 values"),
    ("gaussian_filter", (1, -1), {}, "order is"),
    ("gaussian_filter", (1, 1.5), {}, "order is"),
    ("gaussian_filter", (1,), {"radius": -1}, "radius is"),
    ("gaussian_filter", (1,), {"radius": 2.0}, "radius is"),
    ("gaussian_filter", (1,), {"truncate": -3}, "truncate is"),
    ("gaussian_filter", (1,), {"axes": (0, -2)}, "axes is"),
    ("gaussian_filter", (1,), {"axes": (0, 2)}, "axis 2"),
    ("gaussian_filter", (1,), {"axes": (0.0,)}, "axis is"),
    ("gaussian_filter", (1,), {"mode": ["wrap"]}, "mode has 1 values"),
    ("gaussian_filter1d", (-1,), {}, "sigma is"),
    ("gaussian_filter1d", (0,), {}, "sigma is 0"),
    ("gaussian_filter1d", (np.nan,), {}, "NaN"),
    ("gaussian_laplace", (1,), {"order": 1}, "order"),
    ("gaussian_gradient_magnitude", ((1,),), {"axes": 0}, "sigma has 1 values"),
    ("uniform_filter1d", (0,), {}, "size is 0"),
    ("uniform_filter1d", (2.5,), {}, "size is"),
    ("uniform_filter", (4,), {"origin": 2}, "origin is 2"),
    ("sobel", (2,), {}, "axis 2"),
    ("prewitt", (), {"mode": ["wrap"] * 3}, "mode has 3 values"),
    ("laplace", (), {"mode": None}, "mode is None"),
]


@pytest.mark.parametrize(("name", "arguments", "options", "cause"), BAD)
def test_the_kind_of_error_is_scipys(cuda, name, arguments, options, cause):
    with pytest.raises(Exception, match=r".") as theirs:
        getattr(scipy.ndimage, name)(X, *arguments, **options)
    with pytest.raises(theirs.type, match=cause):
        ours(cuda, name, X, *arguments, **options)
    assert not cuda.ran


def test_a_remembered_call_does_not_hide_a_wrong_type(cuda):
    ours(cuda, "gaussian_filter", X, 1, radius=2)
    with pytest.raises(ValueError, match=r"radius is 2\.0"):
        ours(cuda, "gaussian_filter", X, 1, radius=2.0)


def test_bad_outputs_are_left_alone(cuda):
    x, small = cuda.to_device(X), cuda.to_device(np.zeros((9, 19), np.float32))
    with pytest.raises(RuntimeError, match="output has shape"):
        ndimage.sobel(x, output=small)
    with pytest.raises(TypeError, match=r"output is a builtins\.list"):
        ndimage.sobel(x, output=X.tolist())
    with pytest.raises(RuntimeError, match="expected a complex one"):
        ndimage.correlate1d(x, [1j], output=x)
    with pytest.raises(ValueError, match="overlap"):
        ndimage.sobel(x, output=cuda.to_device(np.lib.stride_tricks.as_strided(X.copy(), strides=(0, 4))))
    assert not cuda.ran


def test_a_real_dtype_for_a_complex_result_warns_every_time(cuda):
    for _ in range(2):
        with pytest.warns(UserWarning, match="promoting"):
            assert ours(cuda, "correlate1d", X, [1j, 2], output=np.float32).dtype == np.complex64
    with pytest.raises(RuntimeError, match="expected a complex one"):
        ours(cuda, "gaussian_filter", X.astype(np.complex64), 1, output=np.float32)


def test_a_separable_filter_needs_a_line_for_each_axis(cuda):
    for weights, kind in ([LINE], RuntimeError), (LINE[:2], RuntimeError), (3, TypeError):
        with pytest.raises(kind, match="weights"):
            ours(cuda, "separable_filter", X, weights)


@pytest.mark.gpu
def test_a_host_array_is_refused():
    with pytest.raises(TypeError, match=r"cupy\.asarray"):
        ndimage.sobel(X)
