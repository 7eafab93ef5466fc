"""Turns a graph into a memory image: passes, a schedule, lowerings, and instructions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tpukit.ir.graph import Graph, Op, Port
from tpukit.ir.ops import Product
from tpukit_hdl.config import Config
from tpukit_hdl.isa import Engine
from tpukit_sim.torus import Torus

from .backend.code import Constants, External, aligned
from .backend.emitter import Emitter
from .backend.linking import link
from .image import Image, Layer
from .lower import LOWERINGS, early_table
from .lower.context import Context
from .passes import Observer, run_passes
from .schedule.allocation import Allocation
from .schedule.groups import group
from .schedule.interleaving import in_turns, interleavable
from .schedule.pooling import with_pooling_overlapped
from .schedule.sharding import shares, syncs
from .schedule.steps import End, EndOfTiles, NextTile, flatten

__all__ = ["Image", "Layer", "compile_graph"]

_ALONE = Torus((1, 1))


def compile_graph(
    graph: Graph,
    config: Config,
    torus: Torus = _ALONE,
    chip: int = 0,
    *,
    observe: Observer | None = None,
) -> Image:
    """The image for one ``chip`` of a pod. Only collectives depend on which.

    ``observe`` gets each pass's name, and the graph after it.
    """
    graph = run_passes(graph, config, observe)
    steps = list(flatten(graph.ops, config))
    shared = shares(steps, config)
    allocation, constants = Allocation(graph, steps, config, shared), Constants(config)
    origins: dict[Op, Op] = {}
    # The compact core is too slow to set up each step for more steps to pay.
    if not shared and not config.compact:
        steps, origins, allocation = _overlapped(graph, steps, allocation, config)
    emitters = [Emitter(config.of_core(k), constants) for k in range(config.cores if shared else 1)]
    contexts = [Context(emitter, allocation, torus, chip) for emitter in emitters]

    layers: list[Layer] = []
    numbers: dict[Op, int] = {}  # of each operator's layer
    tables, waiting = early_table(steps, config), syncs(steps, shared, allocation)
    for op in steps:
        whole = origins.get(op, op)
        if whole not in numbers and not isinstance(op, NextTile | EndOfTiles):
            _note_layer(layers, whole, emitters[0].repeats)
            numbers[whole] = len(layers) - 1
        for emitter in emitters:
            emitter.layer = numbers.get(whole, emitter.layer)
            if op in waiting:
                emitter.sync()
        contexts[0].load_table(tables.get(op, b""))
        for tensor, address in allocation.arrivals.get(op, ()):
            contexts[0].bring_in(tensor, address)
        for context, share in zip(contexts, shared.get(op, [op]), strict=False):
            context.begin(op, config.cores if op in shared else 1)
            LOWERINGS[type(share)](context, share)

    linked = link([emitter.code for emitter in emitters], constants, allocation.workspace_bytes)

    def located(ports: Sequence[Port]) -> list[tuple[Port, int]]:
        homes = [allocation.homes[port.tensor] for port in ports]
        offsets = [linked.workspace + home.offset for home in homes if isinstance(home, External)]
        return list(zip(ports, offsets, strict=True))

    data = linked.data
    state = located([Port(x.name, x.whole, x.dtype, x.quantisation) for x, _, _ in graph.state])
    for (port, offset), variable in zip(state, graph.state, strict=True):
        data = data.ljust(offset, b"\0") + np.asarray(variable.initial, port.dtype).tobytes()
    slowness = 100 if config.compact else 1
    return Image(
        config=config,
        data=data,
        program_bytes=linked.program_bytes,
        size=aligned(linked.workspace + allocation.workspace_bytes),
        max_cycles=sum(each.most_cycles for each in emitters) * slowness + 10_000,
        inputs=located(graph.inputs),
        outputs=located(graph.outputs),
        checks=located(graph.checks),
        state=state,
        relocations=linked.relocations,
        layers=layers,
        owners=linked.owners,
        commands={e: [n for each in emitters for n in each.commands[e]] for e in Engine},
    )


def _overlapped(
    graph: Graph, steps: list[Op], allocation: Allocation, config: Config
) -> tuple[list[Op], dict[Op, Op], Allocation]:
    """Cuts steps into parts that keep more units busy, and gives the step that each came from."""
    steps, origins = group(graph, steps, allocation.spilled, config)
    steps = with_pooling_overlapped(steps, origins, allocation.spilled, config)
    allocation = Allocation(graph, steps, config, ()) if origins else allocation
    # Two layers that take turns need room for all their tensors at once, which they may not find.
    for pair in interleavable(steps, allocation.spilled, config):
        parts = in_turns(*pair, config)
        place = steps.index(pair[0])
        trial = [*steps[:place], *parts, *steps[place + 2 :]]
        if (placed := Allocation(graph, trial, config, ())).spilled <= allocation.spilled:
            steps, allocation = trial, placed
            origins |= {part: origins.get(whole, whole) for part, whole in parts.items()}
    return steps, origins, allocation


def _note_layer(layers: list[Layer], op: Op, repeats: int) -> None:
    """Neighbouring steps with the same label make one layer."""
    macs = op.macs * repeats if isinstance(op, Product) else 0
    if not layers or (layers[-1].name, layers[-1].kind) != (op.layer, op.kind):
        variables = [] if isinstance(op, End) else [x for x in op.reads if x.data is None]
        layers.append(Layer(op.layer, op.kind, 0, tuple(x.shape for x in dict.fromkeys(variables))))
    shape = op.outputs[0].tensor.shape if op.outputs else layers[-1].output_shape
    layers[-1] = replace(layers[-1], macs=layers[-1].macs + macs, output_shape=shape)
