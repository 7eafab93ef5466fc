"""Arithmetic on quantised tensors that broadcast together."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tpukit import tensors as t
from tpukit.ir.check import require
from tpukit.ir.dtypes import INT8, INT32
from tpukit.ir.graph import Quantisation
from tpukit.ir.program import Writer, inputs
from tpukit.tensors import Requant, Value

from .gemmlowp import bit_length, reciprocal
from .levels import (
    INT32_MAX,
    INT32_MIN,
    Target,
    centred,
    minus,
    multiplier,
    plus,
    rescale,
    scale,
    tabulated,
    zero,
)

# The fractional bits with which the references add int8, add int16, and square a difference.
_ADD_SHIFT, _WIDE_ADD_SHIFT, _SQUARE_SHIFT = 20, 15, 7
_AFFINE_SHIFT = 12


def _wide(factor: Any, shift: Any, twice: bool = False) -> Requant:
    return Requant(factor, shift, twice=twice, low=INT32_MIN, high=INT32_MAX, dtype=INT32)


def requantise(target: Target, x: Value, by: Quantisation) -> Value:
    def convert(x: Value) -> Value:
        return t.requantise(x, target.requant(scale(x), -zero(x)))

    x = x.quantised_as(by)
    if x.dtype != INT8 and (scale(x), zero(x)) == (target.scale, target.zero):
        return target.limited(x)
    return tabulated(convert, x)


def affine(target: Target, x: Value) -> Value:
    """``x * gain + offset``, summed with a few bits below the target's step."""
    fine = 2.0**_AFFINE_SHIFT / target.scale
    offset = np.rint(target.offset * fine)
    require((np.abs(offset) < 2**30).all(), "its offset is far beyond its output's range")
    product = t.requantise(centred(x), _wide(*multiplier(target.gain * scale(x) * fine)))
    total = t.clip(product, -(1 << 30), 1 << 30)
    return t.requantise(total, target.scaled(1, _AFFINE_SHIFT, offset.astype(np.int32)))


def _shifted(x: Value, bits: int) -> Value:
    return t.step("shift_left", INT32, x, bits) if x.dtype == INT8 else rescale(x, 1 << bits)


def _combined(function: str, bits: int, twice: bool, a: Value, b: Value) -> Value:
    """The sum or difference, in steps of twice the larger scale, with ``bits`` fractional bits.

    For the operand with that scale, the reference's rescale is an exact shift. Its zero point rides
    on the other's offset, so that the whole takes two vector commands.
    """
    last = scale(b) >= scale(a)
    first, coarse = (a, b) if last else (b, a)
    factor, shift = multiplier(scale(first) / (2 * scale(coarse)))
    riding = (zero(coarse) << bits - 1) * (1 if function == "int_sub" else -1)
    fine = plus(_shifted(first, bits), -zero(first) << bits)
    terms = rescale(fine, factor, shift, twice=twice, offset=riding), _shifted(coarse, bits - 1)
    return t.step(function, INT32, *(terms if last else terms[::-1]))


def add(function: str, target: Target, a: Value, b: Value) -> Value:
    def compute(a: Value, b: Value) -> Value:
        if scale(a) == scale(b) == target.scale:
            zeros = zero(a) + (zero(b) if function == "int_add" else -zero(b))
            total = t.step(function, INT32, a, b)
            return t.requantise(total, replace(target.scaled(), offset=target.zero - zeros))
        bits = _ADD_SHIFT if a.dtype == b.dtype == INT8 else _WIDE_ADD_SHIFT
        bits -= bits == _WIDE_ADD_SHIFT and any((zero(a), zero(b)))
        total = _combined(function, bits, target.tflite, a, b)
        return t.requantise(total, target.requant(2 * max(scale(a), scale(b)) / 2**bits))

    return tabulated(compute, *t.pair(a, b))


