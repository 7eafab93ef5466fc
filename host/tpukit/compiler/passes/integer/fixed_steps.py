"""Expresses integer work in the steps that a core without bfloat16 has.

Such a core adds, subtracts, takes maxima, minima and bit lengths, and rescales. It has no 16-bit
elements, and can't take an address or a branch from data.
"""

from dataclasses import replace

import numpy as np

from tpukit import tensors as t
from tpukit.ir import ops
from tpukit.ir.dtypes import BOOL, INT8, is_float
from tpukit.ir.evaluate import Values, evaluate_op
from tpukit.ir.graph import Graph, Op, Operand
from tpukit.ir.program import Program, Word, Writer, inputs
from tpukit.ir.views import View
from tpukit.tensors import Builder, Value
from tpukit.tensors.rewrite import rewrite

from .levels import INT32_MAX, INT32_MIN, plus, rescale
from .widening import without_int16

_REPLACED = {"int_equal", "int_less", "int_mul", "select", "shift_right_signed"}
# Bounds on the work of counting a loop's turns.
_LARGEST_COUNTER, _MOST_COUNTED_STEPS = 64, 50_000


def to_fixed_steps(graph: Graph) -> Graph:
    graph = without_int16(graph)
    return rewrite(replace(graph, ops=list(map(_unconditional, graph.ops))), _rule)


def _unconditional(op: Op) -> Op:
    """A branch always runs, and a select keeps or drops its results. A loop may have a count."""
    if not isinstance(op, ops.Loop):
        return op
    op = replace(op, body=tuple(map(_unconditional, op.body)))
    if op.conditional and op.count > 1 and (turns := _turns(op)):
        return replace(op, count=turns, conditional=False)
    if not op.conditional or op.count > 1 or any(is_float(x.dtype) for x in op.parameters):
        return op
    writer, flag = Writer(), op.parameters[0]
    program = writer.finish(3, [writer.step("select", *inputs(3))])
    selects = tuple(
        ops.Map(
            inputs=(Operand(flag, View(0, new.shape, (0,) * len(new.shape))), new, old.whole),
            outputs=(replace(old).whole,),
            program=program,
            **op.label,
        )
        for old, new in zip(op.parameters, op.results, strict=True)
    )
    results = tuple(select.outputs[0] for select in selects)
    return replace(op, body=op.body + selects, results=results, conditional=False)


