"""Powers and roots. A power whose true value is a float32 comes out exactly.

That takes a logarithm and an exponential of about 30 bits, so they work on pairs of floats: a
rounded value, and what its rounding lost.
"""

import math

import numpy as np

from tpukit.ir.check import broadcast_shape, require
from tpukit.ir.dtypes import FLOAT32, INT32

from .arithmetic import (
    Number,
    absolute,
    add,
    bitcast,
    cast,
    copysign,
    div,
    equal,
    floor,
    fma,
    is_finite,
    less,
    logical_and,
    logical_or,
    mul,
    neg,
    not_equal,
    pair,
    round_even,
    step,
    sub,
    where,
)
from .functions import exp, in_float32, log, polynomial, reciprocal, sqrt
from .integers import shift_left, shift_right_arithmetic
from .marks import whole
from .value import Value

_Pair = tuple[Value, Value]

_ROOT_HALF_BITS = int(np.float32(math.sqrt(0.5)).view(np.int32))
# Beyond this power of two, either way, a result is infinite or zero.
_WIDEST_EXPONENT = 200


def _times(x: _Pair, factor: Number, lost: float = 0.0) -> _Pair:
    product = mul(x[0], factor)
    rest = fma(x[1], factor, step("fms", FLOAT32, x[0], factor, product))
    return product, fma(x[0], lost, rest) if lost else rest


def _times_constant(x: _Pair, factor: float) -> _Pair:
    return _times(x, factor, factor - float(np.float32(factor)))


def _sum(larger: Value, smaller: Value) -> _Pair:
    total = add(larger, smaller)
    return total, add(sub(larger, total), smaller)


def _log2(x: Value) -> _Pair:
    """Of a positive, finite float, as its exponent plus ``2 * atanh((m - 1) / (m + 1))``."""
    bits = bitcast(x, INT32)
    exponent = shift_right_arithmetic(sub(bits, _ROOT_HALF_BITS), 23)
    mantissa = bitcast(sub(bits, shift_left(exponent, 23)), FLOAT32)
    above, (below, lost) = sub(mantissa, 1), _sum(x.builder.array(1.0), mantissa)
    ratio = div(above, below)
    rest = step("fnma", FLOAT32, ratio, lost, step("fnma", FLOAT32, ratio, below, above))
    square = mul(ratio, ratio)
    series = mul(mul(ratio, square), polynomial(square, [1 / n for n in range(3, 13, 2)]))
    high, low = _times_constant(_sum(ratio, add(div(rest, below), series)), 2 / math.log(2))
    total, lost = _sum(cast(exponent, FLOAT32), high)
    return total, add(lost, low)


def _exp2(x: _Pair) -> Value:
    whole_part = round_even(x[0])
    high, low = _times_constant((sub(x[0], whole_part), x[1]), math.log(2))
    high, low = _sum(high, low)
    series = polynomial(high, [1 / math.factorial(n) for n in range(2, 9)])
    total, lost = _sum(high.builder.array(1.0), high)
    result = add(total, fma(mul(high, high), series, fma(low, total, lost)))
    # The power of two is applied in halves, since as a whole it may not be a float.
    exponent = cast(whole_part, INT32)
    half = shift_right_arithmetic(exponent, 1)
    for part in (half, sub(exponent, half)):
        result = mul(result, bitcast(shift_left(add(part, 127), 23), FLOAT32))
    return result


@in_float32
def _float_power(x: Value, y: Value) -> Value:
    size = absolute(x)
    rough = mul(y, log(size))
    usual = less(absolute(rough), _WIDEST_EXPONENT * math.log(2))
    result = where(usual, _exp2(_times(_log2(size), y)), exp(rough))
    one = logical_or(equal(y, 0), logical_and(equal(size, 1), equal(absolute(y), np.inf)))
    if not (x.uniform or 0) > 0:
        # A negative base has a power only for a whole exponent, whose parity gives the sign.
        is_whole, half = equal(floor(y), y), mul(y, 0.5)
        odd = logical_and(is_whole, not_equal(floor(half), half))
        result = where(odd, copysign(result, x), result)
        negative = logical_and(less(x, 0), is_finite(x))
        result = where(is_whole, result, where(negative, np.nan, result))
    return where(logical_or(one, equal(x, 1)), 1, result)


def integer_power(x: Value, n: int) -> Value:
    if n < 0:
        return reciprocal(integer_power(x, -n))
    if n < 2:
        return x if n else x.builder.array(1, x.dtype).broadcast(x.shape)
    half = integer_power(mul(x, x), n // 2)
    return mul(half, x) if n % 2 else half


@whole
def power(base: Number, exponent: Number) -> Value:
    """With C's rules for zeros, infinities and negative bases."""
    x, y = pair(base, exponent)
    x, n = x.broadcast(broadcast_shape(x.shape, y.shape)), y.uniform
    if n is not None and abs(n) <= 64 and n == int(n):
        return integer_power(x, int(n))
    require(x.is_float, "a power of integers needs a constant exponent up to 64")
    if n in (0.5, -0.5):
        root = absolute(sqrt(where(equal(x, -np.inf), neg(x), x)))
        return root if n == 0.5 else reciprocal(root)
    return _float_power(x, y)


def exp2(x: Value) -> Value:
    return power(2, x)


@in_float32
def log2(x: Value) -> Value:
    """Exact at each power of two, so that its floor is the exponent."""
    natural = log(x)  # It already has the right value for zero, infinity and what is negative.
    return where(is_finite(natural), add(*_log2(x)), natural)


@in_float32
def cbrt(x: Value) -> Value:
    """An estimate by logarithms, and one step of Newton's method."""
    size = absolute(x)
    rough = exp(mul(log(size), 1 / 3))
    better = fma(sub(div(size, mul(rough, rough)), rough), 1 / 3, rough)
    return copysign(where(logical_and(less(0, size), is_finite(x)), better, size), x)
