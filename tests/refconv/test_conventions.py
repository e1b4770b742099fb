"""Every row of ``docs/conventions.md``, against the library that it describes.

The data are small integers, so results match exactly. No two axes are alike, so a swap shows.
"""

import numpy as np
import pytest
from scipy import ndimage, signal

from refconv import conv, conv_transpose

T, B, L, R = 1, 2, 0, 5
PAIRS = [(T, B), (L, R)]
LAST = {"layout": "channels_last"}
STEPS = (2, 3)


def integers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


def last(array):
    return np.ascontiguousarray(np.moveaxis(array, 1, -1))


def same(theirs, ours):
    np.testing.assert_array_equal(np.asarray(theirs), ours, strict=True)


X, W = integers(2, 6, 9, 11), integers(5, 6, 2, 4)
GROUPED_W = integers(4, 3, 2, 4)
TRANSPOSED_W = integers(6, 5, 2, 4)
IMAGE, TAPS = X[0, 0], W[0, 0]
DILATION = (3, 1)
CROP = [(3 - T, 3 - B), (3 - L, 3 - R)]  # W, dilated, spans 4 by 4.


class TestPyTorch:
    @pytest.fixture
    def call(self, torch):
        def call(name, *arrays, **options):
            return getattr(torch.nn.functional, name)(*map(torch.tensor, arrays), **options).numpy()

        return call

    @pytest.mark.filterwarnings("ignore:Using padding='same'")
    def test_padding(self, call):
        same(call("conv2d", X, W, padding=(T, L)), conv(X, W, padding=(T, L)))
        same(call("conv2d", call("pad", X, pad=(L, R, T, B)), W), conv(X, W, padding=PAIRS))
        same(call("conv2d", X, W, padding="same"), conv(X, W, padding="same"))
        with pytest.raises(RuntimeError, match="strided"):
            call("conv2d", X, W, padding="same", stride=2)

    def test_weight_layout(self, call):
        same(call("conv2d", X, GROUPED_W, groups=2), conv(X, GROUPED_W, groups=2))

    @pytest.mark.parametrize("options", [{"groups": 2}, {"stride": STEPS}])
    def test_transposed_weights_and_input_dilation(self, call, options):
        same(call("conv_transpose2d", X, TRANSPOSED_W, **options), conv_transpose(X, TRANSPOSED_W, **options))


class TestJax:
    @pytest.fixture
    def lax(self):
        jax = pytest.importorskip("jax", reason="JAX is an optional peer")
        with jax.default_matmul_precision("highest"):
            yield jax.lax

    @pytest.mark.parametrize(
        ("theirs", "ours"), [(PAIRS, PAIRS), ("SAME", "same"), ("SAME_LOWER", "same_lower")]
    )
    def test_padding(self, lax, theirs, ours):
        same(lax.conv_general_dilated(X, W, STEPS, theirs), conv(X, W, stride=STEPS, padding=ours))

    def test_default_weight_layout(self, lax):
        y = lax.conv_general_dilated(X, GROUPED_W, (1, 1), "VALID", feature_group_count=2)
        same(y, conv(X, GROUPED_W, groups=2))

    def test_channels_last_weight_layout(self, lax):
        x, w = last(X), integers(2, 4, 3, 8)
        y = lax.conv_general_dilated(
            x, w, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC"), feature_group_count=2
        )
        same(y, conv(x, np.moveaxis(w, -1, 0), groups=2, **LAST))

    def test_transposed_weights(self, lax):
        x, w = last(X), integers(2, 4, 6, 5)
        ours = conv_transpose(x, np.moveaxis(w, -2, 0), stride=STEPS, flip=True, **LAST)
        same(lax.conv_transpose(x, w, STEPS, "VALID"), ours)

    def test_transposed_weights_with_transpose_kernel(self, lax):
        x, w = last(X), integers(2, 4, 5, 6)
        ours = conv_transpose(x, np.moveaxis(w, -1, 0), stride=STEPS, **LAST)
        same(lax.conv_transpose(x, w, STEPS, "VALID", transpose_kernel=True), ours)

    def test_a_stride_above_the_filters_size_appends_zeros(self, lax):
        x, w = last(X), integers(2, 4, 5, 6)
        ours = conv_transpose(x, np.moveaxis(w, -1, 0), stride=3, output_padding=(1, 0), **LAST)
        same(lax.conv_transpose(x, w, (3, 3), "VALID", transpose_kernel=True), ours)

    def test_input_dilation(self, lax):
        y = lax.conv_general_dilated(X, W, (1, 1), PAIRS, lhs_dilation=STEPS, rhs_dilation=DILATION)
        same(y, conv_transpose(X, W.swapaxes(0, 1), stride=STEPS, padding=CROP, dilation=DILATION, flip=True))