def squared_difference(target: Target, a: Value, b: Value) -> Value:
    def compute(a: Value, b: Value) -> Value:
        difference = _combined("int_sub", _SQUARE_SHIFT, target.tflite, a, b)
        step = 2 * max(scale(a), scale(b)) / 2**_SQUARE_SHIFT
        return t.requantise(rescale(difference, difference), target.requant(step * step))

    if a.dtype == b.dtype == INT8:
        return tabulated(compute, a, b)
    # With 16 bits there is no room for a fraction.
    step = 2 * max(scale(a), scale(b))
    halves = (t.requantise(centred(x), _wide(*multiplier(scale(x) / step), True)) for x in (a, b))
    difference = minus(*halves)
    return t.requantise(rescale(difference, difference), target.requant(step * step))


def mul(target: Target, a: Value, b: Value) -> Value:
    def compute(a: Value, b: Value) -> Value:
        # In one program, a constant factor stays in bytes, which are quicker to read than int32s.
        writer = Writer()
        factors = (
            writer.step("int_add", word, -zero(x)) if zero(x) else word
            for word, x in zip(inputs(2), (a, b), strict=True)
        )
        result = writer.step("rescale", *factors, 0, 0, INT32_MIN, INT32_MAX)
        product = a.builder.map(writer.finish(2, [result]), INT32, a, b)
        return t.requantise(product, target.requant(scale(a) * scale(b)))

    return tabulated(compute, *t.pair(a, b))


def div(target: Target, a: Value, b: Value) -> Value:
    """A product with the reciprocal, as TFLite forms it. A quotient by zero saturates."""

    def size(b: Value) -> Value:
        return t.maximum(t.maximum(centred(b), minus(zero(b), b)), 1)

    def sign(b: Value) -> Value:
        return rescale(rescale(centred(b), 1, low=-1, high=0), 2, offset=1)

    def fewer_bits(b: Value) -> Value:
        nonzero = rescale(centred(b), centred(b), high=1)
        return plus(bit_length(size(b)), rescale(nonzero, 64, offset=-64))

    def compute(a: Value, b: Value) -> Value:
        factor, shift = multiplier(scale(a) / (scale(b) * target.scale))
        top = rescale(centred(a), tabulated(sign, b))
        bits = bit_length(t.maximum(top, minus(-1, top)))
        quotient = rescale(top, tabulated(lambda b: reciprocal(size(b)), b), bits)
        total = rescale(minus(tabulated(fewer_bits, b), bits), 1, offset=shift + 30, low=0, high=63)
        return target.rescaled(quotient, factor, total)

    return tabulated(compute, *t.pair(a, b))


def leaky_relu(target: Target, x: Value, slope: Value | float) -> Value:
    """The two halves are rounded apart. One of them is always zero, so their sum is exact."""

    def scaled(values: Value, step: Any) -> Value:
        return t.requantise(values, _wide(*multiplier(step / target.scale), target.tflite))

    def compute(x: Value, *slopes: Value) -> Value:
        above = tabulated(lambda x: scaled(rescale(centred(x), 1, low=0), scale(x)), x)
        below = rescale(centred(x), 1, high=0)
        if slopes:
            below = scaled(rescale(below, centred(slopes[0])), scale(x) * scale(slopes[0]))
        else:
            reals = slope.data if isinstance(slope, Value) else slope
            below = scaled(below, scale(x) * np.asarray(reals, np.float64))
        return t.requantise(plus(above, below), target.scaled())

    if isinstance(slope, Value) and not slope.is_float:
        by = slope.quantisation
        if by and slope.data is not None and (np.ptp(by.scale) or np.ptp(by.zero)):
            return leaky_relu(target, x, x.builder.unmarked(t.dequantise(slope)))
        return tabulated(compute, x, slope)
    return tabulated(compute, x) if not isinstance(slope, Value) else compute(x)


KERNELS: dict[str, Callable[..., Value]] = {
    "add": partial(add, "int_add"),
    "dequantise": requantise,
    "div": div,
    "leaky_relu": leaky_relu,
    "mul": mul,
    "squared_difference": squared_difference,
    "sub": partial(add, "int_sub"),
}
