"""Inference runtimes' convolutions in the form that ``check`` calls. Each skips the test if it is absent."""

import sys

import numpy as np
import pytest


def _optional(module):
    return pytest.importorskip(module, reason=f"{module} is an optional peer")


def _onnx_model(op, x, constants, y_dtype, stride, padding, dilation, groups):
    onnx = _optional("onnx")
    make = onnx.helper
    pads = [amount for side in zip(*padding) for amount in side]
    taps = next(array.shape[2:] for array in constants if np.ndim(array) > 2)
    names = [f"c{number}" for number in range(len(constants))]
    node = make.make_node(
        op,
        ["x", *names],
        ["y"],
        kernel_shape=taps,
        strides=stride,
        pads=pads,
        dilations=dilation,
        group=groups,
    )
    inputs, outputs = (
        [make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)]
        for name, dtype, shape in (("x", x.dtype, x.shape), ("y", y_dtype, [None] * x.ndim))
    )
    tensors = [onnx.numpy_helper.from_array(np.asarray(array), name) for array, name in zip(constants, names)]
    graph = make.make_graph([node], "conv", inputs, outputs, tensors)
    return make.make_model(graph, opset_imports=[make.make_opsetid("", 13)], ir_version=8).SerializeToString()


def _run_onnx(model, x):
    runtime = _optional("onnxruntime")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    # Without VNNI, its fast uint8 by int8 kernel saturates pairs of products in int16.
    options.add_session_config_entry("session.x64quantprecision", str(int(x.dtype == np.uint8)))
    options.intra_op_num_threads = 1
    return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"]).run(None, {"x": x})[0]


def onnx_runtime(x, w, *bias, **geometry):
    return _run_onnx(_onnx_model("Conv", x, [w, *bias], x.dtype, **geometry), x)


def qlinear_conv(x, w, bias, scale, x_zero_point, w_zero_point, y_zero_point, **geometry):
    one, x_type = np.float32(1), x.dtype.type
    constants = [
        one,
        x_type(x_zero_point),
        w,
        np.float32(scale),
        w.dtype.type(w_zero_point),
        one,
        x_type(y_zero_point),
        bias,
    ]
    return _run_onnx(_onnx_model("QLinearConv", x, constants, x.dtype, **geometry), x)


def conv_integer(x, w, x_zero_point, w_zero_point, **geometry):
    constants = [w, x.dtype.type(x_zero_point), w.dtype.type(w_zero_point)]
    return _run_onnx(_onnx_model("ConvInteger", x, constants, np.int32, **geometry), x)


def openvino(x, w, *bias, **geometry):
    sys.modules.setdefault("openvino.tools.ovc", None)  # Importing the converter would send telemetry.
    core = _optional("openvino").Core()
    model = core.read_model(_onnx_model("Conv", x, [w, *bias], x.dtype, **geometry))
    # On a CPU with bfloat16 instructions, the default would be to use them.
    return core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1})(
        x
    )[0]


def opencv(x, w, *bias, **geometry):
    model = _onnx_model("Conv", x, [w, *bias], x.dtype, **geometry)
    net = _optional("cv2").dnn.readNetFromONNX(np.frombuffer(model, np.uint8))
    net.setInput(x)
    return net.forward()


def jax_conv(x, w, stride, padding, dilation, groups):
    lax = _optional("jax").lax
    return lax.conv_general_dilated(x, w, stride, padding, rhs_dilation=dilation, feature_group_count=groups)


def litert(
    x,
    w,
    bias,
    scale,
    x_zero_point,
    y_zero_point,
    stride,
    dilation,
    groups,
    padding,
    w_zero_point=0,
    depthwise=False,
):
    """LiteRT's reference kernel, for channels-last 2D problems whose padding is "valid" or "same"."""
    schema, runtime = _optional("ai_edge_litert.schema_py_generated"), _optional("ai_edge_litert.interpreter")

    def made(kind, **fields):
        value = getattr(schema, f"{kind}T")()
        vars(value).update(fields)
        return value

    def tensor(number, array, scales, zero_point, axis=0):
        scales = np.atleast_1d(np.float32(scales))
        parameters = made(
            "QuantizationParameters",
            scale=scales,
            zeroPoint=[zero_point] * len(scales),
            quantizedDimension=axis,
        )
        kind = getattr(schema.TensorType, array.dtype.name.upper())
        return made("Tensor", shape=list(array.shape), type=kind, buffer=number, quantization=parameters)

    tensors = [
        tensor(0, x, 1, x_zero_point),
        tensor(1, w, scale, w_zero_point, 3 * depthwise),
        tensor(2, bias, scale, 0),
        tensor(0, x, 1, y_zero_point),  # The kernel sets the shape.
    ]
    name, code = ("DepthwiseConv2DOptions", 4) if depthwise else ("Conv2DOptions", 3)
    steps = dict(zip(("strideH", "strideW", "dilationHFactor", "dilationWFactor"), (*stride, *dilation)))
    mode = schema.Padding.SAME if np.any(padding) else schema.Padding.VALID
    options = made(name, padding=mode, depthMultiplier=len(bias) // groups, **steps)
    operator = made(
        "Operator",
        inputs=[0, 1, 2],
        outputs=[3],
        builtinOptions=options,
        builtinOptionsType=getattr(schema.BuiltinOptions, name),
    )
    model = made(
        "Model",
        version=3,
        operatorCodes=[made("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code, version=3)],
        subgraphs=[made("SubGraph", tensors=tensors, inputs=[0], outputs=[3], operators=[operator])],
        buffers=[made("Buffer"), *(made("Buffer", data=array.ravel().view(np.uint8)) for array in (w, bias))],
    )
    builder = _optional("flatbuffers").Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    interpreter = runtime.Interpreter(
        model_content=bytes(builder.Output()),
        experimental_op_resolver_type=runtime.OpResolverType.BUILTIN_REF,
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x)
    interpreter.invoke()
    return interpreter.get_tensor(3)
