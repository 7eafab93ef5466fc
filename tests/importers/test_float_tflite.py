"""Float TFLite operators, against tflite-micro."""

from collections import namedtuple

import numpy as np
import pytest

from support.damage import damage
from support.float_checks import assert_close, bfloat16
from support.tflite_models import Writer, litert, micro, run_graph
from tpukit.importers.tflite import read_tflite
from tpukit_hdl.errors import InputError

rng = np.random.default_rng(0)
Fixed = namedtuple("Fixed", "values")
Case = namedtuple("Case", "kind inputs shape table options dtype", defaults=("", {}, np.float32))


def real(*shape):
    return bfloat16(rng.normal(0, 1.5, shape))


def weights(*shape):
    return Fixed(real(*shape))


def ints(*values):
    return Fixed(np.int32(values))


X, Y, IMAGE = real(2, 3, 4), real(3, 1), real(1, 7, 6, 4)
UNARY = """ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC LOG_SOFTMAX NEG RELU RELU6 ROUND SIN
    SQUARE TANH"""
STRIDES = {"StrideH": 2, "StrideW": 1}
CONV = STRIDES | {"DilationWFactor": 2, "FusedActivationFunction": 3}
POOL = STRIDES | {"FilterHeight": 3, "FilterWidth": 2}
BLOCKS = [ints(2, 2), ints([1, 0], [0, 0])]

CASES = [
    *(Case(kind, [X], X.shape) for kind in UNARY.split()),
    *(Case(kind, [abs(X)], X.shape) for kind in ("LOG", "SQRT", "RSQRT")),
    *(
        Case(kind, [X, Y], X.shape, kind.title(), {"FusedActivationFunction": 1})
        for kind in ("ADD", "SUB", "MUL", "DIV")
    ),
    *(
        Case(kind, [X, Y], X.shape)
        for kind in ("MAXIMUM", "MINIMUM", "PRELU", "SQUARED_DIFFERENCE")
    ),
    *(
        Case(kind, [X, X[0]], X.shape, dtype=bool)
        for kind in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
    ),
    *(
        Case(kind, [X, ints(0, 2)], (3,), "Reducer")
        for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
    ),
    *(Case(kind, [X, ints(1)], (2, 4), dtype=np.int32) for kind in ("ARG_MAX", "ARG_MIN")),
    *(
        Case(kind, [IMAGE], (1, 4, 6, 4), "Pool2D", POOL)
        for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D")
    ),
    Case("CONV_2D", [IMAGE, weights(5, 3, 2, 4), weights(5)], (1, 4, 6, 5), "Conv2D", CONV),
    Case(
        "CONV_2D",
        [IMAGE, weights(6, 2, 2, 2), weights(6)],
        (1, 3, 4, 6),
        "Conv2D",
        CONV | {"Padding": 1},
    ),
    Case(
        "DEPTHWISE_CONV_2D",
        [IMAGE, weights(1, 3, 2, 8), weights(8)],
        (1, 4, 6, 8),
        "DepthwiseConv2D",
        CONV | {"DepthMultiplier": 2},
    ),
    Case(
        "TRANSPOSE_CONV",
        [ints(1, 14, 6, 3), weights(3, 4, 3, 4), IMAGE, weights(3)],
        (1, 14, 6, 3),
        "TransposeConv",
        STRIDES,
    ),
    Case("FULLY_CONNECTED", [X, weights(5, 12), weights(5)], (2, 5), "FullyConnected"),
    Case("BATCH_MATMUL", [X, real(2, 5, 4)], (2, 3, 5), "BatchMatMul", {"AdjY": True}),
    Case("SOFTMAX", [X], X.shape, "Softmax", {"Beta": 0.7}),
    Case("L2_NORMALIZATION", [X], X.shape, "L2Norm"),
    Case("LEAKY_RELU", [X], X.shape, "LeakyRelu", {"Alpha": 0.2}),
    Case("ADD_N", [X, X * X, -X], X.shape),
    Case("SELECT_V2", [X > 0, X, Y], X.shape),
    Case("SELECT_V2", [Fixed(X > 0), X, Y], X.shape),
    Case("CAST", [X], X.shape, dtype=np.int32),
    Case("GATHER", [weights(5, 3), np.int32([4, 0, 4])], (3, 3), "Gather"),
    Case("PADV2", [Y, ints([1, 0], [2, 1]), weights(1)], (4, 4)),
    Case("MIRROR_PAD", [Y, ints([1, 2], [0, 0])], (6, 1), "MirrorPad"),
    Case("CONCATENATION", [X, weights(2, 1, 4)], (2, 4, 4), "Concatenation", {"Axis": 1}),
    Case("PACK", [Y, -Y], (3, 2, 1), "Pack", {"Axis": 1, "ValuesCount": 2}),
    Case("TRANSPOSE", [X, ints(2, 0, 1)], (4, 2, 3)),
    Case("RESHAPE", [X, ints(-1, 2)], (12, 2)),
    Case("SLICE", [X, ints(1, 0, 1), ints(1, 2, 3)], (1, 2, 3)),
    Case("DEPTH_TO_SPACE", [IMAGE], (1, 14, 12, 1), "DepthToSpace", {"BlockSize": 2}),
    Case("SPACE_TO_BATCH_ND", [IMAGE[:, :6], ints(2, 2), ints([0, 0], [0, 0])], (4, 3, 3, 4)),
    Case("BATCH_TO_SPACE_ND", [real(4, 4, 3, 2), *BLOCKS], (1, 7, 6, 2)),
    Case("RESIZE_NEAREST_NEIGHBOR", [IMAGE, ints(9, 4)], (1, 9, 4, 4), "ResizeNearestNeighbor"),
    *(
        Case("RESIZE_BILINEAR", [IMAGE, ints(*size)], (1, *size, 4), "ResizeBilinear", {how: True})
        for how in ("AlignCorners", "HalfPixelCenters")
        for size in ((16, 4), (1, 6))
    ),
    Case("RESIZE_BILINEAR", [IMAGE, ints(3, 17)], (1, 3, 17, 4), "ResizeBilinear"),
    Case("CUMSUM", [X, ints(1)], X.shape, "Cumsum", {"Exclusive": True}),
    Case("CUMSUM", [X, ints(-1)], X.shape, "Cumsum", {"Reverse": True}),
    Case("GATHER_ND", [X, np.int32([[1, 2], [0, 1], [1, 0]])], (3, 4)),
    Case(
        "GATHER", [X, np.int32([[3, 0], [1, 1]])], (2, 3, 2), "Gather", {"Axis": 2, "BatchDims": 1}
    ),
    Case("EMBEDDING_LOOKUP", [np.int32([4, 0]), weights(5, 3)], (2, 3)),
    Case("FILL", [ints(2, 3), Y[0, 0, ...]], (2, 3)),
    Case("ZEROS_LIKE", [X], X.shape),
    Case("REVERSE_V2", [X, ints(1)], X.shape),
    Case("FLOOR_DIV", [X, Y], X.shape),
    Case("FLOOR_MOD", [X, Y], X.shape),
    Case("LOGICAL_NOT", [X > 0], X.shape, dtype=bool),
    *(Case(f"LOGICAL_{how}", [X > 0, Y > 0], X.shape, dtype=bool) for how in ("AND", "OR")),
]
LITERT_CASES = [
    # tflite-micro has this operator, but pads it with a value that it never sets.
    Case("SPACE_TO_BATCH_ND", [IMAGE, *BLOCKS], (4, 4, 3, 4)),
    Case("POW", [abs(X), Y], X.shape),
    Case("SIGN", [X], X.shape),
    Case("SELECT", [np.array([True, False]), X, -X], X.shape),
    Case("SLICE", [X, np.int32([1, 0, 1]), ints(1, 2, 3)], (1, 2, 3)),
    Case("DYNAMIC_UPDATE_SLICE", [X, real(1, 2, 2), np.int32([1, 5, 1])], X.shape),
    Case("SCATTER_ND", [np.int32([[2], [0], [2]]), X[0], ints(5, 4)], (5, 4)),
    Case("ONE_HOT", [np.int32([2, -1, 0]), ints(4), weights(), weights()], (4, 3), "OneHot"),
    Case("RANGE", [Fixed(np.float32(n)) for n in (1, 4, 0.75)], (4,)),
    Case("RANK", [X], (), dtype=np.int32),
    Case("REDUCE_PROD", [X, ints(1)], (2, 4), "Reducer"),
    *(
        Case(f"REDUCE_{how}", [X > 0, ints(1)], (2, 4), "Reducer", dtype=bool)
        for how in ("ANY", "ALL")
    ),
]


