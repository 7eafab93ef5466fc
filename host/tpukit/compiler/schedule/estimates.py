"""Quick estimates of a whole operator's cycles, for choices that come before it is planned."""

from collections.abc import Container
from math import prod

from tpukit.ir import ops
from tpukit.ir.dtypes import INT16
from tpukit.ir.graph import Operand, Tensor
from tpukit_hdl.config import LINE_TAPS, Config

from ..backend.selection import vector_passes
from .products import axes_of, is_depthwise

_SETUP_CYCLES = 150  # for an operator's first sums to form, and its last to drain
_NARROW_LINES = 1.15  # Each line of a filter that spans several has two rows more than outputs.


def beat_cycles(config: Config) -> int:
    """A 32-bit bus is a board's, where 16-bit SDRAM takes two cycles for a beat."""
    return 2 if config.bus_bits == 32 else 1


def shown_bytes(x: Operand) -> int:
    return x.view.pick(x.view.moving).size * x.dtype.itemsize


def matrix_cycles(op: ops.Product, config: Config) -> float:
    *_, height, width, depth, channels = op.inputs[1].shape
    pixels = op.outputs[0].view.size // channels
    if is_depthwise(op):
        down, along = axes_of(op)
        groups = down.line_groups(height, config.fir_lines) if width == LINE_TAPS else []
        passes = len(groups) * _NARROW_LINES if groups else height * -(-width // config.fir_taps)
        rows = passes * min(width, along.stride)
    else:
        rows = height * -(-width * depth // config.side)
    # Weights with a zero point are int16s, which usually pass through the MXU as two int8s.
    terms = op.terms * (2 if op.inputs[1].dtype == INT16 else 1)
    return terms * -(-channels // config.side) * rows * max(pixels, config.side)


def vector_cycles(op: ops.Map | ops.Fold | ops.Product, config: Config) -> float:
    elements = prod((op.inputs if isinstance(op, ops.Fold) else op.outputs)[0].shape)
    return (vector_passes(op, config) or 1) * elements / config.vector_lanes


def cycles(
    op: ops.Map | ops.Fold | ops.Product, outside: Container[Tensor], config: Config
) -> float:
    """The busiest of MXU, vector unit and bus, if these variables are in external memory."""

    def beats(operands: tuple[Operand, ...], *, constant: bool = False) -> float:
        moved = (
            x for x in set(operands) if (x.data is not None if constant else x.tensor in outside)
        )
        return sum(map(shown_bytes, moved)) / config.bus_bytes

    vector = vector_cycles(op, config)
    matrix = matrix_cycles(op, config) if isinstance(op, ops.Product) else 0
    loads, stores = beats(op.inputs), beats(op.outputs)
    # Without bfloat16, the vector unit and the DMA share one port of the buffer.
    port = max(vector, stores) if config.bfloat16 else vector + loads + stores
    busiest = max(matrix, port, beat_cycles(config) * (loads + beats(op.inputs, constant=True)))
    return busiest + (loads + stores) / 3 + _SETUP_CYCLES
