"""The tensor layer's functions against float64, by relative error over their whole range."""

import math

import numpy as np
import pytest

from support.tensor_checks import computed
from tpukit import tensors as t

RANDOM = np.random.default_rng(0)
SPECIAL = np.float32([0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 2.5, -2.5, np.inf, -np.inf, np.nan])
TINY = np.finfo(np.float32).tiny


def any_floats(count):
    """Every exponent is as likely as any other."""
    x = RANDOM.integers(1 << 32, size=count, dtype=np.uint32).view(np.float32)
    return np.where(np.isfinite(x) & (np.abs(x) >= TINY), x, np.float32(1))


NEAR_ONE = 1 + np.geomspace(6e-8, 0.5, 500) * [[1], [-1]]
EVERYWHERE = np.concatenate(
    [
        SPECIAL,
        any_floats(20_000),
        np.linspace(-100, 100, 20_001),
        *NEAR_ONE,
        *-NEAR_ONE,
        np.arange(1, 5000) * np.pi / 2,
        [7.729179e28, 3.4e38, 89.3],  # The first is the float nearest to a multiple of pi / 2.
    ],
    dtype=np.float32,
)


def assert_close(function, reference, *arrays, rtol):
    with np.errstate(all="ignore"):
        expected = reference(*(x.astype(np.float64) for x in arrays)).astype(np.float32)
    np.testing.assert_allclose(computed(function, *arrays), expected, rtol, 3 * TINY)


erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)


def gelu(x):
    return np.where(x == -np.inf, 0, x * erfc(-x / math.sqrt(2)) / 2)


FUNCTIONS = {
    t.expm1: np.expm1,
    t.log1p: np.log1p,
    t.exp2: np.exp2,
    t.log2: np.log2,
    t.logistic: lambda x: 1 / (1 + np.exp(-x)),
    t.softplus: lambda x: np.logaddexp(x, 0),
    t.elu: lambda x: np.where(x < 0, np.expm1(x), x),
    t.erf: erf,
    t.cbrt: np.cbrt,
    t.sin: np.sin,
    t.cos: np.cos,
    t.tan: np.tan,
    t.asin: np.arcsin,
    t.acos: np.arccos,
    t.atan: np.arctan,
    t.sinh: np.sinh,
    t.cosh: np.cosh,
    t.asinh: np.arcsinh,
    t.acosh: np.arccosh,
    t.atanh: np.arctanh,
}


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_functions_of_one_float(function):
    assert_close(function, FUNCTIONS[function], EVERYWHERE, rtol=6e-7)


def test_the_tails_of_the_normal_distribution():
    assert_close(t.erfc, erfc, EVERYWHERE, rtol=6e-6)
    assert_close(t.gelu, gelu, EVERYWHERE, rtol=6e-6)


def test_the_inverse_error_function():
    x = EVERYWHERE[(np.abs(EVERYWHERE) < 1) & (np.abs(EVERYWHERE) > 2 * TINY)]
    y, size = computed(t.erf_inv, x).astype(np.float64), np.abs(x.astype(np.float64))
    miss = np.where(size < 0.5, erf(np.abs(y)) - size, erfc(np.abs(y)) - (1 - size))
    assert np.abs(miss * np.exp(y * y) * math.sqrt(math.pi) / 2 / y).max() < 6e-7
    assert (np.sign(y) == np.sign(x)).all()
    ends = computed(t.erf_inv, np.float32([1, -1, 2, 0]))
    np.testing.assert_array_equal(ends, [np.inf, -np.inf, np.nan, 0])


@pytest.mark.parametrize(
    ("function", "reference", "rtol"),
    [(t.atan2, np.arctan2, 6e-7), (t.power, np.power, 6e-7), (t.remainder, np.fmod, 0)],
)
def test_functions_of_two_floats(function, reference, rtol):
    assert_close(function, reference, SPECIAL[:, None], SPECIAL, rtol=rtol)
    x, y = any_floats(5000), any_floats(5000)
    assert_close(function, reference, x, np.where(abs(y) < 1e-30, x, y), rtol=rtol)
    x, y = np.float32(RANDOM.uniform([[0], [-90]], [[3], [90]], (2, 5000)))
    assert_close(function, reference, x, y, rtol=rtol)


def test_a_power_that_is_a_float_is_exact():
    cases = [(b, n, b**n) for b in range(-300, 4096) for n in range(25) if abs(b**n) < 1 << 24]
    cases += [(b * b, n / 2, b**n) for b, n, _ in cases if b > 0]
    cases += [(2, n, 2.0**n) for n in range(-126, 128)] + [(10, n, 10**n) for n in range(11)]
    base, exponent, expected = np.float32(cases).T
    np.testing.assert_array_equal(computed(t.power, base, exponent), expected)


def test_the_logarithm_of_a_power_of_two_is_exact():
    exponents = np.arange(-126, 128, dtype=np.float32)
    np.testing.assert_array_equal(computed(t.log2, np.exp2(exponents)), exponents)


@pytest.mark.parametrize("n", [0.5, -0.5, 3, -2, 1.7])
def test_constant_exponents(n):
    n = float(np.float32(n))
    assert_close(
        lambda x: t.power(x, n), lambda x: np.power(x, np.full_like(x, n)), SPECIAL, rtol=2e-7
    )


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.uint32])
def test_integer_division(dtype):
    limits = np.iinfo(dtype)
    x = RANDOM.integers(limits.min, limits.max, 300, dtype, endpoint=True)
    x = np.append(x >> RANDOM.integers(limits.bits, size=300), [limits.min, limits.max, 1, 2])
    a, b = x[:, None], x[x != 0]
    rest = np.fmod(a, b)
    for function, expected in ((t.quotient, (a - rest) // b), (t.remainder, rest)):
        got = computed(function, a.astype(dtype), b.astype(dtype))
        np.testing.assert_array_equal(got, expected.astype(dtype))


def test_rounding_to_float16():
    x = np.concatenate(
        [EVERYWHERE, np.float32(np.arange(5000) * 2.0**-26), np.float32([65519, 65520])]
    )
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(computed(t.round_to_float16, x), x.astype(np.float16))
