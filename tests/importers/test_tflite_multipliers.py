"""Each operator's multiplier equals the reference's to the last bits.

Forming it in float32 or in double changes about one value in a million, which random models miss.
Here the values straddle a rounding tie, so the step in the results shows where the tie lies.
"""

import numpy as np
import pytest

from support.tflite_models import Writer, litert, micro, run_graph
from tpukit.importers.tflite import read_tflite

CHANNELS = 256
# The quick tests take a tenth of the seeds.
SHARES = pytest.mark.parametrize("share", [10, pytest.param(1, marks=pytest.mark.signoff)])
PLAIN = {"Padding": 1, "StrideH": 1, "StrideW": 1}
TABLES = {
    "CONV_2D": "Conv2D",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D",
    "TRANSPOSE_CONV": "TransposeConv",
    "FULLY_CONNECTED": "FullyConnected",
}


def straddling_model(kind, dtype, per_channel, seed):
    in_scale, weight_scale, spread = np.random.default_rng(seed).uniform(0.6, 1, 3).astype("f4")
    out_scale = np.float32(in_scale * weight_scale * spread * 2**24)
    tie = round(100.5 * float(out_scale) / float(in_scale) / float(weight_scale))
    bias = tie + 4 * (np.arange(CHANNELS) - CHANNELS // 2)

    w, dense, depthwise = Writer(), kind == "FULLY_CONNECTED", kind == "DEPTHWISE_CONV_2D"
    lead = (1,) if dense else (1, 1, 1)
    x = w.tensor("x", (*lead, 1), dtype, scale=in_scale)
    y = w.tensor("y", (*lead, CHANNELS), dtype, scale=out_scale)
    scales = np.full(CHANNELS if per_channel else 1, weight_scale)
    shape = (*lead, CHANNELS) if depthwise else (CHANNELS, *lead)
    weights = w.constant(np.zeros(shape), dtype, scale=scales, axis=3 * depthwise)
    inputs = [x, weights, w.constant(bias, scale=scales * in_scale)]
    if kind == "TRANSPOSE_CONV":
        inputs[:2] = w.constant((*lead, CHANNELS)), weights, x
    options = {} if dense else PLAIN | ({"DepthMultiplier": CHANNELS} if depthwise else {})
    w.operator(kind, inputs, [y], TABLES[kind], **options)
    return w.finish([x], [y]), {"x": np.zeros((*lead, 1), dtype)}


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize(
    ("dtype", "per_channel"), [("int8", False), ("int8", True), ("uint8", False)]
)
def test_a_rounding_tie_falls_where_the_references_does(kind, dtype, per_channel):
    pytest.importorskip("tflite_micro" if dtype == "int8" else "ai_edge_litert")
    for seed in range(12):
        data, inputs = straddling_model(kind, dtype, per_channel, seed)
        expected = (micro if dtype == "int8" else litert)(data, inputs)["y"]
        assert set(expected.ravel().tolist()) == {100, 101}
        # LiteRT's uint8 dense kernel keeps more of the multiplier than 31 bits.
        allowed = (kind, dtype) == ("FULLY_CONNECTED", "uint8")
        assert (run_graph(read_tflite(data), inputs)["y"] != expected).sum() <= allowed


def test_so_it_does_in_a_batch_matmul():
    pytest.importorskip("tflite_micro")
    depth, columns = 16384, 32
    for seed in range(6):
        a_scale, b_scale, spread = np.random.default_rng(seed).uniform(0.8, 1, 3).astype("f4")
        out_scale = np.float32(a_scale * b_scale * spread * 2**23)
        tie = round(100.5 * float(out_scale) / float(a_scale) / float(b_scale))
        # Less their zero points, a is 255, ..., 255, 1, and so b spells out each sum in base 255.
        many, few = np.divmod(tie + 4 * (np.arange(columns) - columns // 2), 255)
        levels = np.vstack([np.clip(many - 255 * np.arange(depth - 1)[:, None], 0, 255), few])
        inputs = {"a": np.int8([[[127] * (depth - 1) + [-127]]]), "b": np.int8(levels[None] - 128)}

        w = Writer()
        a = w.tensor("a", (1, 1, depth), scale=a_scale, zero=-128)
        b = w.tensor("b", (1, depth, columns), scale=b_scale, zero=-128)
        y = w.tensor("y", (1, 1, columns), scale=out_scale)
        w.operator("BATCH_MATMUL", [a, b], [y], "BatchMatMul")
        data = w.finish([a, b], [y])
        expected = micro(data, inputs)["y"]
        assert set(expected.ravel().tolist()) == {100, 101}
        np.testing.assert_array_equal(run_graph(read_tflite(data), inputs)["y"], expected)


@pytest.mark.parametrize("kind", ["CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"])
@pytest.mark.parametrize("bias_type", [0, 2, 4], ids=["unset", "int32", "int64"])
def test_an_int16_product_without_a_bias_keeps_as_many_bits(kind, bias_type):
    """A 64-bit sum leaves room for 15 bits of the multiplier, which large results show."""
    pytest.importorskip("tflite_micro")
    w, dense = Writer(), kind == "FULLY_CONNECTED"
    shape = (200, 1) if dense else (1, 10, 20, 1)
    x, y = (w.tensor(name, shape, "int16", scale=s) for name, s in (("x", 1e-3), ("y", 1.23457e-3)))
    weights = w.constant(np.full((1,) * len(shape), 113), "int8", scale=0.0101)
    operands = [w.constant(shape), weights, x] if kind == "TRANSPOSE_CONV" else [x, weights, None]
    w.operator(
        kind, operands, [y], TABLES[kind], QuantizedBiasType=bias_type, **({} if dense else PLAIN)
    )
    data = w.finish([x], [y])
    inputs = {"x": np.random.default_rng(0).integers(-32768, 32768, shape, np.int16)}
    expected = micro(data, inputs)["y"]
    np.testing.assert_array_equal(run_graph(read_tflite(data), inputs)["y"], expected)


def test_so_it_does_in_a_division():
    """The scales' ratio is nearly 24, so many quotients are all but ties."""
    pytest.importorskip("tflite_micro")
    a, b = np.int8(np.meshgrid(np.r_[-64:-15, 16:64], np.r_[-64:0, 1:64]))
    for seed in range(6):
        scales, w = np.random.default_rng(seed).uniform(0.03, 0.09, 2).astype("f4"), Writer()
        x, z, y = (
            w.tensor(name, a.shape, "int8", scale=scale)
            for name, scale in zip("aby", (*scales, scales[0] / scales[1] / 24), strict=True)
        )
        w.operator("DIV", [x, z], [y], "Div")
        data, inputs = w.finish([x, z], [y]), {"a": a, "b": b}
        np.testing.assert_array_equal(
            run_graph(read_tflite(data), inputs)["y"], micro(data, inputs)["y"], str(seed)
        )


@SHARES
@pytest.mark.parametrize("kind", ["MUL", "PRELU", "ADD", "SUB"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_every_pair_of_operands_gives_the_references_result(kind, dtype, share):
    pytest.importorskip("tflite_micro" if dtype == "int8" else "ai_edge_litert")
    levels = np.arange(256).astype(dtype)
    inputs = dict(zip("ab", np.meshgrid(levels, levels), strict=True))
    product = kind in ("MUL", "PRELU")
    for seed in range((100 if product else 10) // share):
        scales, w = np.random.default_rng(seed).uniform(0.3, 1, 3), Writer()
        scales[2] *= 200 if product else 2
        low, high = int(levels.min()), int(levels.max())
        zeros = (high, low, high) if kind == "PRELU" else (low, low, low)
        a, b, y = (
            w.tensor(name, (256, 256), dtype, scale=scale, zero=zero)
            for name, scale, zero in zip("aby", scales, zeros, strict=True)
        )
        w.operator(kind, [a, b], [y], "" if kind == "PRELU" else kind.title())
        data = w.finish([a, b], [y])
        expected = (micro if dtype == "int8" else litert)(data, inputs)["y"]
        np.testing.assert_array_equal(
            run_graph(read_tflite(data), inputs)["y"], expected, str(seed)
        )


@SHARES
@pytest.mark.parametrize("kind", ["RELU", "LEAKY_RELU", "QUANTIZE", "PRELU", "HARD_SWISH"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_table_entry_beside_a_tie_is_the_references(kind, dtype, share):
    pytest.importorskip("tflite_micro" if dtype == "int8" else "ai_edge_litert")
    inputs, middle = {"x": np.arange(256).astype(dtype)}, 128 * (dtype == "uint8")
    for seed in range(150 // share):
        rng, w = np.random.default_rng(seed), Writer()
        scale, level, alpha = np.float32(rng.uniform(0.3, 1)), rng.integers(40, 60), 0.9
        slope = alpha if kind == "LEAKY_RELU" and seed % 2 else 1
        x = w.tensor("x", (256,), dtype, scale=scale, zero=middle)
        # Hard-swish keeps 16 bits of its multiplier, so there it is the multiplier that ties.
        ratio = (rng.integers(2**14, 2**15) + 0.5) / 2**14 if kind == "HARD_SWISH" else 80.5 / level
        y = w.tensor("y", (256,), dtype, scale=float(scale) * slope / ratio, zero=middle)
        if kind == "PRELU":
            w.operator(kind, [x, w.constant([1], dtype, scale=0.5)], [y])
        elif kind == "LEAKY_RELU":
            w.operator(kind, [x], [y], "LeakyRelu", Alpha=alpha)
        else:
            w.operator(kind, [x], [y])
        data = w.finish([x], [y])
        expected = (micro if dtype == "int8" else litert)(data, inputs)["y"]
        np.testing.assert_array_equal(
            run_graph(read_tflite(data), inputs)["y"], expected, str(seed)
        )
