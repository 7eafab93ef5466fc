"""Kernels for 16-bit activations, on an MXU that multiplies bytes, with 256-entry tables."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tpukit import tensors as t
from tpukit.ir.check import require
from tpukit.ir.dtypes import INT8, INT16, INT32, Array
from tpukit.ir.graph import Quantisation
from tpukit.tensors import Requant, Value

from .gemmlowp import bit_length, reciprocal, softmax_exps, sum_of_exps
from .levels import (
    INT32_MAX,
    INT32_MIN,
    Target,
    floored,
    minus,
    multiplier,
    plus,
    quantisation,
    rescale,
    round_away,
    scale,
    zero,
)
from .regions import LIBRARY, nearest

# Multiplies int8 activations, less a zero point, by constant weights, and finishes the sums.
Multiply = Callable[[Value, int, Value, Requant], Value]

_SUMS = Requant(low=INT32_MIN, high=INT32_MAX, dtype=INT32)


def _split(x: Value, bits: int, offset: int = 0) -> tuple[Value, Value]:
    """The int8 ``(x >> bits) + offset``, and the ``bits`` below it."""
    high = floored(x, bits, offset=offset, dtype=INT8)
    return high, plus(x, rescale(high, -(1 << bits), offset=offset << bits))


def in_bytes(x: Value) -> list[Value]:
    """Two int8 tensors. Less their zero points, ``x`` is 256 times the first, plus the second."""
    high, rest = _split(x, 8)
    low = rescale(rest, 1, offset=-128, dtype=INT8)
    zeros = zero(x) >> 8, zero(x) % 256 - 128
    return [y.quantised_as(Quantisation(1.0, z)) for y, z in zip((high, low), zeros, strict=True)]


def product(
    target: Target, x: Value, weights: Value, requant: Requant, largest: Array, multiply: Multiply
) -> Value:
    """One product for each byte of ``x``. ``largest`` bounds each channel's sum, before its bias.

    The requant's arrays lie along the result's last axis.
    """
    (high, low), bias = in_bytes(x), np.asarray(requant.bias, np.int64)
    highs = multiply(high, zero(high), weights, replace(_SUMS, bias=bias >> 8))
    lows = multiply(low, zero(low), weights, replace(_SUMS, bias=bias % 256))

    factor, shift = np.broadcast_arrays(requant.multiplier, requant.shift)
    if wide := quantisation(x).runtime == "tflite-int64":
        # To leave room for 48-bit sums, the reference keeps 15 bits of its multiplier.
        factor, shift = np.minimum((factor + (1 << 15)) >> 16, (1 << 15) - 1), shift - 16
        require(shift.min() > 0, "its scales are out of range")
    requant = replace(requant, multiplier=factor, shift=shift, bias=0)
    requant = replace(requant, twice=False) if wide else requant
    if (largest + abs(bias)).max() <= INT32_MAX - 255:
        return t.requantise(plus(rescale(highs, 256), lows), requant)

    # The sum is 256 * coarse + fine, and may pass 32 bits. Where the multiplier is large, such a
    # sum saturates anyway, so ``narrow``, which is the sum cut off at 32 bits, will do.
    carry = floored(lows, 8)
    coarse, fine = plus(highs, carry), plus(lows, rescale(carry, -256))
    saturates = shift <= (29 if wide else 45)
    narrow = plus(rescale(coarse, 256, low=INT32_MIN, high=INT32_MAX - 255), fine)
    first = replace(_SUMS, multiplier=factor, shift=shift, twice=requant.twice)
    if wide:
        # Each channel takes one of two ways, and a zero from the other. The second is a long
        # multiplication, from the lowest digit up, which loses nothing that rounding needs.
        first = replace(first, multiplier=factor * saturates)
        factors = x.builder.array(factor * ~saturates)
        top = floored(coarse, 15)
        middle = rescale(plus(coarse, rescale(top, -(1 << 15))), factors)
        carry = floored(plus(middle, floored(rescale(fine, factors), 8)), 15)
        coarse = plus(rescale(top, factors, low=-(1 << 30), high=1 << 30), carry)
        second = replace(_SUMS, shift=np.maximum(shift - 23, 0))
    else:
        # The reference's sums have 32 bits. Those round as it does, and any excess is added on.
        coarse = minus(coarse, rescale(coarse, 1, low=-(1 << 23), high=(1 << 23) - 1))
        second = replace(_SUMS, multiplier=factor * ~saturates, shift=np.maximum(shift - 8, 0))
    total = plus(t.requantise(narrow, first), t.requantise(coarse, second))
    return t.requantise(rescale(total, 1, low=-(1 << 30), high=1 << 30), target.scaled())


def _sigmoid_table() -> Array:
    """``logistic(i / 24)`` in 16 bits. Each entry takes half the error that follows it."""
    here, middle, after = (65536 / (1 + np.exp(-(np.arange(256) + k) / 24)) for k in (0, 0.5, 1))
    return np.append(np.rint(here + (middle - (here + after) / 2) / 2)[:-1], 65535).astype(np.int64)


def _sigmoid(bits: int, target: Target, x: Value) -> Value:
    """The logistic function with 9 ``bits`` between entries, or tanh with 8."""
    require(x.dtype == target.dtype == INT16, "its input and output must both be 16-bit")
    require(not zero(x) and not target.zero, "its zero points must be 0")
    # The input is brought to steps of 1 / (3 * 4096). The reference snaps the usual scales.
    factor, shift, power = scale(x) * 3 * 4096, 0, math.log2(scale(x)) + 12
    if round(power) in (0, 9 - bits) and abs(power - round(power)) < 1e-3:
        factor = 3 << round(power)
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = factor * 2, shift + 1
    require(factor <= INT32_MAX, "its input's scale is too large")
    steps = rescale(x, int(factor), shift, low=-(255 << bits), high=255 << bits)
    index, rest = _split(t.maximum(steps, minus(0, steps)), bits, -128)

    table = _sigmoid_table()
    slopes = np.diff(table, append=table[-1])
    table[-1] -= bits == 9
    above = t.lookup(index, (table - 32768) << bits, INT32)
    above = rescale(plus(above, rescale(rest, t.lookup(index, slopes, INT32))), 1, 2 * bits - 8)
    sign = rescale(steps, 1, low=-1, high=1)
    return rescale(above, sign, offset=16384 * (bits == 9), dtype=INT16)


def _interpolated(
    x: Value,
    function: Callable[[Array], Array],
    source: tuple[Any, int],
    result: tuple[Any, int],
) -> Value:
    """The reference's table of 513 entries, from and to int16 with these scales and zero points."""
    (first, last), (least, most) = (
        np.float32(step) * (np.array([-32768, 32767]) - origin).astype(np.float32)
        for step, origin in (source, result)
    )
    step, gain = (last - first) / 512, 65536 / (most - least)
    places = first + np.arange(513, dtype=np.float32) * step
    exact, middles = (function(each) * gain for each in (places, places[:-1] + step / 2))
    samples = round_away(exact).astype(np.float32)
    # Each entry takes half the error of interpolating after it.
    errors = round_away((exact[1:] + samples[:-1]) / 2) - round_away(middles)
    table = np.nan_to_num(samples - np.append(round_away(errors / 2), 0)).clip(-32768, 32767)

    index, rest = _split(x, 8)
    early = rescale(rest, 1, high=128)
    rises = (
        rescale(part, t.lookup(index, np.diff(table)[k::2], INT32))
        for k, part in enumerate((early, minus(rest, early)))
    )
    return plus(t.lookup(index, table[:-1:2], INT32), rescale(plus(*rises), 1, 7))


