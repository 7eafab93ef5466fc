"""Float ONNX operators and integer ones, against onnxruntime."""

import random
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

import tpukit
from support.damage import damage
from support.float_checks import assert_close, onnxruntime_outputs
from support.onnx_checks import graph_of, read
from support.onnx_nodes import fixed, make_model, one_node
from tpukit.importers.onnx import OPERATORS, Reader
from tpukit_hdl.errors import InputError

rng = np.random.default_rng(0)


def real(*shape):
    return rng.normal(0, 1.5, shape).astype(np.float32)


X, Y, IMAGE = real(2, 3, 4), real(3, 1), real(2, 4, 7, 6)
WHOLE, MASK = rng.integers(-3, 3, (2, 3, 4)), X > 0
BYTES = rng.integers(0, 256, (2, 3, 4), np.uint8)
DIVISORS = np.int64([3, -7, 1000, -1])
BITS = "BitwiseAnd BitwiseOr BitwiseXor"
ACTIVATIONS = """Abs Ceil Celu Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Mish Neg
    Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus Softsign Tanh ThresholdedRelu Identity
    Dropout Flatten Transpose Shape Size LogSoftmax Softmax Trilu Hardmax IsInf Shrink
    LpNormalization Tan Atan Sinh Cosh Asinh"""
REDUCTIONS = (
    "ReduceMean ReduceSum ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp"
)
REDUCTIONS += " ReduceProd"
COMPARISONS = "Equal Less LessOrEqual Greater GreaterOrEqual"
POOL = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 1, 1], "ceil_mode": 1}
CHANNELS = [fixed(abs(real(4))) for _ in range(4)]
TRANSFORMS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
POINTS = np.array([[[1, -4], [-3, 2]], [[0, 0], [2, 3]]])
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}

