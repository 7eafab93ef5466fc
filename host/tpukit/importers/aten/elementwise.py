"""Rules for the operators that work on each element alone."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from tpukit import tensors as t
from tpukit.ir.dtypes import BOOL, FLOAT32, INT32, DType, held_as, is_float
from tpukit.tensors import Value

from .node import RULES, Node, dtype_of, rule

_SAME_NAMES = """
    acos acosh asin asinh atan atan2 atanh cos cosh erf erfc exp exp2 expm1 fma log log1p log2
    maximum minimum mul neg reciprocal rsqrt sign sin sinh sqrt tan tanh
"""


def _remainder(a: Value, b: Value) -> Value:
    """With the sign of the divisor, as in Python."""
    rest = t.remainder(a, b)
    opposed = t.logical_and(rest, t.logical_xor(t.less(rest, 0), t.less(b, 0)))
    return t.where(opposed, t.add(rest, b), rest)


def _of_floats(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: function(x) if x.is_float else x


# Their operands first take the result's type.
ELEMENTWISE: dict[str, Callable[..., Value]] = {
    **{name: getattr(t, name) for name in _SAME_NAMES.split()},
    **{f"bitwise_{name}": partial(t.bitwise, name) for name in ("and", "or", "xor")},
    **{name: _of_floats(getattr(t, name)) for name in ("ceil", "floor", "trunc")},
    "abs": t.absolute,
    "bitwise_not": t.invert,
    "erfinv": t.erf_inv,
    "fmod": t.remainder,
    "log10": lambda x: t.div(t.log(x), math.log(10)),
    "logical_and": t.logical_and,
    "logical_not": t.logical_not,
    "logical_or": t.logical_or,
    "logical_xor": t.logical_xor,
    "pow": t.power,
    "relu": lambda x: t.maximum(x, 0),
    "remainder": _remainder,
    "round": _of_floats(t.round_even),
    "sigmoid": t.logistic,
}
_COMPARISONS = {
    "eq": t.equal,
    "ne": t.not_equal,
    "lt": t.less,
    "le": t.less_equal,
    "gt": t.greater,
    "ge": t.greater_equal,
}


def _operands(node: Node, *operands: Any, dtype: DType | None = None) -> list[Value]:
    """As in PyTorch, 16-bit floats are computed in float32, and rounded at the operator's end."""
    dtype = dtype or node.dtype
    return [node.value(x, FLOAT32 if is_float(dtype) else dtype) for x in operands]


def _apply(function: Callable[..., Value], node: Node, *operands: Any) -> Value:
    return function(*_operands(node, *operands))


def _compare(function: Callable[..., Value], node: Node, a: Any, b: Any) -> Value:
    pairs = zip(node.traced.args, (a, b), strict=True)
    common = torch.result_type(*(n.meta["val"] if isinstance(x, Value) else x for n, x in pairs))
    dtype = dtype_of(torch.empty((), dtype=common, device="meta"))
    # A number is rounded to a tensor's float type, but is not wrapped to fit its integer type.
    dtype = dtype if is_float(dtype) else INT32
    return function(node.value(a, dtype), node.value(b, dtype))


RULES.update({name: partial(_apply, function) for name, function in ELEMENTWISE.items()})
RULES.update({name: partial(_compare, function) for name, function in _COMPARISONS.items()})


@rule("add", "sub")
def _add(node: Node, a: Any, b: Any, alpha: Any = 1) -> Value:
    a, b, alpha = _operands(node, a, b, alpha)
    if node.dtype == BOOL:
        return t.logical_or(a, b)
    adds = node.traced.target.overloadpacket.__name__ == "add"
    return (t.add if adds else t.sub)(a, t.mul(b, alpha))


@rule("div")
def _divide(node: Node, a: Any, b: Any, rounding_mode: str | None = None) -> Value:
    a, b = _operands(node, a, b)
    if not rounding_mode:
        return t.div(a, b)
    # Taking off the remainder first keeps a quotient just under a whole number from reaching it.
    exact = t.sub(a, _remainder(a, b)) if rounding_mode == "floor" else a
    if a.is_float:
        return (t.round_even if rounding_mode == "floor" else t.trunc)(t.div(exact, b))
    node.refuse_if(t.equal(b, 0), "an integer is divided by zero")
    return t.quotient(exact, b)


@rule("clamp")
def _clamp(node: Node, x: Value, min: Any = None, max: Any = None) -> Value:
    low, high = (None if end is None else _operands(node, end)[0] for end in (min, max))
    return t.clip(_operands(node, x)[0], low, high)


@rule("where")
def _where(node: Node, condition: Value, a: Any, b: Any) -> Value:
    return t.where(condition, node.value(a), node.value(b))


@rule("gelu")
def _gelu(node: Node, x: Value, approximate: str = "none") -> Value:
    return t.gelu(x, approximate=approximate == "tanh")


@rule("_assert_async")
def _assert(node: Node, holds: Value, message: str = "an assertion fails") -> None:
    node.refuse_if(t.logical_not(holds), message)


@rule("isnan")
def _is_nan(node: Node, x: Value) -> Value:
    return t.not_equal(x, x)


@rule("isinf")
def _is_infinite(node: Node, x: Value) -> Value:
    return t.equal(t.absolute(t.cast(x, FLOAT32)), np.inf)


@rule("_to_copy", "convert_element_type")
def _convert(node: Node, x: Value, *_: Any, **__: Any) -> Value:
    if x.is_float and node.dtype == np.int64:
        too_large = t.greater_equal(t.absolute(x), 2.0**31)
        node.refuse_if(too_large, "a 64-bit integer does not fit in the chip's 32 bits")
    # A float16 is held as a float32, so only its rounding tells the two apart.
    return t.narrowed(t.cast(x, held_as(node.dtype)), node.dtype)
