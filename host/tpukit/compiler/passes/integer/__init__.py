"""Turns the layers of a quantised model into integer arithmetic.

An importer writes such a layer as ``dequantise``, float functions and ``quantise``, and the tensor
layer marks each of them. ``groups`` works back from each ``quantise`` to find the layer, and the
modules beside it hold the integer kernels. What has no integer form stays in floats.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tpukit.ir import ops
from tpukit.ir.check import require
from tpukit.ir.dtypes import is_float
from tpukit.ir.graph import Graph, Op, Operand, State, Tensor
from tpukit.tensors import Builder, Value
from tpukit.tensors.rewrite import rewrite
from tpukit_hdl.config import Config

from .fixed_steps import to_fixed_steps
from .groups import Groups
from .levels import Target
from .widening import needs_widening, without_int16

__all__ = ["to_integers"]


def to_integers(graph: Graph, config: Config) -> Graph:
    """The graph without marks. Its ports may have changed from floats to quantised integers."""
    if _has_marks(graph.ops):
        graph = rewrite(_replace_groups(graph), _drop_mark)
    if not config.bfloat16:
        return to_fixed_steps(graph)
    return without_int16(graph) if needs_widening(graph, config) else graph


def _has_marks(body: Sequence[Op]) -> bool:
    return any(
        _has_marks(op.body) if isinstance(op, ops.Loop) else isinstance(op, ops.Composite)
        for op in body
    )


def _drop_mark(builder: Builder, op: Op) -> list[Value] | None:
    return [builder.value(op.inputs[0])] if isinstance(op, ops.Composite) else None


def _replace_groups(graph: Graph) -> Graph:
    """A float input or variable that is only ever quantised is held as those integers."""
    graph = _with_result_marks(graph)
    movable = {port.tensor for port in graph.inputs} | {each.tensor for each in graph.state}
    while True:
        groups = Groups(movable)
        result = rewrite(graph, groups.rule)
        lines = ["the model can't run exactly:", *groups.refusals]
        require(not groups.refusals, "\n  ".join(lines))
        read = {x for op in result.ops for x in op.reads} | {y.tensor for y in result.results}
        read |= {each.tensor for each in result.state if is_float(each.next.dtype)}
        if read.isdisjoint(groups.inputs):
            break
        movable -= read & groups.inputs.keys()

    inputs, state = list(graph.inputs), list(result.state)
    for k, port in enumerate(inputs):
        if held := groups.inputs.get(port.tensor):
            inputs[k] = replace(port.renamed(groups.inputs), quantisation=held.quantisation)
    for k, each in enumerate(state):
        if held := groups.inputs.get(each.tensor):
            initial = Target.like(held).levels(each.initial).astype(held.dtype)
            state[k] = State(held, initial, each.next)
    outputs = [
        replace(port, quantisation=groups.outputs.get(port.name, port.quantisation))
        for port in result.outputs
    ]
    return replace(result, inputs=inputs, outputs=outputs, state=state)


def _with_result_marks(graph: Graph) -> Graph:
    """A mark on each float output and variable lets the rule put integers there instead."""
    marks = []

    def marked(name: str, y: Operand, variable: Tensor | None = None) -> Operand:
        if not is_float(y.dtype):
            return y
        alias, attributes = Tensor(name, y.shape, y.dtype).whole, {"variable": variable}
        label: dict[str, Any] = {"name": "result", "layer": name, "kind": "OUTPUT"}
        marks.append(ops.Composite(inputs=(y,), outputs=(alias,), attributes=attributes, **label))
        return alias

    outputs = [replace(port, operand=marked(port.name, port.operand)) for port in graph.outputs]
    state = [v._replace(next=marked(v.tensor.name, v.next, v.tensor)) for v in graph.state]
    return replace(graph, ops=[*graph.ops, *marks], outputs=outputs, state=state)