CASES = [
    *((kind, [X], {}) for kind in ACTIVATIONS.split()),
    *((kind, [X], {}) for kind in ("Log", "Sqrt")),
    *((kind, [X, Y], {}) for kind in ("Add", "Sub", "Mul", "Div", "PRelu", "Pow")),
    *((kind, [X, -X, X * X], {}) for kind in ("Sum", "Mean", "Min", "Max")),
    *((kind, [WHOLE, WHOLE[0]], {}) for kind in f"Add Sub Mul Min Max {COMPARISONS}".split()),
    *((kind, [X, fixed(X[0])], {}) for kind in COMPARISONS.split()),
    *((kind, [MASK, MASK[0]], {}) for kind in ("And", "Or", "Xor")),
    *((kind, [X, fixed([0, -1])], {"keepdims": 0}) for kind in REDUCTIONS.split()),
    *((kind, [X.round()], {"axis": 1}) for kind in ("ArgMax", "ArgMin", "Softmax")),
    *((kind, [IMAGE], {}) for kind in ("GlobalAveragePool", "GlobalMaxPool")),
    *((kind, [IMAGE], POOL) for kind in ("MaxPool", "AveragePool")),
    *(("Cast", [x], {"to": to}) for x in (X, WHOLE, MASK) for to in (1, 6, 7, 9)),
    *(("Pad", [X, fixed([0, 1, 2, 1, 0, 1])], {"mode": m}) for m in ("constant", "reflect")),
    ("ArgMax", [X.round()], {"axis": -1, "keepdims": 0, "select_last_index": 1}),
    ("AveragePool", [IMAGE], POOL | {"count_include_pad": 1}),
    ("MaxPool", [X], {"kernel_shape": [2], "dilations": [2]}),
    ("Gelu", [X], {"approximate": "tanh"}),
    ("Pow", [X, fixed(np.float32(3))], {}),
    ("Not", [MASK], {}),
    ("IsNaN", [np.float32([1, np.nan, np.inf])], {}),
    ("CastLike", [WHOLE, X], {}),
    ("Where", [MASK, X, fixed(np.float32(-1e9))], {}),
    ("Clip", [X, fixed(np.float32(-1)), np.float32(0.5)], {}),
    ("MatMul", [X, fixed(real(4, 5))], {}),
    ("MatMul", [real(3, 1, 2, 3), X], {}),
    ("MatMul", [real(3), X], {}),
    ("MatMul", [X, real(4)], {}),
    (
        "Gemm",
        [real(4, 3), real(5, 4), real(5)],
        {"transA": 1, "transB": 1, "alpha": 0.3, "beta": 2.0},
    ),
    (
        "Conv",
        [IMAGE, fixed(real(6, 2, 3, 2)), fixed(real(6))],
        {"group": 2, "dilations": [1, 2], "strides": [2, 1], "pads": [1, 0, 2, 3]},
    ),
    ("Conv", [X, real(5, 3, 2)], {"auto_pad": "SAME_LOWER"}),
    (
        "ConvTranspose",
        [IMAGE, fixed(real(4, 3, 3, 2)), fixed(real(6))],
        {
            "group": 2,
            "strides": [2, 3],
            "dilations": [2, 1],
            "pads": [1, 0, 0, 2],
            "output_padding": [1, 0],
        },
    ),
    ("BatchNormalization", [IMAGE, *CHANNELS], {}),
    ("InstanceNormalization", [IMAGE, *CHANNELS[:2]], {}),
    ("LayerNormalization", [X, fixed(real(3, 4)), fixed(real(3, 4))], {"axis": 1}),
    ("Gather", [fixed(real(3, 5)), WHOLE], {}),
    ("Gather", [X, WHOLE[0]], {"axis": 1}),
    ("Gather", [X, fixed([[3, -4]])], {"axis": 2}),
    ("Concat", [X, fixed(real(2, 1, 4)), X], {"axis": 1}),
    ("Expand", [Y, fixed([2, 1, 5])], {}),
    ("Tile", [X, fixed([2, 1, 3])], {}),
    ("Slice", [X, fixed([-1, 1]), fixed([-9, 3]), fixed([2, 1]), fixed([-2, 1])], {}),
    ("Split", [X], {"axis": 2, "num_outputs": 1}),
    ("Reshape", [X, fixed([0, -1])], {}),
    ("Squeeze", [Y], {}),
    ("Unsqueeze", [WHOLE, fixed([1])], {}),
    ("DepthToSpace", [IMAGE], {"blocksize": 2}),
    ("SpaceToDepth", [real(1, 2, 4, 6)], {"blocksize": 2}),
    ("Resize", [IMAGE, None, fixed(np.float32([1, 1, 2, 1.5]))], {}),
    # In float32, the middle cell falls just short of its tie.
    ("Resize", [real(28), None, None, fixed([39])], {"nearest_mode": "round_prefer_ceil"}),
    ("Upsample", [IMAGE, fixed(np.float32([1, 1, 2, 3]))], {"mode": "linear"}),
    *(
        ("Resize", [x, None, *how], {"mode": "linear", "coordinate_transformation_mode": transform})
        for transform in TRANSFORMS
        for x, how in (
            (IMAGE, [fixed(np.float32([1, 1, 2.3, 0.6]))]),
            (IMAGE, [None, fixed([2, 4, 1, 13])]),
            (fixed(IMAGE), [None, fixed([2, 4, 9, 6])]),
        )
    ),
    *(
        ("CumSum", [x, fixed(axis)], {"exclusive": exclusive, "reverse": reverse})
        for x, axis in ((X, -1), (WHOLE, 1), (fixed(WHOLE), 0), (Y, 1))
        for exclusive in (0, 1)
        for reverse in (0, 1)
    ),
    *(("Trilu", [x, fixed(k)], {"upper": k < 0}) for x in (X, fixed(MASK)) for k in (-1, 1)),
    *(
        ("GatherElements", [x, indices], {"axis": axis})
        for x in (X, fixed(WHOLE))
        for indices in (WHOLE[:1, :, :2], fixed(WHOLE[:, :2]))
        for axis in (1, -1)
    ),
    *(("GatherND", [x, k], {"batch_dims": 1}) for x in (X, MASK) for k in (POINTS, fixed(POINTS))),
    ("GatherND", [X, np.array([[1], [-2]])], {}),
    ("GatherND", [fixed(WHOLE), fixed([1, 2, -1])], {}),
    ("GroupNormalization", [IMAGE, *CHANNELS[:2]], {"num_groups": 2}),
    ("RMSNormalization", [X, fixed(real(3, 4))], {"axis": 1}),
    ("Swish", [X], {"alpha": 0.7}),
    ("Celu", [X], {"alpha": -2.0}),
    ("Conv", [real(1, 2, 4, 3, 5), fixed(real(3, 2, 2, 2, 3))], {"pads": [1, 0, 1, 0, 1, 1]}),
    ("AveragePool", [real(1, 2, 4, 3, 5)], {"kernel_shape": [2, 2, 3], "ceil_mode": 1}),
    ("LpPool", [IMAGE], {"kernel_shape": [2, 3], "p": 3}),
    ("GlobalLpPool", [IMAGE], {}),
    ("LRN", [IMAGE], {"size": 3, "alpha": 0.5}),
    ("ReduceLogSum", [abs(X), fixed([1])], {}),
    ("EyeLike", [Y], {"k": -1}),
    ("OneHot", [WHOLE, fixed(4), np.float32([2, 5])], {"axis": 1}),
    ("ScatterElements", [X, WHOLE[:1, :2], real(1, 2, 4)], {"axis": 1, "reduction": "add"}),
    ("ScatterND", [X, np.array([[1, -1], [0, 2]]), real(2, 4)], {}),
    ("Reshape", [X, np.array([4, -1])], {}),
    *(
        ("Einsum", operands, {"equation": equation})
        for equation, operands in {
            "bij,bkj->bik": [X, -X],
            "...ij,jk": [X, real(4, 5)],
            "ii->i": [real(3, 3)],
            "ij,jk,kl->li": [real(2, 3), real(3, 4), real(4, 2)],
            "ij,kj->": [X[0], Y],
        }.items()
    ),
    *(
        ("Resize", [IMAGE, None, None, fixed([2, 4, 4, 9])], {"mode": mode, "antialias": smooth})
        for mode, smooth in (("cubic", 0), ("linear", 1))
    ),
    *(("Cast", [x], {"to": to}) for x in (abs(X) * 40, WHOLE * 99) for to in (2, 4, 5, 10, 12)),
    *((kind, [BYTES, BYTES[0]], {}) for kind in f"Add Sub Mul Max Less {BITS}".split()),
    ("BitwiseNot", [BYTES], {}),
    *(("BitShift", [BYTES, BYTES[0] % 8], {"direction": way}) for way in ("LEFT", "RIGHT")),
    *((kind, [WHOLE * 1001, DIVISORS], {}) for kind in ("Div", "Mod")),
    ("Mod", [WHOLE * 1001, fixed(DIVISORS)], {"fmod": 1}),
    ("Mod", [X, Y], {"fmod": 1}),
    *((kind, [X / 3], {}) for kind in ("Asin", "Acos", "Atanh", "Acosh")),
    ("Pad", [BYTES, fixed([0, 1, 2, 1, 0, 1])], {}),
    ("MatMulInteger", [BYTES, BYTES[0].T, np.uint8(7), np.uint8(200)], {}),
    ("ConvInteger", [BYTES, fixed(BYTES[:, :, :2]), np.uint8(7)], {"pads": [1, 1]}),
    ("Gemm", [real(2, 3), real(3, 2), np.float32([np.nan, np.inf])], {"beta": 0.0}),
]


