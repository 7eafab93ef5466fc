"""Products, convolutions, pools, reductions and softmax."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tpukit import tensors as t
from tpukit.ir.check import require
from tpukit.ir.dtypes import FLOAT32, INT32
from tpukit.ir.graph import Quantisation
from tpukit.ir.ops import Pair, Precision
from tpukit.tensors import Value

from .node import QUANTISED_TYPES, Node, handles, quantisation_of

_SAME, _VALID = 0, 1
_INT32_TYPE = 2  # in the schema's TensorType
_LEAST_STEP = 1e-30
_REDUCTIONS: dict[str, t.Reduction] = {
    "REDUCE_ALL": "min",
    "REDUCE_ANY": "max",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_PROD": "mul",
    "SUM": "add",
}


def of_rank(x: Value, rank: int, role: str = "input has") -> Value:
    require(x.ndim == rank, f"its {role} shape {x.shape}, not {rank} axes")
    return x


def window(
    node: Node, size: Sequence[int], kernel: Sequence[int], dilation: Sequence[int] = (1, 1)
) -> tuple[Pair, list[Pair]]:
    """The stride, and the padding on both sides, of a window that slides over ``size``."""
    stride, mode = (node.option("StrideH"), node.option("StrideW")), node.option("Padding")
    require(min(*stride, *dilation, *kernel) > 0, "its stride, dilation or window is not positive")
    require(mode in (_SAME, _VALID), "its padding is neither SAME nor VALID")
    padding = []
    for cells, taps, step, gap in zip(size, kernel, stride, dilation, strict=True):
        total = max((cells - 1) // step * step + (taps - 1) * gap + 1 - cells, 0) * (mode == _SAME)
        padding.append((total // 2, total - total // 2))
    return stride, padding


def _linear(node: Node, multiply: Callable[..., Value], x: Value, source: int = 0) -> Value:
    """``multiply(x, weights) + bias``, activated. ``x`` stands for the input ``source`` as stored.

    The output's channels are its last axis.
    """
    spec, bias, precision = node.spec(1), source // 2 + 2, node.model.precision
    by, own = (
        quantisation_of(spec) if spec.type in QUANTISED_TYPES else None,
        _input_quantisation(node, source),
    )
    require(by or not own, "its input is quantised, but its weights are not")
    if by and not own and spec.data is not None and not by.zero and _scales_outputs(node):
        # With dynamic-range weights, the reference rounds each row or image to bytes as it goes.
        # Both factors are then exact in bfloat16, and their scales apply to the sums.
        dense = node.kind == "FULLY_CONNECTED"
        symmetric = (
            not node.option("AsymmetricQuantizeInputs")
            if dense
            else node.kind == "CONV_2D" and len(spec.scales) == 1
        )
        x, step = _on_byte_steps(x, [-1] if dense else [1, 2, 3], symmetric=symmetric)
        y = t.mul(multiply(x, node[1], precision="bf16"), step)
        y = t.mul(y, node.builder.array(np.ravel(by.scale), FLOAT32))
    else:
        y = multiply(t.dequantise(x, own) if own else x, node.real(1), precision=precision)
    if not node.has(bias):
        return node.activated(y)
    offsets = node[bias].reshape(y.shape[-1:])
    if own and by:
        # The reference adds the bias to the sums, whatever scale it declares.
        integers = offsets.data is not None and not offsets.is_float
        require(integers, "its bias is not constant integers")
        steps = own.scale * np.ravel(by.scale).astype(np.float64)
        offsets = t.dequantise(offsets, Quantisation(steps, 0, by.runtime))
    return node.activated(t.add(y, offsets))


def _scales_outputs(node: Node) -> bool:
    spec = node.spec(1)
    return len(spec.scales) == 1 or spec.channel_axis == 3 * (node.kind == "DEPTHWISE_CONV_2D")


def _input_quantisation(node: Node, k: int = 0) -> Quantisation | None:
    spec = node.spec(k)
    if spec.type not in QUANTISED_TYPES:
        return None
    bias = 3 if node.kind == "TRANSPOSE_CONV" else 2
    # Without a bias, an option gives its type. tflite-micro's transposed convolution ignores that.
    narrow = node.option("QuantizedBiasType") == _INT32_TYPE and node.kind != "TRANSPOSE_CONV"
    if node.has(bias):
        narrow = node.spec(bias).type == "INT32"
    if spec.type == "INT16" and not narrow:
        return replace(quantisation_of(spec), runtime="tflite-int64")
    require(node.option("QuantizedBiasType") in (0, _INT32_TYPE), "its accumulator is not int32")
    return quantisation_of(spec)


def _on_byte_steps(x: Value, axes: Sequence[int], *, symmetric: bool) -> tuple[Value, Value]:
    """Whole numbers that span a byte along ``axes``, as floats, and the size of their step."""
    if symmetric:
        step = t.div(t.reduce(t.absolute(x), "max", axes, keepdims=True), 127)
        return t.round_away(t.div(x, t.maximum(step, _LEAST_STEP))), step
    low = t.minimum(t.reduce(x, "min", axes, keepdims=True), 0)
    high = t.maximum(t.reduce(x, "max", axes, keepdims=True), 0)
    step = t.maximum(t.div(t.sub(high, low), 255), _LEAST_STEP)
    least = t.round_away(t.div(low, step))
    return t.clip(t.round_away(t.div(x, step)), least, t.add(least, 255)), step


def convolve(
    node: Node, x: Value, spread: Sequence[int] = (1, 1), margins: Sequence[Pair] = ((0, 0),) * 2
) -> Value:
    """The node's convolution of ``x``, with its taps further apart and more padding if asked."""
    own = (node.option("DilationHFactor"), node.option("DilationWFactor"))
    shape = of_rank(node[1], 4, "weights have").shape
    stride, padding = window(node, of_rank(node[0], 4).shape[1:3], shape[1:3], own)
    offset = node.spec(1).type == "INT8" and node.spec(1).zeros.any()
    require(not offset, "its int8 weights have a zero point, which must be 0")

    def multiply(x: Value, weights: Value, precision: Precision) -> Value:
        kernel = weights.transpose((1, 2, 3, 0) if node.kind == "CONV_2D" else (1, 2, 0, 3))
        return t.conv(
            x,
            kernel,
            stride=stride,
            padding=(np.array(padding) * np.array(spread)[:, None] + margins).tolist(),
            dilation=np.multiply(own, spread).tolist(),
            groups=x.shape[3] // kernel.shape[2],
            precision=precision,
        )

    return _linear(node, multiply, x)