def _turns(op: ops.Loop) -> int:
    """How often a conditional loop runs, if only constants decide that, and otherwise 0."""
    needed, before = {op.parameters[0]}, 0
    while len(needed) > before:
        before = len(needed)
        carried = [k for k, tensor in enumerate(op.parameters) if tensor in needed]
        needed.update(op.results[k].tensor for k in carried)
        body = [inner for inner in op.body if not needed.isdisjoint(inner.writes)]
        needed.update(tensor for inner in body for tensor in inner.reads)
    variables = [x for x in op.closure if x in needed] + [op.inputs[k].tensor for k in carried]
    if any(x.data is None for x in variables) or any(x.size > _LARGEST_COUNTER for x in needed):
        return 0
    values = Values()
    current = [values[op.inputs[k]] for k in carried]
    for turn in range(min(op.count, _MOST_COUNTED_STEPS // (len(body) + 1))):
        if not current[0]:
            return turn
        for k, value in zip(carried, current, strict=True):
            values[op.parameters[k].whole] = value
        for inner in body:
            evaluate_op(inner, values)
        current = [values[op.results[k]].copy() for k in carried]
    return 0


def _rule(builder: Builder, op: Op) -> list[Value] | Op | None:
    if any(is_float(x.dtype) for x in (*op.inputs, *op.outputs)):
        return None
    if isinstance(op, ops.Gather) and op.inputs[1].data is None:
        return [_gathered(*map(builder.value, op.inputs))]
    if isinstance(op, ops.Update) and op.inputs[1].data is None:
        return _updated(builder, op)
    if isinstance(op, ops.Map | ops.Fold) and op.program.functions & _REPLACED:
        truths = [x.dtype == BOOL for x in op.inputs]
        return replace(op, program=_in_fixed_steps(op.program, truths))
    return None


def _in_fixed_steps(program: Program, truths: list[bool]) -> Program:
    """``truths`` says which inputs are known to be 0 or 1. A product saturates."""
    writer, known = Writer(), {word: word for word in inputs(program.inputs)}
    step, bits = writer.step, {word for word, truth in zip(known, truths, strict=True) if truth}

    def times(a: Word, b: Word | int, shift: int = 0) -> Word:
        return step("rescale", a, b, shift, 0, INT32_MIN, INT32_MAX)

    def nonzero(x: Word) -> Word:
        return x if x in bits else step("rescale", x, x, 0, 0, 0, 1)

    for number, (function, words, table) in enumerate(program.steps):
        a, *others = x = [known.get(word, word) for word in words]
        match function, others:
            case "int_equal", [b]:
                difference = step("int_sub", a, b)
                result = step("rescale", nonzero(difference), -1, 0, 1, 0, 1)
            case "int_less", [b]:
                # This difference may wrap, but is zero just when `a` is the maximum.
                result = nonzero(step("int_sub", step("int_max", a, b), a))
            case "int_mul", [b]:
                result = times(b, a) if a.kind == "constant" else times(a, b)
            case "select", [b, c]:
                constants = b.kind == c.kind == "constant"
                gap = b.number - c.number if constants else step("int_sub", b, c)
                result = step("int_add", times(nonzero(a), gap), c)
            case "shift_right_signed", [Word("constant", shift)] if 0 < shift < 32:
                half = 1 << shift - 1
                result = times(
                    step("int_sub", step("int_max", a, INT32_MIN + half), half), 1, shift
                )
            case _:
                result = step(function, *x, table=table)
        if function in ("int_equal", "int_less"):
            bits.add(result)
        known[Word("step", number)] = result
    return writer.finish(program.inputs, [known.get(word, word) for word in program.results])


def _matches(a: Value, b: Value) -> Value:
    """An int8 1 where the two are equal, and otherwise 0."""
    writer = Writer()
    program = writer.finish(2, [writer.step("int_equal", *inputs(2))])
    return a.builder.map(_in_fixed_steps(program, [False, False]), INT8, a, b)


def _sum_of_rows(chosen: Value, table: Value) -> Value:
    """``chosen @ table`` in the table's type, where ``chosen`` holds only 0 and 1."""
    last = chosen.ndim - 1
    if table.dtype == INT8:
        return t.dot(chosen, table, ([last], [0]), requant=t.Requant())
    chosen = chosen.reshape(chosen.shape + (1,) * (table.ndim - 1))
    terms = t.step("rescale", table.dtype, table, chosen, 0, 0, INT32_MIN, INT32_MAX)
    return t.reduce(terms, "max" if table.dtype == BOOL else "add", last)


def _gathered(table: Value, indices: Value) -> Value:
    """Each index becomes a row with a single 1, whose product with the table is the chosen row."""
    rows = np.arange(table.shape[0])
    indices = t.clip(indices, 0, len(rows) - 1).unsqueeze(-1)
    return _sum_of_rows(_matches(indices, table.builder.array(rows)), table)


def _updated(builder: Builder, op: ops.Update) -> Op | None:
    """Every element looks for the updates that reach it. They must not depend on their order."""
    table, indices, *others = map(builder.value, op.inputs)
    adds = [step.function for step in op.program.steps] == ["int_add"]
    if len(others) != 1 or (indices.size > 1 and not adds):
        return None
    first = table.view.of(np.arange(table.tensor.size))[0].reshape(-1)
    rows = t.clip(indices, 0, table.shape[0] - 1).reshape((-1, 1))
    places = plus(rescale(rows, table.view.strides[0]), builder.array(first)).reshape([-1])
    hits = _matches(builder.array(np.arange(table.tensor.size)).unsqueeze(1), places)
    old = builder.value(table.tensor.whole).reshape([-1])
    operands = old, _sum_of_rows(hits, others[0].reshape([-1])), t.reduce(hits, "max", 1)

    writer, words = Writer(), inputs(3)
    new = writer.step("select", words[2], *writer.include(op.program, words[:2]), words[0])
    return ops.Map(
        inputs=tuple(x.operand for x in operands),
        outputs=(Operand(op.outputs[0].tensor, old.view),),
        program=_in_fixed_steps(writer.finish(3, [new]), [False, False, True]),
    )