@pytest.mark.parametrize(("kind", "inputs", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_an_operator_matches_onnxruntime(kind, inputs, attributes, tmp_path):
    model, feeds = one_node(kind, inputs, attributes)
    expected = onnxruntime_outputs(model.SerializeToString(), feeds)[0]
    model.graph.output[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(
        expected.dtype
    )
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with tpukit.Device("train8", "golden") as tpu:
        assert_close(tpu.load(tmp_path / "m.onnx")(feeds)["y"], expected, 2e-4)


def recurrent(kind, ways, attributes, *, whole=True):
    """Five steps of a batch of three. Unless ``whole``, it has no bias, lengths or first state."""
    gates = GATES[kind] * 4
    inputs = [real(5, 3, 6), fixed(real(ways, gates, 6) / 4), real(ways, gates, 4) / 4]
    if whole:
        inputs += [fixed(real(ways, 2 * gates) / 4), np.int32([2, 5, 1])]
        inputs += [real(ways, 3, 4) for _ in range(1 + (kind == "LSTM"))]
    return kind, inputs, {"hidden_size": 4, **attributes}


BOTH = {"direction": "bidirectional"}
RECURRENT = [
    *(recurrent(kind, 1, {}, whole=False) for kind in GATES),
    *(recurrent(kind, 2, BOTH) for kind in GATES),
    recurrent("GRU", 1, {"direction": "reverse", "linear_before_reset": 1}),
    recurrent("RNN", 2, BOTH | {"activations": ["Relu", "Sigmoid"]}),
    recurrent("LSTM", 1, {"activations": ["Sigmoid", "Relu", "Tanh"]}),
    recurrent("GRU", 1, {"clip": 0.5}),
    ("LSTM", [*recurrent("LSTM", 1, {})[1], real(1, 12)], {"hidden_size": 4}),
]


@pytest.mark.parametrize("case", RECURRENT, ids=lambda case: case[0])
def test_a_recurrent_layer_follows_onnxruntime_on_the_rtl(case, tmp_path):
    model, feeds = one_node(*case)
    states = ["hidden", "cell"][: 1 + (case[0] == "LSTM")]
    model.graph.node[0].output.extend(states)
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, states))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with tpukit.Device("train8") as tpu:
        found = tpu.load(tmp_path / "m.onnx")(feeds)
    expected = onnxruntime_outputs(tmp_path / "m.onnx", feeds)
    for ours, theirs in zip(found.values(), expected, strict=True):
        assert_close(ours, theirs, 1e-3)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (recurrent("LSTM", 1, {"input_forget": 1}), "input_forget=1 is not supported"),
        (recurrent("GRU", 1, {"activations": ["Elu", "Tanh"]}), "must be Sigmoid, Tanh or Relu"),
        (recurrent("RNN", 1, BOTH), r"its input 1 does not have the shape \(2, 4, 6\)"),
        (("GatherND", [X, fixed([[0, 3]])], {}), "an index leaves its input"),
        (("Reshape", [X, WHOLE], {}), "it needs a constant"),
        (("Cast", [X], {"to": TensorProto.DOUBLE}), "no float64"),
    ],
)
def test_what_a_layer_lacks_is_named(case, reason):
    with pytest.raises(InputError, match=reason):
        read(one_node(*case)[0], config="train8")


