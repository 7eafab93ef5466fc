"""Rules for the operations that work on each element alone."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tpukit import tensors as t
from tpukit.ir.check import require
from tpukit.ir.dtypes import BFLOAT16, BOOL, FLOAT32, INT32, UINT32, held_as
from tpukit.tensors import Value

from .node import RULES, Node, rule

ELEMENTWISE: dict[str, Callable[..., Value]] = {
    "abs": t.absolute,
    "acos": t.acos,
    "acosh": t.acosh,
    "add": lambda a, b: t.maximum(a, b) if a.dtype == BOOL else t.add(a, b),
    "and": partial(t.bitwise, "and"),
    "asin": t.asin,
    "asinh": t.asinh,
    "atan": t.atan,
    "atan2": t.atan2,
    "atanh": t.atanh,
    "cbrt": t.cbrt,
    "ceil": t.ceil,
    "clamp": lambda low, x, high: t.clip(x, low, high),
    "cosh": t.cosh,
    "cosine": t.cos,
    "divide": lambda a, b: t.div(a, b) if a.is_float else t.quotient(a, b),
    "erf": t.erf,
    "erf_inv": t.erf_inv,
    "erfc": t.erfc,
    "exp2": t.exp2,
    "exponential": t.exp,
    "exponential_minus_one": t.expm1,
    "floor": t.floor,
    "fma": t.fma,
    "is_finite": t.is_finite,
    "log": t.log,
    "log2": t.log2,
    "log_plus_one": t.log1p,
    "logistic": t.logistic,
    "maximum": t.maximum,
    "minimum": t.minimum,
    "multiply": t.mul,
    "negate": t.neg,
    "not": t.invert,
    "or": partial(t.bitwise, "or"),
    "popcnt": t.count_ones,
    "power": t.power,
    "remainder": t.remainder,
    "round_nearest_afz": t.round_away,
    "round_nearest_even": t.round_even,
    "rsqrt": t.rsqrt,
    "select": t.where,
    "shift_left": t.shift_left,
    "shift_right_logical": t.shift_right_logical,
    "sign": t.sign,
    "sine": t.sin,
    "sinh": t.sinh,
    "sqrt": t.sqrt,
    "square": lambda x: t.mul(x, x),
    "subtract": t.sub,
    "tan": t.tan,
    "tanh": t.tanh,
    "xor": partial(t.bitwise, "xor"),
}
_COMPARISONS = {
    "EQ": t.equal,
    "NE": t.not_equal,
    "LT": t.less,
    "LE": t.less_equal,
    "GT": t.greater,
    "GE": t.greater_equal,
}

RULES.update(
    dict.fromkeys(ELEMENTWISE, lambda node, *operands: ELEMENTWISE[node.operation.name](*operands))
)


@rule("compare")
def _compare(node: Node, a: Value, b: Value) -> Value:
    if node.get("compare_type") == "TOTALORDER":
        a, b = t.rank_key(a), t.rank_key(b)
    return _COMPARISONS[node["comparison_direction"]](a, b)


@rule("convert")
def _convert(node: Node, x: Value) -> Value:
    if x.is_float and node.dtype in (np.uint8, np.uint16):
        x = t.clip(t.cast(x, FLOAT32), 0, np.iinfo(node.dtype).max)
    return t.cast(x, held_as(node.dtype))


@rule("shift_right_arithmetic")
def _shift_right_arithmetic(node: Node, x: Value, distance: Value) -> Value:
    if node.dtype in (np.uint8, np.uint16):  # Their top bit counts as a sign here.
        x = t.cast(x, np.dtype(f"i{node.dtype.itemsize}"))
    return t.shift_right_arithmetic(x, distance)


@rule("count_leading_zeros")
def _leading_zeros(node: Node, x: Value) -> Value:
    return t.sub(8 * node.dtype.itemsize, t.step("bit_length", INT32, t.unsigned_bits(x)))


@rule("reduce_precision")
def _reduce_precision(node: Node, x: Value) -> Value:
    return t.reduce_precision(x, node["exponent_bits"], node["mantissa_bits"])


@rule("bitcast_convert")
def _bitcast(node: Node, x: Value) -> Value:
    """Between types of two sizes, the narrower has a last axis of parts, the lowest first."""
    old, new = node.operand_dtype, node.dtype
    require(np.float16 not in (old, new) and old.itemsize < 8, f"it can't take {old} to {new}")
    if old.itemsize == new.itemsize == 4:
        return t.bitcast(x, new)
    if old == BFLOAT16:
        bits = t.step("shift_right", UINT32, x, 16)
    else:
        bits = t.bitcast(x, UINT32) if x.is_float else t.unsigned_bits(x)
    small, large = sorted((8 * old.itemsize, 8 * new.itemsize))
    places = node.builder.array(np.arange(0, large, small), UINT32)
    if new.itemsize < old.itemsize:
        bits = t.shift_right_logical(bits.unsqueeze(-1), places)
    elif new.itemsize > old.itemsize:
        bits = t.reduce(t.shift_left(bits, places), "or", -1)
    if new == BFLOAT16:
        return t.step("shift_left", BFLOAT16, bits, 16)
    return t.bitcast(bits, new) if new.itemsize == 4 else bits