class TestMlx:
    @pytest.fixture
    def call(self):
        mx = pytest.importorskip("mlx.core", reason="MLX is an optional peer")
        return lambda name, x, w, **options: getattr(mx, name)(mx.array(x), mx.array(w), **options)

    def test_padding(self, call):
        x, w = last(X), last(W)
        same(call("conv_general", x, w, padding=([T, L], [B, R])), conv(x, w, padding=PAIRS, **LAST))

    def test_weight_layout(self, call):
        x, w = last(X), last(GROUPED_W)
        same(call("conv2d", x, w, groups=2), conv(x, w, groups=2, **LAST))

    def test_transposed_weights(self, call):
        x, w = last(X), last(W)
        ours = conv_transpose(x, w.swapaxes(0, -1), stride=STEPS, **LAST)
        same(call("conv_transpose2d", x, w, stride=STEPS), ours)

    def test_input_dilation(self, call):
        x, w = last(X), last(W)
        y = call(
            "conv_general", x, w, padding=([T, L], [B, R]), input_dilation=STEPS, kernel_dilation=DILATION
        )
        options = {"stride": STEPS, "padding": CROP, "dilation": DILATION, "flip": True}
        same(y, conv_transpose(x, w.swapaxes(0, -1), **options, **LAST))


class TestOnnx:
    @pytest.fixture
    def call(self):
        onnx = pytest.importorskip("onnx", reason="ONNX is an optional peer")
        runtime = pytest.importorskip("onnxruntime", reason="ONNX Runtime is an optional peer")
        make = onnx.helper

        def call(name, x, w, **attributes):
            *inputs, output = (make.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in "xwy")
            node = make.make_node(name, ["x", "w"], ["y"], **attributes)
            graph = make.make_graph([node], name, inputs, [output])
            model = make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=8)
            session = runtime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
            return session.run(None, {"x": x, "w": w})[0]

        return call

    @pytest.mark.parametrize(
        ("theirs", "ours"),
        [
            ({"pads": [T, L, B, R]}, PAIRS),
            ({"auto_pad": "SAME_UPPER"}, "same"),
            ({"auto_pad": "SAME_LOWER"}, "same_lower"),
        ],
    )
    def test_padding(self, call, theirs, ours):
        same(call("Conv", X, W, strides=STEPS, **theirs), conv(X, W, stride=STEPS, padding=ours))

    def test_weight_layout(self, call):
        same(call("Conv", X, GROUPED_W, group=2), conv(X, GROUPED_W, groups=2))

    def test_transposed_weights(self, call):
        same(call("ConvTranspose", X, TRANSPOSED_W, group=2), conv_transpose(X, TRANSPOSED_W, groups=2))

    def test_input_dilation(self, call):
        ours = conv_transpose(X, TRANSPOSED_W, stride=STEPS)
        same(call("ConvTranspose", X, TRANSPOSED_W, strides=STEPS), ours)


class TestScipy:
    @pytest.mark.parametrize("flip", [False, True])
    @pytest.mark.parametrize(
        ("theirs", "ours"), [("valid", "valid"), ("full", "full"), ("same", "same_lower")]
    )
    def test_padding_and_weight_layout(self, theirs, ours, flip):
        y = (signal.convolve if flip else signal.correlate)(IMAGE, TAPS, theirs, "direct")
        same(y, conv(IMAGE[None], TAPS[None, None], padding=ours, flip=flip)[0])

    @pytest.mark.parametrize(
        ("theirs", "ours"),
        [
            ("constant", "zeros"),
            ("nearest", "replicate"),
            ("wrap", "circular"),
            ("mirror", "reflect"),
            ("reflect", "symmetric"),
        ],
    )
    def test_padding_modes(self, theirs, ours):
        y = conv(IMAGE[None], TAPS[None, None], padding="same_lower", padding_mode=ours)[0]
        same(ndimage.correlate(IMAGE, TAPS, mode=theirs), y)

    def test_a_complex_filter_is_conjugated(self):
        x, w = IMAGE + 1j * X[0, 1], TAPS + 1j * W[0, 1]
        same(signal.correlate(x, w, "valid", "direct"), conv(x[None], w.conj()[None, None])[0])

    def test_transposed_weights(self):
        same(signal.convolve(IMAGE, TAPS, "full", "direct"), conv_transpose(IMAGE[None], TAPS[None, None])[0])

    def test_input_dilation(self):
        x, w = IMAGE[0], TAPS[0]
        same(signal.upfirdn(w, x, up=3), conv_transpose(x[None], w[None, None], stride=3)[0])
