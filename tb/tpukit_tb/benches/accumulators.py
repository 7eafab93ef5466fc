"""The accumulators, with sums that wrap in every row and column, and then with contending ports."""

from collections import deque
from collections.abc import Sequence
from itertools import product

import numpy as np

from tpukit_hdl.isa import INT32
from tpukit_hdl.latencies import READ_LATENCY, UPDATE_LATENCY, write_latency
from tpukit_sim.golden.arithmetic import Wide, wrap
from tpukit_sim.golden.cycle.accumulators import Accumulators
from tpukit_sim.golden.cycle.interfaces import Access, Update
from tpukit_sim.golden.machine import Machine

from ..lockstep import Bench
from ..programs import float_values, values
from ..stimulus import Chance

_BITS = range(1, 32)
_FRACTION_BITS = 23
_DIRECTIONS = ("up", "down")


async def run(bench: Bench) -> None:
    side, rows = bench.config.side, bench.config.accumulator_rows
    bench.goals.expect("a sum wraps", product(_DIRECTIONS, range(rows), range(side)))
    bench.goals.expect("a sum carries", product(_DIRECTIONS, range(2), range(side), _BITS))
    await _across(bench, dict.fromkeys(range(rows), 31))
    for first in range(0, len(_BITS), rows // 2):
        bits = _BITS[first : first + rows // 2]
        banks = (bench.rng.sample(range(k, k + rows // 2), len(bits)) for k in (0, rows // 2))
        await _across(bench, {r: bit for bank in banks for r, bit in zip(bank, bits, strict=True)})
    if bench.config.bfloat16:
        await _cancel(bench)
    await _contend(bench)


async def _across(bench: Bench, bits: dict[int, int]) -> None:
    """Takes each of these rows up across a carry into its own bit, and back down."""
    rng, config, machine = bench.rng, bench.config, Machine(bench.config)
    side, rows = config.side, list(bits)
    for row, bit in bits.items():
        edges = np.array([values.boundary(rng, bit) for _ in range(side)])
        machine.accumulators[row, :side] = wrap(edges - 1)
    model = Accumulators(config, machine.accumulators, Update(), Access())
    await bench.power_on({"accumulators": model}, machines=[machine])
    # Each step is as large as the MXU can give, or as leaves the bit's new value in place.
    most = [min(side * 128 * 127, (1 << bit) - 1) for bit in bits.values()]
    steps = np.array([[values.edgy(rng, range(1, n + 1)) for _ in range(side)] for n in most])
    for direction, sums in zip(_DIRECTIONS, (steps, -steps), strict=True):
        old = machine.accumulators[rows, :side].astype(np.int64)
        await _add_and_read(bench, model, rows, sums)
        carries = old ^ steps ^ (old + sums)  # or borrows, on the way down
        for (k, column), total in np.ndenumerate(old + sums):
            row, bit = rows[k], bits[rows[k]]
            if int(total) not in INT32:
                bench.goals.hit("a sum wraps", [(direction, row, column)])
            if carries[k, column] >> bit & 1:
                bank = 2 * row // config.accumulator_rows
                bench.goals.hit("a sum carries", [(direction, bank, column, bit)])


async def _cancel(bench: Bench) -> None:
    """Floats that first differ at each bit, so that a sum takes every shift to normalise it."""
    rng, config = bench.rng, bench.config
    rows, side = range(8), config.side
    for bit in range(_FRACTION_BITS):
        old = np.array([[rng.randrange(64 << 23, 190 << 23) for _ in range(side)] for _ in rows])
        changes = np.array([[1 << bit | rng.getrandbits(bit) for _ in row] for row in old])
        machine = Machine(config)
        machine.accumulators[rows, :side] = old
        model = Accumulators(config, machine.accumulators, Update(float=True), Access())
        await bench.power_on({"accumulators": model}, machines=[machine])
        await _add_and_read(bench, model, rows, old ^ changes ^ 1 << 31)


async def _add_and_read(bench: Bench, model: Accumulators, rows: Sequence[int], sums: Wide) -> None:
    update, read, config, groups = model.update, model.read, bench.config, bench.config.groups
    for k in range(len(rows) + write_latency(bfloat16=config.bfloat16)):
        update.valid, update.add, update.row = k < len(rows), True, rows[k % len(rows)]
        due = sums[(k - UPDATE_LATENCY) % len(rows)]
        model.sums = due if update.float else float_values.integer_sums(config, due)
        await bench.cycle()
    for row, group in product(rows, range(groups)):
        read.valid, read.address = True, row * groups + group
        await bench.cycle()
    read.valid = False
    for _ in range(READ_LATENCY):
        await bench.cycle()


async def _contend(bench: Bench) -> None:
    rng, config, machine = bench.rng, bench.config, Machine(bench.config)
    side, rows, groups = config.side, config.accumulator_rows, config.groups
    hot = [0, rows // 2 - 1, rows // 2, rows - 1, *rng.sample(range(rows), 12)]
    machine.accumulators[hot, :side] = [[values.word(rng) for _ in range(side)] for _ in hot]
    update, read = Update(), Access()
    model = Accumulators(config, machine.accumulators, update, read)
    await bench.power_on({"accumulators": model}, machines=[machine])

    updating, reading = Chance(rng), Chance(rng)
    recent = deque[int](maxlen=write_latency(bfloat16=config.bfloat16))
    due_float = deque([False] * UPDATE_LATENCY, UPDATE_LATENCY)
    sums = range(side * -128 * 127, side * 128 * 128 + 1)
    half = 1 << (config.address_bits - 1)
    for _ in range(3000):
        update.row = rng.choice([row for row in hot if row not in recent])
        update.valid, update.add = updating(), rng.random() < 0.9
        recent.append(update.row)
        whole = np.array([values.edgy(rng, sums) for _ in range(side)])
        model.sums = float_values.integer_sums(config, whole)
        if config.bfloat16:
            # Each row keeps to one type, so that its floats stay tame.
            update.float, update.add = hot.index(update.row) % 4 > 0, rng.random() < 0.8
            if due_float[0]:
                model.sums = np.array([float_values.word(rng, wild=0.1) for _ in range(side)])
            due_float.append(update.float)
        read.valid, read.address = reading(), rng.choice(hot) * groups + rng.randrange(groups)
        if rng.random() < 0.1:
            read.address = rng.choice((-1, rows * groups, rng.randrange(-half, half)))
        await bench.cycle()
