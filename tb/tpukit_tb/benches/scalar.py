"""The scalar unit: alone, at the edges of what is legal, and then under random programs."""

from collections.abc import Iterator
from itertools import product
from random import Random
from typing import NamedTuple

from tpukit_hdl.config import Config
from tpukit_hdl.isa import (
    ENCODING,
    FORMS,
    INT32,
    MAX_SLACK,
    PC_BITS,
    Instruction,
    Opcode,
    engines_of,
    fields_of,
    signed32,
)
from tpukit_sim.golden.arithmetic import CONDITIONS
from tpukit_sim.golden.cycle.interfaces import Stream
from tpukit_sim.golden.cycle.scalar import ScalarUnit

from ..lockstep import Bench
from ..programs.values import boundary, spread, word
from ..system import run_inside_core

_SLACKS = range(MAX_SLACK + 1)
_COMPARED = (INT32[0], -1, 0, 1, INT32[-1])


class _Fetched(NamedTuple):
    word: int
    error: bool


async def run(bench: Bench) -> None:
    await _alone(bench)
    await run_inside_core(bench, lambda core: {"scalar": core.scalar}, [None])


async def _alone(bench: Bench) -> None:
    """A reset follows whatever stops it."""
    rng, config = bench.rng, bench.config
    scalar = ScalarUnit(config, Stream(), [Stream(ready=True) for _ in engines_of(config)])
    await bench.power_on({"scalar": scalar})
    for instruction in _edges(config, rng):
        scalar.instructions.offer(_Fetched(instruction.encode(), False))
        scalar.released, scalar.vector_result = rng.random() < 0.5, word(rng)
        await bench.cycle()
        while not scalar.instructions.taken:
            scalar.entry, scalar.program = rng.randrange(99) * (config.cores > 1), word(rng)
            await bench.cycle(reset=True)
            for _ in range(2):
                await bench.cycle()
        scalar.instructions.offer(None)
        for _ in range(2):
            await bench.cycle()
    await bench.cycle(reset=True)
    await _far_and_stalled(bench, scalar)


async def _far_and_stalled(bench: Bench, scalar: ScalarUnit) -> None:
    """Steps across each power of two of the program counter, while the queues hold up orders."""
    rng, engines = bench.rng, engines_of(bench.config)
    bench.goals.expect("the program counter carries", range(1, PC_BITS + 1))

    async def execute(instruction: Instruction) -> None:
        scalar.instructions.offer(_Fetched(instruction.encode(), False))
        while scalar.instructions.valid:
            for queue in scalar.orders:
                queue.ready = rng.random() < 0.5
            await bench.cycle()
            if scalar.instructions.taken:
                scalar.instructions.offer(None)
        for _ in range(2):  # until `next_pc` shows what follows
            await bench.cycle()

    await execute(Instruction(Opcode.ADDI))
    for bit in [*range(1, PC_BITS + 1)] * 2:
        distance = boundary(rng, bit) - 2 - scalar.next_pc
        await execute(Instruction(Opcode.BEQ, immediate=signed32(distance)))
        for _ in range(3):
            pc, engine, other = scalar.next_pc, rng.choice(engines), rng.choice(engines)
            await execute(Instruction(Opcode.START, engine))
            bench.goals.hit("the program counter carries", [(~pc & pc + 1).bit_length() - 1])
        await execute(Instruction(Opcode.WAIT, engine, other, immediate=spread(rng, _SLACKS)))


def _edges(config: Config, rng: Random) -> Iterator[Instruction]:
    engines, seen = engines_of(config), set[range]()
    for engine in engines:
        fields = fields_of(engine, config)
        for number, field in fields.items():
            values = field.values(config)
            # Each bit is changed in one of the fields that have the same range.
            bits = [rng.randrange(32)] if values in seen else range(32)
            wild = [end ^ 1 << bit for bit in bits for end in (values[0], values[-1])]
            seen.add(values)
            for value in (values[0] - 1, values[0], values[-1], values[-1] + 1, *wild):
                yield Instruction(Opcode.SET, engine, number, immediate=value)
        missing = [k for k in range(max(fields) + 2) if k not in fields]
        for number in (*missing, *(1 << bit for bit in range(ENCODING["field"]))):
            yield Instruction(Opcode.SET, engine, number)
    for number in range(1 << ENCODING["engine"]):
        yield Instruction(Opcode.START, number)
        yield Instruction(Opcode.WAIT, field=number, immediate=MAX_SLACK + rng.randrange(2))
    for opcode in range(1 << ENCODING["opcode"]):
        yield Instruction(opcode)
    # Each branch goes both ways, on operands of either sign.
    for opcode, a, b in product(map(Opcode, CONDITIONS), _COMPARED, _COMPARED):
        yield Instruction(Opcode.ADDI, rd=2, immediate=a)
        yield Instruction(Opcode.ADDI, rd=3, immediate=b)
        yield Instruction(opcode, ra=2, rb=3 * (opcode != Opcode.LOOP), immediate=5)
    for opcode in FORMS:
        for part, width in list(ENCODING.items())[1:]:
            yield Instruction(opcode, **{part: 1 << rng.randrange(width)})
    # Every bit that must be zero, for the opcodes that have the most of them.
    for opcode, bit in product((Opcode.HALT, Opcode.WAIT), range(ENCODING["opcode"], 64)):
        yield Instruction.decode(opcode | 1 << bit)