def _by_table(name: str, target: Target, x: Value, **arguments: bool) -> Value:
    require(x.dtype == target.dtype == INT16, "its input and output must both be 16-bit")
    function = partial(LIBRARY[name], **arguments)
    return target.limited(
        _interpolated(x, function, (scale(x), zero(x)), (target.scale, target.zero))
    )


def softmax(target: Target, rows: Value, beta: float) -> Value:
    """Of each row, with a 16-bit result."""
    if rows.dtype == INT8:
        require(target.zero == -32768, "its output must have the lowest zero point")
        exps = softmax_exps(beta * scale(rows))
        below, total = sum_of_exps(rows, exps)
        shift = plus(bit_length(total), 26)
        return target.rescaled(t.lookup(below, exps, INT32), reciprocal(total), shift)

    require(not target.zero, "its output's zero point must be 0")
    peak = t.reduce(rows, "max", -1, keepdims=True)
    unit = np.float32(1) / np.float32(65535)
    factor, bits = multiplier(scale(rows) * beta / (10 / 65535))
    gaps = rescale(minus(rows, peak), factor, bits, twice=True, offset=32767, low=-32768)
    terms = _interpolated(gaps, nearest(np.exp), (np.float32(10) / 65535, 32767), (2 * unit, 0))
    total = t.reduce(terms, "add", -1, keepdims=True)
    shift = plus(bit_length(total), -1)
    fraction = rescale(total, 1 << 16, shift, offset=-(3 << 15), low=-32768, high=32767)
    inverse = _interpolated(fraction, lambda x: 1 / (1 + x), (unit, -32768), (2 * unit, 0))
    return rescale(terms, inverse, shift, low=0, high=32767, dtype=INT16)


CURVES: dict[str, Callable[..., Value]] = {
    "exp": partial(_by_table, "exp"),
    "gelu": partial(_by_table, "gelu"),
    "logistic": partial(_sigmoid, 9),
    "tanh": partial(_sigmoid, 8),
}
