"""Programs that give each op of a lane program extreme and directed operands, in every lane."""

from collections.abc import Iterator
from random import Random

import numpy as np

from tpukit_hdl.config import Config
from tpukit_hdl.isa import INT32, Engine
from tpukit_hdl.lane_program import OP_FORMS, STRIP, LaneOp, Step, stream

from ..goals import Goals
from ..programs import Program, float_values, lane_operands, values
from .builder import Sweep

_POINTS = 128 * STRIP  # of one program
_OPERANDS = 3
# These move values between lanes, and random programs cover them.
_MOVES = (LaneOp.TRANSPOSE, LaneOp.SHUFFLE)


def every_op(config: Config, rng: Random, goals: Goals) -> Iterator[Program]:
    if not config.bfloat16:
        return
    lanes, noise = config.vector_lanes, np.random.default_rng(rng.getrandbits(32))
    floats = np.array([float_values.word(rng, wild=0.5) for _ in range(_POINTS)])
    integers = np.array([*values.ends(INT32), *range(34), *(values.word(rng) for _ in range(100))])
    directed = lane_operands.cases(rng)
    for op in (op for op in LaneOp if op not in _MOVES):
        # Extreme floats and integers come first. The lane bench's own cases follow, which among
        # other things read every entry of the functions' tables.
        parts = [noise.choice(pool, (_POINTS // 2, _OPERANDS)) for pool in (floats, integers)]
        parts += [np.resize(words, _OPERANDS) for own, *words in directed if own == op]
        cases = np.vstack(parts).astype("<i4")
        for first in range(0, len(cases), _POINTS):
            points = np.resize(cases[first:], (_POINTS, _OPERANDS))
            operands = np.stack([np.roll(points.T, lane, axis=1) for lane in range(lanes)], axis=2)
            yield _apply(config, rng, op, operands)


def _apply(config: Config, rng: Random, op: LaneOp, operands: np.ndarray) -> Program:
    """``operands`` is [operand, point, lane]. Each has a stream, and the results the next one."""
    size, used = 4 * config.vector_lanes, OP_FORMS[op].operands
    room = config.buffer_bytes // (size * (_OPERANDS + 1))
    points = min(_POINTS, 1 << room.bit_length() - 1)  # of one command
    strip, block = min(STRIP, points), points * size
    sweep = Sweep(config, rng, operands.tobytes(), _POINTS * size)

    steps = [Step(LaneOp.COPY, stream(k), d=k) for k in range(used)]
    steps.append(Step(op, a=0, b=1, c=2, d=_OPERANDS, store=_OPERANDS))
    fields = {f"step{k}": step.encode() for k, step in enumerate(steps)}
    fields |= {"steps": len(steps), "count0": strip, "count1": points // strip}
    for k in range(_OPERANDS + 1):
        name = f"stream{k}"
        fields |= {name: k * block, f"{name}_stride0": size, f"{name}_stride1": strip * size}
    for first in range(0, _POINTS * size, block):
        for k in range(used):
            sweep.load(k * _POINTS * size + first, sweep.buffer[k * block :][:block])
        sweep.command(Engine.VECTOR, **fields)
        sweep.store(sweep.buffer[_OPERANDS * block :][:block])
    return sweep.finish(f"the lane op `{op.name.lower()}` on extreme operands")
