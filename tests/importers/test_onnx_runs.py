"""What an ONNX model does at run time: its checks, its precision and its control flow."""

import numpy as np
import pytest
from onnx import helper, parser

import tpukit
from support.float_checks import assert_close, onnxruntime_outputs
from support.onnx_nodes import fixed, one_node
from tpukit_hdl.errors import InputError

rng = np.random.default_rng(0)
X, WHOLE = rng.normal(0, 1.5, (2, 3, 4)).astype(np.float32), rng.integers(-3, 3, (2, 3, 4))


def on_the_chip(model, folder, backend="golden", **options):
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return tpukit.Device("train8", backend).load(folder / "m.onnx", **options)


def parsed(text):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> main {text}')


@pytest.mark.parametrize(
    "case",
    [
        ("GatherND", [X, np.array([[0, 3], [1, -2]])], {}),
        ("Gather", [fixed(X[0]), np.array([1, -4])], {}),
        ("GatherElements", [X, WHOLE + 2], {"axis": 1}),
        ("ScatterND", [X, np.array([[2]]), X[:1]], {}),
    ],
    ids=lambda case: case[0],
)
def test_a_run_whose_index_leaves_its_tensor_is_refused(case, tmp_path):
    model, feeds = one_node(*case)
    with pytest.raises(InputError, match=f"{case[0]} at layer 'y': an index leaves its input"):
        on_the_chip(model, tmp_path)(feeds)


@pytest.mark.parametrize(
    "body",
    [
        "y = Mul(x, x)",
        "y = Add(x, x)",
        "n = Neg(x)  y = Sub(n, x)",
        "y = ReduceSum(x)",
        "y = ReduceProd(x)",
        "y = MatMul(x, x)",
        "k = Constant <value_int = 0> ()  y = CumSum(x, k)",
        "k = Constant <value_int = 3> ()  y = Pow(x, k)",
        "f = Cast <to = 1> (x)  g = Mul(f, f)  y = Cast <to = 7> (g)",
    ],
)
def test_int64_results_are_right_or_refused(body, tmp_path):
    model = parsed(f"(int64[3] x) => (int64[] y) {{ {body} }}")
    chip, random, outcomes = on_the_chip(model, tmp_path), np.random.default_rng(0), set()
    for x in [
        *(random.integers(-(1 << n), 1 << n, 3) for n in range(1, 21, 2)),
        [(1 << 31) - 9] * 3,
    ]:
        (expected,) = onnxruntime_outputs(model.SerializeToString(), {"x": np.int64(x)})
        outcomes.add(fits := np.abs(expected).max() < 1 << 31 and max(x) < 1 << 30)
        if fits:
            assert_close(chip(x), expected)
        else:
            with pytest.raises(InputError, match="32 bits"):
                chip(x)
    assert outcomes == {True, False}


@pytest.mark.parametrize("seed", range(4))
def test_float32_products_are_close_unless_the_user_chooses_speed(seed, tmp_path):
    random = np.random.default_rng(seed)
    rows, depth, columns = random.integers(1, 30, 3)
    x, weights = (
        (random.normal(0, 1, shape) * 10 ** random.uniform(-9, 9)).astype(np.float32)
        for shape in ((rows, depth), (depth, columns))
    )
    model, feeds = one_node("MatMul", [x, fixed(weights) if seed % 2 else weights], {})
    exact, scale = x.astype(np.float64) @ weights, np.abs(x) @ np.abs(weights)

    def error(**options):
        return np.max(np.abs(on_the_chip(model, tmp_path, **options)(feeds)["y"] - exact) / scale)

    assert error(precision="highest") < 5e-7
    assert error() < 5e-5 < error(precision="bf16") < 1e-2


@pytest.mark.parametrize("precision", ["high", "highest"])
@pytest.mark.parametrize("constant", [False, True])
def test_the_largest_float32_stays_finite_in_a_product(precision, constant, tmp_path):
    mask, ones = np.float32([[1, np.finfo(np.float32).min]]), np.eye(2, dtype=np.float32)
    model, feeds = one_node(
        "MatMul", [ones, fixed(mask.T)] if constant else [mask, fixed(ones)], {}
    )
    found = on_the_chip(model, tmp_path, precision=precision)(feeds)["y"]
    assert_close(found.reshape(mask.shape), mask, 1e-4)


def test_an_input_that_decides_a_shape_gets_a_program_for_each_value(tmp_path):
    text = "(float[6] x, int64[2] size) => (float[] y) { z = Reshape(x, size)  y = Softmax(z) }"
    model, x = on_the_chip(parsed(text), tmp_path), np.zeros(6)
    for size in ([2, 3], [3, 2], [2, 3]):
        assert_close(model(x=x, size=size), np.full(size, 1 / size[1], np.float32))
    with pytest.raises(InputError, match="the same throughout a stack"):
        model(x=[x, x], size=[[2, 3], [3, 2]])


CONTROL = {
    "if": """
        total = ReduceSum <keepdims = 0> (x)  positive = Greater(total, zero)
        y = If (positive) <then_branch = a () => (float[4, 3] p) { p = Exp(x) },
                           else_branch = b () => (float[4, 3] q) { q = Mul(x, total) }>
    """,
    "while": """
        y = Loop (most, yes, x) <
            body = a (int64 i, bool go, float[4, 3] v) => (bool more, float[4, 3] w) {
                w = Add(v, v)  size = ReduceL1 <keepdims = 0> (w)  more = Less(size, limit)
            }>
    """,
    "collect": """
        last, y = Loop (four, yes, zero) <
            body = a (int64 i, bool go, float v) => (bool more, float w, float[3] r) {
                more = Identity(go)  row = Gather(x, i)
                r = Add(row, v)  w = ReduceMax <keepdims = 0> (r)
            }>
    """,
    "scan": """
        last, y = Scan (zero, x) <num_scan_inputs = 1, scan_input_axes = [1],
                                  scan_input_directions = [1], scan_output_axes = [-1],
            body = a (float v, float[4] row) => (float w, float[4] r) {
                r = Add(row, v)  w = ReduceMax <keepdims = 0> (r)
            }>
    """,
}


@pytest.mark.parametrize("kind", CONTROL)
def test_branches_and_loops_on_the_rtl(kind, tmp_path):
    constants = "float zero = {0}, float limit = {500}, bool yes = {1}, int64 four = {4}"
    constants += ", int64 most = {9223372036854775807}"
    model = parsed(f"(float[4, 3] x) => (float[4, 3] y) <{constants}> {{ {CONTROL[kind]} }}")
    chip = on_the_chip(model, tmp_path, "rtl")
    for x in (X[0].T, -3 * X[0].T):
        assert_close(chip(x), onnxruntime_outputs(model.SerializeToString(), {"x": x})[0])


@pytest.mark.parametrize(("x", "largest"), [(X, 1), (X, 0), (WHOLE, 0)])
def test_top_k(x, largest, tmp_path):
    model, feeds = one_node("TopK", [x, fixed([2])], {"axis": 1, "largest": largest})
    model.graph.node[0].output.append("indices")
    model.graph.output.append(helper.make_empty_tensor_value_info("indices"))
    expected = onnxruntime_outputs(model.SerializeToString(), feeds)
    for ours, theirs in zip(on_the_chip(model, tmp_path)(feeds).values(), expected, strict=True):
        assert_close(ours, theirs)