def test_every_unsupported_layer_is_named():
    nodes = [
        helper.make_node("Det", ["x"], ["a"], "first"),
        helper.make_node("Exp", ["n"], ["b"], "second"),
        helper.make_node("Unique", ["a", "b"], ["y"], "third"),
    ]
    with pytest.raises(InputError) as caught:
        read(make_model(nodes, {"x": X, "n": WHOLE})[0], config="train8")
    assert str(caught.value).splitlines()[1:] == [
        "  Det at layer 'first': this operator is not supported",
        "  Exp at layer 'second': it is supported only on floats",
        "  Unique at layer 'third': this operator is not supported",
    ]


@pytest.mark.parametrize("count", [200, pytest.param(10_000, marks=pytest.mark.signoff)])
def test_damaged_models_are_refused_or_valid(count):
    models, accepted = [one_node(*case)[0] for case in CASES + RECURRENT], 0
    for seed in range(count):
        choose = random.Random(seed).choice
        model = choose(models)
        data = damage(model.SerializeToString(), seed)
        if seed % 2:  # another operator's inputs, which a fault in the bytes seldom gives
            model = type(model).FromString(model.SerializeToString())
            model.graph.node[0].op_type = choose(list(OPERATORS))
            data = model.SerializeToString()
        try:
            graph_of(Reader(data, Path("m.onnx")), config="train8")
        except InputError:
            continue
        accepted += 1
    assert count // 20 < accepted < count
