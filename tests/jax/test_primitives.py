"""Each family of primitives against JAX, on the golden backend."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import tpukit
from support.jax_checks import agree, floats, ints, with_gradient
from tpukit import tensors as t
from tpukit_hdl.config import PRESETS

X, Y = floats(3, 5), floats(3, 5, seed=1)
POSITIVE = np.abs(X) + 0.25
SPECIAL = np.float32([0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 3e9, -3e9, np.inf, -np.inf, np.nan])
EXTREME = np.int32([0, 1, -1, 7, -7, 12345678, 2**31 - 1, -(2**31)])


def cases(**named):
    return pytest.mark.parametrize("case", named.values(), ids=named)


def signoff(*values):
    return [pytest.param(value, marks=pytest.mark.signoff) for value in values]


def test_arithmetic():
    def f(x, y):
        return x + y, x - 2 * y, -x * y, x / (y + 9), abs(x), x**2, x**3, (y + 9) ** -2, x**0

    agree(f, X, Y)


def test_functions_of_one_float():
    anywhere = [jnp.exp, jnp.exp2, jnp.expm1, jnp.tanh, jax.nn.sigmoid, lax.erf, lax.erfc]
    positive = [jnp.log, jnp.log2, jnp.log1p, jnp.sqrt, lax.rsqrt, lambda x: x**1.7]
    agree(lambda x, p: ([f(x) for f in anywhere], [f(p) for f in positive]), X, POSITIVE)


@pytest.mark.skipif(not hasattr(lax, "fma"), reason="this JAX has no fma")
def test_a_fused_multiply_add_is_rounded_once():
    agree(lax.fma, X, Y, -X * Y + np.float32(1e-7), rtol=0, atol=0)


def test_small_arguments_keep_their_precision():
    x = np.float32([1e-10, -1e-6, 1e-3, -0.02, 0.3, 0])
    agree(lambda x: (jnp.expm1(x), jnp.log1p(x)), x, atol=0)


def test_sine_and_cosine():
    angles = np.float32([*np.linspace(-300, 300, 101), 1e6, 1.7e9, -3e38])
    agree(lambda x: (jnp.sin(x), jnp.cos(x)), angles, atol=0)


@pytest.mark.signoff
def test_each_other_function_has_the_right_row():
    names = "tan asin acos atan sinh cosh asinh atanh cbrt erf_inv lgamma bessel_i1e"

    def f(x, y):
        others = lax.acosh(1 + abs(x)), lax.atan2(x, y), x % (y + 9), jnp.nextafter(x, y)
        return [getattr(lax, name)(x / 3 + 0.01) for name in names.split()], others

    agree(f, X, Y)


def test_exact_results_are_exact():
    def f(a, b):
        return a * b / b, jnp.sqrt(a * a), (a % 9) ** (b % 7), a // b, 1e38 / (a * 1e36)

    a, b = np.float32(ints(99, 2, 40) + 1)
    agree(f, a, b, rtol=0, atol=0)


def test_powers_of_zero_and_of_negative_numbers():
    agree(jnp.power, np.float32([0, 0.5, 1, -2, 3])[:, None], np.float32([0, 1, 2, 3, -1, 0.5]))


def test_rounding_and_special_values():
    exact = [jnp.floor, jnp.ceil, jnp.round, lax.round, jnp.sign, jnp.isfinite, jnp.isnan, abs]
    agree(lambda x: [f(x) for f in exact], SPECIAL, rtol=0, atol=0)


@pytest.mark.parametrize("x", [SPECIAL, EXTREME, np.array([True, False])], ids=["f", "i", "b"])
def test_comparisons(x):
    def f(a, b):
        return a < b, a <= b, a > b, a >= b, a == b, a != b, jnp.maximum(a, b), jnp.minimum(a, b)

    agree(f, x[:, None], x)


def test_logic_and_selection():
    def f(x, y, k):
        a, b = x > 0, y > 0
        return a & b, a | b, a ^ b, ~a, jnp.where(a, x, y), lax.select_n(k, x, y, -x), ~k

    agree(f, X, Y, ints(3, 3, 5))
    agree(lambda x, y: lax.clamp(-0.5, x, abs(y)), X, Y)


def test_integer_arithmetic():
    agree(lambda a, b: (a + b, a - b, -a, abs(a), jnp.sign(a)), EXTREME[:, None], EXTREME)
    agree(lambda a, b: (a // b, a % b), EXTREME[:, None], EXTREME[1:])
    agree(lambda a, b: (a * b, a**2, a @ b.T), ints(99, 3, 4) - 50, ints(99, 3, 4, seed=1))


@pytest.mark.parametrize("dtype", ["int8", "uint32", *signoff("uint8", "uint16", "int32")])
def test_integers_of_each_width_wrap(dtype):
    def f(a, b):
        shifts = [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
        return jnp.stack(
            [
                *(a + b, a - b, a * b, lax.div(a, b), lax.rem(a, b), a & b, a | ~b, a ^ b),
                *(shift(a, b) for shift in shifts),
                *(
                    jnp.maximum(a, b),
                    lax.population_count(a),
                    lax.clz(a),
                    jnp.cumsum(a, dtype=dtype),
                ),
                (a.astype(float) * 1.5).astype(dtype),
            ]
        )

    agree(f, *(x.ravel().astype(dtype) for x in np.meshgrid(EXTREME, EXTREME)))


def test_float16_and_bit_casts():
    def f(x):
        words, half = x.view(jnp.uint32), x.astype(jnp.float16)
        narrow = words.view(jnp.uint8), words.view(jnp.int16), words.view(jnp.bfloat16)
        return half * 3, lax.reduce_precision(x, 4, 3), narrow, narrow[0].view(jnp.float32)

    agree(f, np.float32([1e-6, 1.1, -255.7, 3e4, 1e9, 0]), rtol=0, atol=0)


def test_random_bits_are_those_of_jax():
    def f(a, b):
        bits = jax.random.bits(a, (3, 11)), jax.random.bits(a, (3, 11), jnp.uint8)
        return bits, jax.random.uniform(b, (33,)), jax.random.bernoulli(b, 0.3, (33,))

    agree(f, jax.random.key(7), jax.random.PRNGKey(2**31 - 1), rtol=0, atol=0)


def test_random_keys_come_back_and_distributions_agree():
    def draw(key):
        return jax.random.normal(key, (200,)), jax.random.split(key)[0]

    with tpukit.Device("train8", "golden") as tpu:
        (ours, our_key), (theirs, key) = (f(jax.random.key(1)) for f in (tpu.jit(draw), draw))
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)
    assert our_key == key


def test_sorting():
    def f(x, k):
        ranked = (
            jnp.sort(x),
            jnp.argsort(x, descending=True),
            lax.sort((k, -k[::-1]), 0, num_keys=2),
        )
        return (
            ranked,
            lax.top_k(x, 3),
            lax.top_k(k.T, 5),
            lax.approx_min_k(jnp.nan_to_num(x)[2:], 2),
        )

    agree(f, SPECIAL, ints(3, 5, 2))
    agree(lambda x: lax.top_k(x, 30), np.float32(ints(20, 31)))


def test_conversions():
    def f(x, k, small):
        return x.astype(int), x.astype(bool), k.astype(float), k.astype(bool), small / 255

    agree(f, SPECIAL, EXTREME, np.uint8([0, 7, 255]))


def test_bfloat16_values_are_rounded():
    def f(x):
        half = x.astype(jnp.bfloat16)
        return half, half.astype(jnp.float32), half * half, lax.reduce_precision(x, 8, 7)

    ties = np.float32([1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, np.pi, -1e-20])
    agree(f, np.concatenate([ties, SPECIAL]), rtol=0, atol=0)
    agree(lambda a: a @ a.T, X.astype(jnp.bfloat16), rtol=0, atol=0)


def test_reductions():
    def f(x, k):
        some = x > 1
        return (
            [g(x, axis) for g in (jnp.sum, jnp.max, jnp.min) for axis in (None, 1, (0, 2))],
            [g(k, 1) for g in (jnp.sum, jnp.max, jnp.min, jnp.argmax, jnp.argmin)],
            (some.any(0), some.all(2), some.sum(), x.argmax(2), x.argmin(), x.prod(1)),
            (x.cumsum(2), lax.cummax(x, 1, reverse=True), k.cumsum(0), jnp.cumprod(x, 1)),
        )

    agree(f, floats(2, 3, 5), ints(3, 4, 6))


def test_argmax_takes_the_first_nan():
    agree(lambda x: (x.argmax(1), x.argmin(1)), np.float32([[1, np.nan, 5, np.nan], [2, 2, 1, 1]]))


def test_reductions_with_any_function():
    def f(x, k):
        product = lax.reduce(x, 1.0, lambda a, b: a * b * 1.0001 / 1.0001, (0, 1))
        spread = lax.reduce_window(x, 0.0, lax.add, (2, 2), (1, 2), "VALID", (2, 1), (1, 2))
        return product, spread, lax.cumlogsumexp(x, 1), lax.reduce(k, 5, lax.bitwise_xor, (1,))

    agree(f, POSITIVE, ints(99, 3, 5))


def test_movement():
    def f(x):
        return (
            (x.T.reshape(4, 6), x[None, :, 1].squeeze(0), jnp.broadcast_to(x[:, :1], (2, 2, 5, 4))),
            (x[::-1, 1:, ::3], jnp.concatenate([x, x[:, :0], -x[:, :1]], 1), jnp.split(x, [1], 2)),
            (lax.pad(x, x[0, 0, 0], [(1, 0, 0), (-1, 2, 1), (0, -2, 2)]), jnp.stack([x, -x], 1)),
            (jnp.tile(x, (2, 1, 2)), jnp.roll(x, 1, 2), jnp.tril(x), x + jnp.arange(4)),
            (jnp.unstack(x, axis=1), lax.reshape(x, (24,), (2, 0, 1)), x[:, :0].sum(1)),
        )

    agree(f, floats(2, 3, 4))


@cases(
    matrices=("ij,jk->ik", (5, 11), (11, 9)),
    transposed=("ji,kj->ik", (11, 5), (9, 11)),
    vectors=("i,i->", (7,), (7,)),
    outer=("i,j->ij", (3,), (4,)),
    batched=("bqhd,bkhd->bhqk", (2, 3, 2, 4), (2, 5, 2, 4)),
    two_depths=("ijk,kjl->il", (2, 3, 4), (4, 3, 5)),
)
def test_products(case):
    formula, left, right = case
    f = with_gradient(lambda a, b: jnp.einsum(formula, a, b))
    agree(f, floats(*left), floats(*right, seed=1))


def test_a_higher_precision_takes_more_passes():
    a, b = np.random.default_rng(0).normal(size=(2, 6, 6)).astype("f4")
    agree(lambda a, b: jnp.dot(a, b, precision="highest"), a, b, atol=2e-6)
    agree(lambda a, b: jnp.dot(a, b, precision="high"), a, b, atol=2e-4)


NHWC = ("NHWC", "HWIO", "NHWC")


@cases(
    same=((2, 5, 4, 3), (3, 3, 3, 2), (1, 1), "SAME", None, None, NHWC),
    strided=((2, 2, 7, 6), (3, 2, 3, 2), (2, 3), "VALID"),
    dilated=((1, 2, 9), (3, 2, 3), (1,), [(2, -1)], None, (2,)),
    transposed=((1, 3, 3, 2), (2, 3, 2, 2), (1, 1), [(1, 1), (2, 0)], (2, 2), None, NHWC),
    grouped=((2, 4, 4, 4), (2, 2, 2, 6), (1, 1), "SAME", None, None, NHWC, 2),
    depthwise=((2, 4, 4, 3), (3, 3, 1, 3), (2, 2), "SAME", None, None, NHWC, 3),
    volume=((1, 2, 3, 3, 3), (2, 2, 2, 2, 2), (1, 1, 1), "VALID"),
)
def test_convolutions(case):
    image, kernel, *options = case
    f = with_gradient(lambda x, w: lax.conv_general_dilated(x, w, *options))
    agree(f, floats(*image), floats(*kernel, seed=1))


@cases(
    tiled=((1, 2, 2, 1), (1, 2, 2, 1), "VALID"),
    overlapping=((1, 3, 3, 1), (1, 2, 1, 1), "SAME"),
    sparse=((1, 2, 1, 1), (1, 3, 2, 1), "VALID"),
)
def test_pooling(case):
    def f(x):
        kinds = [(0.0, lax.add), (-jnp.inf, lax.max), (jnp.inf, lax.min)]
        return jnp.stack([lax.reduce_window(x, *kind, *case) for kind in kinds])

    # Few values, so that windows hold ties.
    agree(with_gradient(f), np.float32(ints(4, 2, 5, 6, 2) - 2))


def test_the_tangent_of_pooling():
    def pool(x):
        return lax.reduce_window(x, -jnp.inf, lax.max, (2, 2), (1, 2), "SAME")

    agree(lambda x, y: jax.jvp(pool, (x,), (y,)), X, Y)


@pytest.mark.parametrize("mode", [None, "clip", "fill"])
def test_indices_outside_the_table(mode):
    rows = np.int32([[0, 4, 4], [-1, 5, -9], [2, 2**31 - 1, 1]])
    agree(with_gradient(lambda t, k: t.at[k].get(mode=mode)), floats(5, 3), rows)
    agree(lambda t, k: t.at[k].add(k[..., None] % 5, mode=mode), floats(5, 3), rows)
    agree(with_gradient(lambda t, k: jnp.take_along_axis(t, k, 1, mode=mode)), X, rows)


@cases(
    columns=lambda x, k: x[:, k],
    pairs=lambda x, k: x[k, :, k[::-1]],
    part=lambda x, k: x[k, 1:3],
    constant=lambda x, k: x[np.array([2, 0])],
    window=lambda x, k: lax.dynamic_slice(x, (k[0], 1, k[1] + 9), (2, 2, 3)),
    windows=lambda x, k: jax.vmap(lambda y, n: lax.dynamic_slice(y, (n, n), (2, 3)))(x, k),
    update=lambda x, k: lax.dynamic_update_slice(x, -x[:1, :2, :3], (k[0], 1, k[1] + 9)),
    assign=lambda x, k: x.at[k[:2], 1].set(x[0, :2], unique_indices=True),
    subtract=lambda x, k: x.at[k].subtract(2 * x),
    largest=lambda x, k: jax.ops.segment_max(x, k, 3)[::2],
    narrow=lambda x, k: x[k.astype(jnp.int16), k.astype(jnp.uint8)],
    labels=lambda x, k: jnp.take_along_axis(x[:, 0], k[:, None] + 3, 1, fill_value=0),
    segments=lambda x, k: jax.ops.segment_sum(x, k, 2),
)
def test_indexing(case):
    agree(with_gradient(case), floats(3, 4, 5), np.int32([2, 0, 2]))


def test_indexing_of_integers():
    agree(lambda k: (k[k], jnp.bincount(k, length=4), jnp.take(k, k + 3)), ints(5, 6))


def test_layers_and_their_gradients():
    def f(x):
        layers = [jax.nn.relu, jax.nn.gelu, jax.nn.silu, jax.nn.softplus, jax.nn.elu]
        layers += [jax.nn.softmax, jax.nn.log_softmax, jax.checkpoint(jax.nn.standardize)]
        return sum(layer(x) for layer in layers)

    agree(with_gradient(f), X, atol=5e-5)


def test_an_adam_update():
    def f(p, m, v, g, count):
        m, v, count = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g, count + 1
        return p - 0.01 * m / (1 - 0.9**count) / (jnp.sqrt(v / (1 - 0.99**count)) + 1e-8), count

    agree(f, X, Y, POSITIVE, X - Y, np.int32(2))


def test_a_custom_gradient_is_followed():
    clipped = jax.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -0.5, 0.5),))
    agree(lambda x: (clipped(x), jax.grad(lambda x: jnp.sum(clipped(x) ** 2))(x)), X)


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_and_its_gradient(reverse):
    def f(w, xs):
        def cell(state, x):
            return jnp.tanh(state * w + x), state.sum()

        last, sums = lax.scan(cell, jnp.zeros(5), xs, reverse=reverse)
        return jnp.concatenate([last, sums])

    agree(with_gradient(f), floats(5), X)


@cases(
    counted=lambda x: lax.fori_loop(1, 4, lambda k, s: s + k * x[k - 1], x[0]),
    nested=lambda x: lax.scan(
        lambda s, r: (lax.fori_loop(0, 2, lambda _, t: t * r, s), s), x[0], x
    ),
    swapped=lambda x: lax.fori_loop(0, 3, lambda _, s: (s[1], s[0], 2.0), (x, -x, 1.0)),
    mapped=lambda x: lax.map(lambda row: (row.max(), 1), x),
    never=lambda x: lax.scan(lambda s, row: (s + row, s), x[0], x[:0])[0],
    until=lambda x: lax.while_loop(lambda s: abs(s).sum() < 99, lambda s: s * 2, x),
    bounded=lambda x: lax.fori_loop(0, x.argmax(), lambda k, s: s + k, x[0]),
    each=lambda x: jax.vmap(lambda r: lax.while_loop(lambda s: s < 5, lambda s: s + 1, r[0]))(x),
    branch=lambda x: lax.cond(x.sum() > 0, jnp.exp, jnp.negative, x),
    switch=lambda x: lax.switch(x[0].argmax(), [jnp.exp, jnp.negative, abs], x),
)
def test_control_flow(case):
    agree(case, X)


def test_only_the_chosen_branch_runs_and_an_endless_loop_is_refused(monkeypatch):
    def f(x):
        return lax.cond(x > 0, lambda: lax.while_loop(lambda s: s > 0, abs, x), lambda: -x)

    monkeypatch.setattr(t.while_loop, "__defaults__", (20,))
    with tpukit.Device("train8", "golden") as tpu:
        assert tpu.jit(f)(-2.0) == 2
        with pytest.raises(tpukit.InputError, match="had not ended after 20 turns"):
            tpu.jit(f)(2.0)


def test_long_sums_keep_their_accuracy():
    agree(jnp.mean, np.full((128, 512), 0.1, np.float32), rtol=1e-5, atol=0)


def test_constants_fold_as_in_jax():
    def f(x):
        steps = jnp.linspace(0, 49, 50).astype(jnp.int32)
        halves = jnp.asarray(floats(200), jnp.bfloat16), jnp.array([np.inf, 0.3], jnp.bfloat16)
        return x + steps[7], x + jnp.array([257.0, 1001.0]) @ jnp.eye(2), halves, X > 0

    agree(f, 0.0, rtol=0, atol=0)


UNUSUAL = [{"side": 12}, {"side": 16, "bus_bits": 32}, {"side": 5, "vector_lanes": 1}, {"cores": 2}]


@pytest.mark.parametrize("seed", [0, *signoff(1, 2, 3)])
def test_random_shapes_on_unusual_configs(seed):
    rows, columns, channels, stride = np.random.default_rng(seed).integers(
        [3, 3, 1, 1], [9, 9, 14, 3]
    )

    def f(x, w, k):
        y = lax.conv_general_dilated(x, w, (stride, 1), "SAME", dimension_numbers=NHWC)
        y = lax.reduce_window(y, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "SAME")
        return jnp.pad(y[0, k], 1, constant_values=(4, 5)) + k.sum() * 1000003 % 97

    x, w = floats(1, rows, columns, channels, seed=seed), floats(3, 2, channels, 3)
    config = replace(PRESETS["train8"], **UNUSUAL[seed])
    with jax.default_matmul_precision("high"):
        agree(with_gradient(f), x, w, ints(2, 3), config=config)