@handles("CONV_2D", "Any kernel, stride, dilation, groups and padding")
@handles("DEPTHWISE_CONV_2D", "Any kernel, stride, dilation and multiplier")
def _conv(node: Node) -> Value:
    return convolve(node, node[0])


@handles("TRANSPOSE_CONV", "Any kernel, stride and padding")
def _transpose_conv(node: Node) -> Value:
    x, size = of_rank(node[2], 4), node.integers(0, 4)[1:3]
    stride, padding = window(node, size, of_rank(node[1], 4, "weights have").shape[1:3])

    def multiply(x: Value, weights: Value, precision: Precision) -> Value:
        kernel, crop = weights.transpose((1, 2, 3, 0)), [before for before, _ in padding]
        return t.transposed_conv(x, kernel, size, stride=stride, crop=crop, precision=precision)

    return _linear(node, multiply, x, source=2)


@handles("FULLY_CONNECTED", "Constant or variable weights; bias optional")
def _fully_connected(node: Node) -> Value:
    require(node.option("WeightsFormat") == 0, "its weights are shuffled")
    depth = of_rank(node[1], 2, "weights have").shape[1]
    x = node[0] if node.option("KeepNumDims") else node[0].reshape((-1, depth))
    return _linear(node, partial(t.dot, contract=([x.ndim - 1], [1])), x)


@handles("BATCH_MATMUL", "Either side transposed, broadcast or constant")
def _batch_matmul(node: Node) -> Value:
    a, b, by = node[0], node.real(1), _input_quantisation(node)
    a = t.dequantise(a, by) if by else a
    require(min(a.ndim, b.ndim) >= 2, "its inputs are not matrices")
    a = a.moveaxis(-1, -2) if node.option("AdjX") else a
    b = b.moveaxis(-1, -2) if node.option("AdjY") else b
    # With one right side, the whole batch is rows of a single product.
    if b.size == b.shape[-2] * b.shape[-1]:
        a, b = a.broadcast((1,) * (b.ndim - a.ndim) + a.shape), b.reshape(b.shape[-2:])
    return t.matmul(a, b, precision=node.model.precision)


@handles("AVERAGE_POOL_2D MAX_POOL_2D", "Any window, stride and padding")
def _pool(node: Node) -> Value:
    x, size = of_rank(node.moved(), 4), (node.option("FilterHeight"), node.option("FilterWidth"))
    if not x.is_float:  # The reference pools the stored integers, whatever the input's scale.
        x = t.dequantise(x, quantisation_of(node.output))
    stride, padding = window(node, x.shape[1:3], size)
    geometry = (1, *size, 1), (1, *stride, 1), [(0, 0), *padding, (0, 0)]
    largest = node.kind == "MAX_POOL_2D"
    return node.activated(t.pool(x, "max", *geometry) if largest else t.average_pool(x, *geometry))


@handles(" ".join(["MEAN", *_REDUCTIONS]), "Any axes")
def _reduce(node: Node) -> Value:
    keep, function = bool(node.option("KeepDims")), _REDUCTIONS.get(node.kind)
    axes = sorted({node[0].axes(axis)[0] for axis in node.integers(1)})
    if function in ("max", "min"):
        a, b = node.spec(0), node.output
        same = np.array_equal(a.scales, b.scales) and np.array_equal(a.zeros, b.zeros)
        require(same or node[0].is_float, "its input and output are quantised differently")
        return t.reduce(node.moved(), function, axes, keepdims=keep)
    if function:
        return t.reduce(node.real(), function, axes, keepdims=keep)
    return t.mean(node.real(), axes, keepdims=keep)


@handles("CUMSUM", "Floats and integers, along any axis")
def _running_sum(node: Node) -> Value:
    require(node.spec(0).type not in QUANTISED_TYPES, "it is not supported on quantised tensors")
    reverse, exclusive = (bool(node.option(name)) for name in ("Reverse", "Exclusive"))
    return t.running_sum(node[0], node.integers(1, 1)[0], reverse=reverse, exclusive=exclusive)


@handles("ARG_MAX ARG_MIN", "Any axis")
def _arg_extreme(node: Node) -> Value:
    (axis,) = node.integers(1, 1)
    return t.cast(t.arg_extreme(node[0], "max" if node.kind == "ARG_MAX" else "min", axis), INT32)


@handles("SOFTMAX", "Any beta")
def _softmax(node: Node) -> Value:
    return t.softmax(node.real(), beta=node.option("Beta"))


@handles("LOG_SOFTMAX", "The last axis")
def _log_softmax(node: Node) -> Value:
    return t.log_softmax(node.real())


@handles("L2_NORMALIZATION", "The last axis")
def _l2_normalization(node: Node) -> Value:
    require(not node.option("FusedActivationFunction"), "it has a fused activation")
    return t.l2_normalise(node.real(), least=1e-6)
