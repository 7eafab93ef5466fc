"""Programs that put each end of each field into a command whose outcome depends on it.

The commands are random ones, of which one field is then changed. The golden model says whether the
result is legal, and whether another value would have given another outcome, so a new field is swept
as soon as some random command makes use of it.
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import product
from math import prod
from random import Random
from typing import NamedTuple

import numpy as np

from tpukit_hdl.config import Config
from tpukit_hdl.errors import DeviceError
from tpukit_hdl.isa import (
    MATRIX_LOOPS,
    MAX_COUNT,
    Engine,
    Field,
    Space,
    WeightFormat,
    engines_of,
    fields_of,
    initial_fields,
)
from tpukit_hdl.lane_program import MAX_STEPS, STEP_WORDS, LaneOp, Step, constant
from tpukit_sim.golden.instruction_model import InstructionModel
from tpukit_sim.golden.machine import Machine, Stop, Undefined
from tpukit_sim.golden.scalar import COMMANDS

from ..goals import Goals
from ..programs import Program, execute, float_values, values
from ..programs.builder import Command, counters_of
from ..programs.commands import Commands
from .builder import Sweep

_WINDOWS, _COMMANDS_IN_A_WINDOW = 60, 30
_ATTEMPTS, _STRICT_ATTEMPTS = 300, 3
_CASES_IN_A_PROGRAM = 60
_MOST_POINTS = 1 << 12  # of a command, beyond those that the swept field itself asks for
_MOST_RUNS = 6  # stores of the cells that one command has changed

_Fields = dict[str, int]


class _Outcome(NamedTuple):
    """``machine`` is what the commands leave. If they stop with a fault, there is none."""

    commands: list[Command]
    machine: Machine | None

    def differs_from(self, other: "_Outcome") -> bool:
        if not (self.machine and other.machine):
            return bool(self.machine or other.machine)
        # A command that needs other partners can't pass for this one either.
        alike = sum(a == b for a, b in zip(self.commands, other.commands, strict=False))
        pairs = zip(_memories(self.machine), _memories(other.machine), strict=True)
        return alike < len(self.commands) - 1 or any(a.tobytes() != b.tobytes() for a, b in pairs)


def every_end(config: Config, rng: Random, goals: Goals) -> Iterator[Program]:
    sweeper = _Sweeper(config, rng)
    for engine in engines_of(config):
        for field in fields_of(engine, config).values():
            if field.name.endswith("splat") and config.vector_lanes == 1:
                continue  # There is no other lane to copy to, so no value can matter.
            name, allowed = f"{engine.name.lower()}.{field.name}", field.values(config)
            sweep = _each_bit if allowed == STEP_WORDS else _each_end
            for value, outcome in sweep(sweeper, engine, field, goals, name):
                yield from sweeper.add(outcome, f"{name} = {value}")
            yield from sweeper.flush()


def _each_end(
    sweeper: "_Sweeper", engine: Engine, field: Field, goals: Goals, name: str
) -> Iterator[tuple[int, _Outcome]]:
    ends = values.ends(field.values(sweeper.config))
    if len(ends) > 1:
        goals.expect(f"{name} matters at", ends)
        for value in ends:
            if outcome := sweeper.find(engine, field, value):
                goals.hit(f"{name} matters at", [value])
                yield value, outcome


def _each_bit(
    sweeper: "_Sweeper", engine: Engine, field: Field, goals: Goals, name: str
) -> Iterator[tuple[int, _Outcome]]:
    """Few of a step word's ends are steps that can run, so the random commands' own words serve."""
    goal, bits = f"{name} matters with the bit and level", range(STEP_WORDS[-1].bit_length())
    wanted = set(product(bits, (0, 1)))
    if field.name == f"step{MAX_STEPS - 1}":
        # No step follows the last, so it changes memory only by a store.
        stores = Step(LaneOp.COPY, store=0).encode().bit_length() - 1
        wanted.remove((stores, 0))
    goals.expect(goal, wanted)
    for fields in sweeper.users(engine, field):
        word = fields[field.name]
        levels = {(bit, word >> bit & 1) for bit in bits}
        if levels & wanted and (outcome := sweeper.decided_by(Command(engine, fields), field)):
            wanted -= levels
            goals.hit(goal, levels)
            yield word, outcome


class _Sweeper:
    """Gathers the cases that run to their end into programs. One that faults is a program alone."""

    def __init__(self, config: Config, rng: Random) -> None:
        self.config, self._rng, self._model = config, rng, InstructionModel(config)
        self._pools: dict[Engine, list[_Fields]] = {engine: [] for engine in Engine}
        for _ in range(_WINDOWS):
            commands = Commands(config, rng)
            for _ in range(_COMMANDS_IN_A_WINDOW * (3 if config.bfloat16 else 1)):
                # An engine's later commands may need what its first one leaves, so they are no use.
                for engine, fields in dict(reversed(commands.work())).items():
                    self._pools[engine].append(fields)
        # The data ends well between two powers of two. No end of an address then lies in the
        # code that follows it, and the buffer's copies of it don't lie a power of two apart.
        size = (5 << (len(commands.external) - 1).bit_length() - 2) - 4
        self._data = (float_values if config.bfloat16 else values).data(rng, size)
        self._useful: dict[tuple[Engine, str], list[_Fields]] = {}
        self._fault: Program | None = None
        self._begin()

    def users(self, engine: Engine, field: Field) -> list[_Fields]:
        """The random commands that set this field."""
        return [fields for fields in self._pools[engine] if field.name in fields]

    def decided_by(self, command: Command, step: Field) -> _Outcome | None:
        """The outcome of a lane program, if it has another with a plain copy in place of a step."""
        own = Step.decode(command.fields[step.name])
        copy = Step(LaneOp.COPY, constant(0), d=own.d, store=own.store)
        outcome, other = (self._try(command, step, s.encode()) for s in (own, copy))
        matters = outcome and outcome.machine and other and outcome.differs_from(other)
        return outcome if matters else None

    def find(self, engine: Engine, field: Field, value: int) -> _Outcome | None:
        """Commands in which it matters that the field has this value."""
        rng, allowed = self._rng, field.values(self.config)
        useful = self._useful.setdefault((engine, field.name), [])
        # What a register that is too narrow would hold instead.
        narrowed = value ^ 1 << max((value if value >= 0 else ~value).bit_length() - 1, 0)
        pool = self.users(engine, field) or self._pools[engine]
        for attempt in range(_ATTEMPTS):
            base = Command(engine, rng.choice(useful if useful and rng.random() < 0.7 else pool))
            if attempt < _STRICT_ATTEMPTS and narrowed in allowed:
                rivals = [narrowed]
            else:
                own = base.fields.get(field.name, field.reset(self.config))
                rivals = [v for v in dict.fromkeys((own, allowed[0], allowed[-1])) if v != value]
            outcome = self._try(base, field, value)
            others = (self._try(base, field, rival) for rival in rivals[:2])
            if not (outcome and any(other and outcome.differs_from(other) for other in others)):
                continue
            if outcome.machine or self._faults(outcome.commands, field):
                useful.append(base.fields)
                return outcome
        return None

    def add(self, outcome: _Outcome, name: str) -> Iterator[Program]:
        """Takes the outcome that ``find`` has just given."""
        if outcome.machine is None:
            assert self._fault is not None
            yield replace(self._fault, name=f"the command with {name}")
            return
        before = [memory.copy() for memory in _memories(self._sweep.machine)]
        self._sweep.run(outcome.commands)
        self._store_changes(before)
        self._names.append(name)
        room = self._sweep.entry - self._sweep.next_result
        if len(self._names) == _CASES_IN_A_PROGRAM or room < self._most_results:
            yield from self.flush()

    def flush(self) -> Iterator[Program]:
        if self._names:
            yield self._sweep.finish(f"the commands from {self._names[0]} to {self._names[-1]}")
            self._begin()

    def _begin(self) -> None:
        """A new program, which first fills every on-chip memory."""
        config, data = self.config, self._data
        self._names: list[str] = []
        memories = _memories(Machine(config))
        self._most_results = len(data) + sum(memory.nbytes for memory in memories)
        self._sweep = sweep = Sweep(config, self._rng, data, 2 * self._most_results)
        for first in sweep.buffer[:: len(data)]:
            sweep.load(0, sweep.buffer[first : first + len(data)])
        sweep.command(Engine.WEIGHTS, rows=config.side)
        image = {"x_limit": config.buffer_bytes, "pad": 77, "ox_stride": 1}
        sweep.command(Engine.MATRIX, **image, ox_count=config.accumulator_rows)
        step = min(4, (config.buffer_bytes - 4 * config.vector_lanes) // config.scratch_rows)
        rows = {"target_space": Space.SCRATCH, "target_stride0": 1, "count0": config.scratch_rows}
        sweep.command(Engine.VECTOR, source_space=Space.INT32, source_stride0=step, **rows)

    def _try(self, command: Command, field: Field, value: int) -> _Outcome | None:
        """What the command does with this value, unless that is undefined."""
        config, (engine, fields) = self.config, command
        counters = [counter.name for counter in counters_of(engine, config)]
        fields = fields | {field.name: value}
        if field.name in counters and prod(fields.get(c, 1) for c in counters) > _MOST_POINTS:
            fields |= {name: 1 for name in counters if name != field.name}

        # The trial's external memory is only the data, without the results so far.
        external = self._sweep.machine.external
        copies = {id(config): config, id(external): external[: len(self._data)].copy()}
        machine = deepcopy(self._sweep.machine, copies)
        commands = self._with_partners(Command(engine, fields))
        try:
            for each in commands:
                _execute(machine, each)
            if machine.tiles:
                tiles = min(sum(len(batch.tiles) for batch in machine.tiles), MAX_COUNT)
                commands.append(self._consumer(tiles, machine.tiles[0].format))
                _execute(machine, commands[-1])
        except Stop:
            # With nothing to empty it, the FIFO could fill before the row that is at fault. But any
            # fault passes for a count, so a starved consumer would hide that bits of it were lost.
            if commands[-1].engine == Engine.WEIGHTS and field.name not in counters:
                commands.append(self._consumer(MAX_COUNT, fields.get("format", WeightFormat.INT8)))
            return _Outcome(commands, None)
        except Undefined:
            return None
        return _Outcome(commands, machine) if commands else None

    def _with_partners(self, command: Command) -> list[Command]:
        """A changed command, with whatever gives it its tiles or shares its link.

        The list is empty if there is no such partner.
        """
        config = self.config
        fields = initial_fields(command.engine, config) | command.fields
        if command.engine == Engine.MATRIX:
            tiles = prod(fields[f"{loop}_count"] for loop in list(MATRIX_LOOPS)[2:])
            height = fields["taps"] * fields["lines"] or config.side
            # With too few, the command ends in a deadlock, unless it has lost count.
            rows = min(tiles * height, len(self._data) // (2 * config.row_bytes))
            form = WeightFormat.BFLOAT16 if fields["float"] else WeightFormat.INT8
            supply = {"rows": rows, "tile_rows": height, "format": form}
            return [Command(Engine.WEIGHTS, supply), command]
        if command.engine in (Engine.SEND, Engine.RECEIVE):
            # The partner's bytes lie at an end of the buffer, apart from the command's own.
            start, size, whole = fields["buffer"], fields["bytes"], config.buffer_bytes
            at = whole - size if start < size else 0
            if 0 <= start <= whole - size and abs(at - start) < size:
                return []
            other = {"link": fields["link"] ^ 1, "buffer": at, "bytes": size}
            if command.engine == Engine.SEND:
                return [command, Command(Engine.RECEIVE, other)]
            return [Command(Engine.SEND, other), command]
        return [command]

    def _consumer(self, tiles: int, form: int) -> Command:
        """A matrix command that uses up so many tiles of this format."""
        is_float = int(form != WeightFormat.INT8)
        rows = {"ox_count": 4, "ox_stride": 2 * self.config.side, "x_limit": 1024}
        return Command(Engine.MATRIX, rows | {"kc_count": tiles, "kc_stride": 2, "float": is_float})

    def _faults(self, commands: list[Command], field: Field) -> bool:
        """Whether the commands fault as a program of their own, where memory holds its code too."""
        sweep = Sweep(self.config, self._rng, self._data, 0)
        for command in commands:
            sweep.start(command, {})
        # At the origin, an address that loses its one high bit comes back into memory.
        program = replace(sweep.finish(""), origin=0)
        try:
            cause, pc, _ = execute(self._model, program)
        except DeviceError:
            return False
        # A count that is too large may run out of two things, in an order that timing decides.
        several = values.is_counter(field.values(self.config))
        self._fault = replace(program, cause=cause, pc=pc, any_fault=several)
        return bool(cause)

    def _store_changes(self, before: list[np.ndarray]) -> None:
        """Adds the cells that differ from ``before`` to the results, ahead of the next command."""
        sweep, size = self._sweep, len(self._data)
        external, buffer, sums, scratch = (
            _runs(np.flatnonzero((old != new).reshape(len(old), -1).any(axis=1)))
            for old, new in zip(before, _memories(sweep.machine), strict=True)
        )
        for cells in buffer:
            sweep.store(cells)
        # The others go by way of the buffer's last part.
        via = sweep.buffer[-1024:]
        for rows in sums:
            sweep.store_sums(rows, via)
        for rows in scratch:
            sweep.store_vectors(Space.SCRATCH, rows, via)
        for cells in external:
            for first in cells[:: len(via)]:
                part = via[: min(cells.stop, size) - first]
                sweep.load(first, part)
                sweep.store(part)


def _execute(machine: Machine, command: Command) -> None:
    engine, fields = command
    COMMANDS[engine](machine, initial_fields(engine, machine.config) | fields)


def _memories(machine: Machine) -> list[np.ndarray]:
    return [machine.external, machine.buffer, machine.accumulators, machine.scratch]


def _runs(cells: np.ndarray) -> list[range]:
    """A few ranges that hold all of these sorted cells, cut at the widest gaps between them."""
    gaps = np.diff(cells)
    widest = np.argsort(gaps)[-(_MOST_RUNS - 1) :]
    cuts = np.sort(widest[gaps[widest] > 64]) + 1
    return [range(int(p[0]), int(p[-1]) + 1) for p in np.split(cells, cuts) if len(p)]
