"""Holds int16s as int32s, for the one-step commands, which move only bytes and words."""

from dataclasses import replace

from tpukit.ir import ops
from tpukit.ir.dtypes import INT16, INT32
from tpukit.ir.graph import Graph, Op, Tensor
from tpukit_hdl.config import Config

from ..support import unsupported


def needs_widening(graph: Graph, config: Config) -> bool:
    """A lane program moves int16s, but can't rescale them or look them up in a table."""
    stuck = (op for op, _ in unsupported(graph.ops, config))
    return any(x.dtype == INT16 for op in stuck for x in (*op.inputs, *op.outputs))


def without_int16(graph: Graph) -> Graph:
    """Views count in elements, so a tensor can change its type alone. Weights keep theirs."""
    names: dict[Tensor, Tensor] = {}

    def note(tensors: list[Tensor]) -> None:
        for x in tensors:
            if x.dtype == INT16 and x not in names:
                data = None if x.data is None else x.data.astype(INT32)
                names[x] = replace(x, dtype=INT32, data=data)

    def widened(op: Op) -> Op:
        if isinstance(op, ops.Product):
            note([x.tensor for x in (*op.others, *op.outputs)])
            renamed = op.renamed(names)
            return replace(renamed, inputs=(*op.inputs[:2], *renamed.inputs[2:]))
        if not isinstance(op, ops.Loop):
            note([*op.reads, *op.writes])
            return op.renamed(names)
        note([*op.parameters, *(x.tensor for x in (*op.inputs, *op.outputs, *op.results))])
        body = tuple(map(widened, op.body))
        return replace(op.renamed(names), body=body)

    note([port.tensor for port in graph.inputs] + [each.tensor for each in graph.state])
    note([y.tensor for y in graph.results])
    graph = graph.with_ops(list(map(widened, graph.ops)), names)
    state = [
        each._replace(tensor=names[each.tensor], initial=each.initial.astype(INT32))
        if each.tensor in names
        else each
        for each in graph.state
    ]
    return replace(graph, inputs=[port.renamed(names) for port in graph.inputs], state=state)
