"""Decides which products the cores of a chip share, and cuts each into their shares."""

from collections.abc import Collection, Sequence
from math import prod

from tpukit.ir.graph import Op
from tpukit.ir.ops import Product
from tpukit_hdl.config import Config

from .allocation import Allocation
from .estimates import cycles, matrix_cycles, shown_bytes, vector_cycles
from .products import CHANNELS, is_depthwise, part_of, with_long_rows
from .steps import Begin, End, TiledProduct
from .tiling import evenly

_SYNC_CYCLES = 400  # about what it costs to drain the engines at a sync, and refill them
_LEAST_SAVING = 0.1  # of one core's cycles; the estimates are too rough to trust a smaller one


def shares(steps: Sequence[Op], config: Config) -> dict[Op, Sequence[Op]]:
    """For each step that several cores take, what each one does.

    Those are the products that seem faster so, and the ends of the loops that hold any. Only one
    core knows a loop's condition, so nothing in such a loop is shared.
    """
    shared: dict[Op, Sequence[Op]] = {}
    loops: list[tuple[Op, int]] = []
    for op in steps if config.cores > 1 else ():
        if isinstance(op, Begin):
            loops.append((op, len(shared)))
        elif isinstance(op, End):
            begin, before = loops.pop()
            if len(shared) > before:
                shared |= {begin: [begin] * config.cores, op: [op] * config.cores}
        elif any(begin.inputs for begin, _ in loops):
            continue
        elif isinstance(op, Product) and _gain(op, config) > _SYNC_CYCLES:
            whole = with_long_rows(op)
            shared[op] = min(_cuts(whole, config), key=lambda parts: _cycles(parts, config, whole))
    # One core keeps its tensors on the chip and overlaps its layers, which may be faster in all.
    products = [op for op in shared if isinstance(op, Product)]
    alone = sum(cycles(op, (), config) for op in products)
    together = sum(_shared_cycles(op, config) for op in products)
    return shared if together < (1 - _LEAST_SAVING) * alone else {}


def syncs(steps: Sequence[Op], shared: Collection[Op], allocation: Allocation) -> set[Op]:
    """The steps before which the cores wait for each other.

    Those are on either side of a shared step, but for between products that don't depend on each
    other, such as the two branches of a residual block.
    """
    waiting: set[Op] = set()
    running: list[Op] = []  # the steps since the last sync
    for op in steps:
        if running and (op in shared or running[-1] in shared):
            products = all(isinstance(each, Product) and each in shared for each in (*running, op))
            if not products or any(allocation.conflict(op, each) for each in running):
                waiting.add(op)
                running = []
        running.append(op)
    return waiting


def _shared_cycles(op: Product, config: Config) -> float:
    """An estimate. The bus is never all in use, and hides only partly behind the arithmetic."""
    beats = sum(map(shown_bytes, {*op.inputs, *op.outputs})) / config.bus_bytes
    busy = max(matrix_cycles(op, config), vector_cycles(op, config)) / config.cores
    return max(busy + beats / 3, 1.6 * beats) + _SYNC_CYCLES


def _gain(op: Product, config: Config) -> float:
    """An estimate. A shared product's tensors pass through external memory."""
    busy, weights = matrix_cycles(op, config), sum(shown_bytes(w) for _, w in op.pairs)
    moved = sum(map(shown_bytes, op.inputs))
    alone = max(busy, weights / config.bus_bytes)
    return alone - max(busy / config.cores, moved / config.bus_bytes)


def _cuts(op: Product, config: Config) -> list[list[Product]]:
    shape = op.outputs[0].shape
    cuts = [
        [part_of(op, axis, part) for part in evenly(shape[axis], config.cores)]
        for axis in range(-len(shape), CHANNELS)
    ]
    if not isinstance(op, TiledProduct):
        unit = config.side if op.groups == 1 or is_depthwise(op) else shape[-1] // op.groups
        spans = evenly(-(-shape[-1] // unit), config.cores)
        channels = (range(shape[-1])[span.start * unit : span.stop * unit] for span in spans)
        cuts.append([part_of(op, CHANNELS, part) for part in channels])
    return cuts


def _cycles(parts: list[Product], config: Config, whole: Product) -> float:
    """An estimate: the busiest MXU or the bus, and a little for the bus in any case."""
    beats = (
        sum(shown_bytes(x) for part in parts for pair in part.pairs for x in pair)
        / config.bus_bytes
    )
    for part in parts:
        shape = part.outputs[0].shape
        # A pixel's few channels are a burst of their own.
        beats += 2 * prod(shape[:-1]) * (shape[-1] < whole.outputs[0].shape[-1])
    return max(*(matrix_cycles(part, config) for part in parts), beats) + beats / 4