def write(case):
    model, tensors, feeds = Writer(), [], {}
    for k, x in enumerate(case.inputs):
        if isinstance(x, Fixed):
            tensors.append(model.constant(x.values, x.values.dtype))
        else:
            tensors.append(model.tensor(f"x{k}", x.shape, x.dtype))
            feeds[f"x{k}"] = x
    y = model.tensor("y", case.shape, case.dtype)
    model.operator(case.kind, tensors, [y], case.table, **case.options)
    return model.finish([x for x in tensors if x.name in feeds], [y]), feeds


@pytest.mark.parametrize("case", LITERT_CASES, ids=lambda case: case.kind)
def test_an_operator_that_tflite_micro_lacks_matches_litert(case):
    pytest.importorskip("ai_edge_litert")
    data, feeds = write(case)
    assert_close(run_graph(read_tflite(data), feeds, "train8")["y"], litert(data, feeds)["y"])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.kind)
def test_an_operator_matches_tflite_micro(case):
    pytest.importorskip("tflite_micro")
    data, feeds = write(case)
    assert_close(run_graph(read_tflite(data), feeds, "train8")["y"], micro(data, feeds)["y"])


def test_integer_variables_have_shapes_and_float_constants_cast():
    model = Writer()
    ids = model.tensor("ids", (1, 3), np.int32, dynamic_batch=True)
    sizes, whole, y = (model.tensor(name, (2,), np.int32) for name in ("sizes", "whole", "y"))
    model.operator("SHAPE", [ids], [sizes], "Shape", OutType=2)
    model.operator("CAST", [model.constant([10.5, -20.5], np.float32)], [whole])
    model.operator("ADD", [sizes, whole], [y], "Add")
    graph = read_tflite(model.finish([ids], [y]), input_shapes=[(5, 3)])
    assert run_graph(graph, {"ids": np.zeros((5, 3), np.int32)})["y"].tolist() == [15, -17]


def test_unsupported_operators_are_named():
    with pytest.raises(InputError, match="UNIQUE at layer 'y': tpukit does not have this operator"):
        read_tflite(write(Case("UNIQUE", [X], X.shape))[0])


@pytest.mark.parametrize("count", [300, pytest.param(10_000, marks=pytest.mark.signoff)])
def test_damaged_models_are_refused_or_valid(count):
    files, accepted = [write(case)[0] for case in CASES + LITERT_CASES], 0
    for seed in range(count):
        try:
            read_tflite(damage(files[seed % len(files)], seed))
        except InputError:
            continue
        accepted += 1
    assert count // 20 < accepted < count
