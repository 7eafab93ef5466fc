"""The weight FIFO: alone, filled to the brim between resets, and then under random programs."""

from collections import deque
from random import Random
from types import SimpleNamespace

from tpukit_hdl.isa import BURST_BEATS, Engine, WeightFormat, WeightSource, initial_fields
from tpukit_sim.golden.cycle.interfaces import ReadBeat
from tpukit_sim.golden.cycle.weight_fifo import WeightFifo

from ..lockstep import Bench
from ..programs.buffer_weights import from_buffer
from ..programs.builder import Command
from ..programs.float_values import word
from ..stimulus import Chance
from ..system import run_inside_core


async def run(bench: Bench) -> None:
    await _alone(bench)
    if bench.config.bfloat16:
        await _mixed_formats(bench)
    system = await run_inside_core(
        bench, lambda core: {"weight_fifo": core.weight_fifo}, [Engine.WEIGHTS]
    )
    two_rows = Command(Engine.WEIGHTS, {"rows": 2})
    await system.damage_each_beat(two_rows, 2 * bench.config.row_bytes)


async def _alone(bench: Bench) -> None:
    """Each reset lasts one cycle, and comes as rows arrive and leave.

    The first rows leave one at a time, each once the bus is quiet. Whatever a burst's length, one
    of them makes exactly the room that the next burst needs. Then all that it held leaves.
    """
    rng, config = bench.rng, bench.config
    fifo, depth = WeightFifo(config), config.weight_fifo_rows
    await bench.power_on({"weight_fifo": fifo})
    request, beat = fifo.memory.request, fifo.memory.beat
    request.ready = True
    for _ in range(2 + 256 // depth):
        fifo.command.fields = SimpleNamespace(**initial_fields(Engine.WEIGHTS, config))
        vars(fifo.command.fields).update(
            memory=rng.getrandbits(31),
            rows=4 * depth + 200,
            tile_rows=rng.randint(1, config.side),
            format=rng.choice(list(WeightFormat)) * config.bfloat16,
        )
        fifo.command.start, fifo.o.ready = True, False
        owed, quiet, hurried = deque[ReadBeat](), 0, 2 * depth + rng.randint(20, 60)
        leaving = hurried + min(depth // 2, BURST_BEATS * config.bus_bytes // config.row_bytes)
        while leaving:
            beat.offer(owed[0] if owed else None)
            await bench.cycle()
            if beat.taken:
                owed.popleft()
            for left in range(request.payload.length, -1, -1) if request.taken else ():
                owed.append(ReadBeat(rng.getrandbits(config.bus_bits), False, left == 0))
            quiet = 0 if owed or fifo.o.taken else quiet + 1
            leaving -= fifo.o.taken
            fifo.command.start, fifo.o.ready = False, leaving < hurried or quiet > 6
        beat.offer(None)
        await bench.cycle(reset=True)


async def _mixed_formats(bench: Bench) -> None:
    """Short commands of every format and source, whose rows lie side by side in the FIFO."""
    rng, config, side = bench.rng, bench.config, bench.config.side
    fifo = WeightFifo(config)
    await bench.power_on({"weight_fifo": fifo})
    command, request, beat, buffer = (
        fifo.command,
        fifo.memory.request,
        fifo.memory.beat,
        fifo.buffer,
    )
    request.ready, buffer.known = True, (1 << config.buffer_width) - 1
    grants, takes, owed = Chance(rng, spell=8), Chance(rng, spell=16), deque[ReadBeat]()

    commands: list[dict[str, int]] = []
    for _ in range(8):
        for form in WeightFormat:
            shape = {"rows": rng.randint(1, 3 * side), "tile_rows": rng.randint(1, side)}
            commands.append({"memory": rng.getrandbits(31), "format": form} | shape)
        for source in (WeightSource.BFLOAT16, WeightSource.FLOAT32):
            counts = [2, rng.randint(1, 2), rng.randint(1, 3), 1]
            fields = from_buffer(rng, range(config.buffer_bytes), side, counts, taps=0).fields
            commands.append(fields | {"source": source})
    commands.append({"format": WeightFormat.WIDENED_INT4, "rows": 3, "tile_rows": 1})
    rng.shuffle(commands)

    for fields in commands:
        command.fields = SimpleNamespace(**initial_fields(Engine.WEIGHTS, config) | fields)
        command.start = True
        while command.start or not command.finished:
            beat.offer(owed[0] if owed else None)
            buffer.ready, fifo.o.ready = grants(), takes()
            buffer.data = sum(
                _awkward_float(rng) << 32 * k for k in range(config.buffer_width // 4)
            )
            await bench.cycle()
            command.start = False
            if beat.taken:
                owed.popleft()
            for left in range(request.payload.length, -1, -1) if request.taken else ():
                owed.append(ReadBeat(rng.getrandbits(config.bus_bits), False, left == 0))
    beat.offer(None)
    fifo.o.ready = True
    for _ in range(2 * config.weight_fifo_rows + 4):
        await bench.cycle()


def _awkward_float(rng: Random) -> int:
    """A float32's bits, which often lie half way between two bfloat16s or above the largest."""
    bits = word(rng, wild=0.5) & 0xFFFFFFFF
    return rng.choice((bits, bits, bits & ~0xFFFF | 0x8000, bits & 0x8000FFFF | 0x7F7F0000))
