"""Random programs that run to ``halt`` with every result defined."""

from random import Random

from tpukit_hdl.config import Config
from tpukit_hdl.flits import LINK_WORDS
from tpukit_hdl.isa import Engine, Instruction, Opcode, Space, engines_of, signed32
from tpukit_sim.golden.arithmetic import CONDITIONS, OPERATIONS

from . import float_values, values
from .builder import FREE_REGISTERS, PAGE, Builder, Command
from .commands import Commands
from .program import Program


def random_program(config: Config, seed: int, *, steps: int = 20) -> Program:
    """Fills the on-chip memory that it uses, takes random steps, and stores all that it holds."""
    rng, name = Random(seed), f"random program {seed}"
    if config.cores > 1:
        return _team_program(config, rng, -(-steps // config.cores)).program(name)
    writer = Writer(config, rng)
    writer.fill()
    for _ in range(steps):
        writer.step()
    writer.dump()
    writer.emit(Opcode.HALT)
    return writer.program(name)


def overlap_program(config: Config, seed: int) -> Program:
    """Every engine runs a long command at once, each in its own part of the buffer."""
    writer = Writer(config, Random(seed))
    buffer, rows = writer.commands.buffer, writer.commands.accumulators
    part = [buffer[k * len(buffer) // 8] + writer.rng.randrange(8) for k in range(8)]
    block = {"bytes": 200, "rows": 6}
    count = min(16, len(rows) // 2 - 1)
    matrix = {"buffer": part[0], "accumulator": rows.start, "ox_count": count, "ox_stride": 1}
    # The row after the matrix command's is nearly always in the bank that it adds to.
    sums = {"source": rows[count] * config.groups, "source_space": Space.ACCUMULATOR}
    vector = {"source": part[1], "target": part[2], "source_stride0": 1, "target_stride0": 1}
    commands = [
        Command(Engine.SEND, {"buffer": part[5], "bytes": 200}),
        Command(Engine.RECEIVE, {"link": 1, "buffer": part[6], "bytes": 200, "reduce": 1}),
        Command(Engine.WEIGHTS, {"rows": 40, "tile_rows": 1}),
        Command(Engine.MATRIX, matrix | {"kc_count": 40}),
        Command(Engine.VECTOR, vector | sums | {"source_stride0": 0, "count0": 100}),
        Command(Engine.VECTOR, vector | {"count0": 100, "count1": 3}),
        Command(Engine.LOAD, block | {"buffer": part[3]}),
        Command(Engine.STORE, block | {"buffer": part[4], "memory": 2 * PAGE}),
    ]
    writer.fill()
    # On a narrow port, the vector unit would still be filling when the matrix command had ended.
    writer.emit(Opcode.WAIT, engine=Engine.MATRIX, field=Engine.VECTOR)
    writer.run([command for command in commands if command.engine in engines_of(config)] * 2)
    writer.dump()
    writer.emit(Opcode.HALT)
    return writer.program(f"overlap program {seed}")


def crowded_link_program(config: Config, seed: int, link: int) -> Program:
    """The receive engine waits for a long vector command, while the send engine fills the link.

    The matrix engine then takes the buffer's port, so that the receive engine's FIFO fills too.
    """
    writer, width = Writer(config, Random(seed)), config.buffer_width
    window = writer.commands.buffer
    size = len(window) // 2 - 8 * width
    pair = [
        Command(Engine.SEND, {"link": link, "buffer": window.start, "bytes": size}),
        Command(Engine.RECEIVE, {"link": link ^ 1, "buffer": window[-size], "bytes": size}),
    ]
    delay = {"source": window.start, "target": window[size], "count0": 4 * LINK_WORDS}
    load = Command(Engine.LOAD, {"buffer": window.start, "bytes": size})
    writer.run([load, *pair, Command(Engine.VECTOR, delay)])
    for engine in (Engine.RECEIVE, Engine.MATRIX):
        writer.emit(Opcode.WAIT, engine=engine, field=Engine.VECTOR)
    rows = {"buffer": window.start, "ox_count": 240, "decimate": 15}
    writer.run([Command(Engine.WEIGHTS, {}), Command(Engine.MATRIX, rows)])
    writer.run(pair * (2 * LINK_WORDS * width // size + 1))
    writer.store(window[-size:])
    writer.emit(Opcode.HALT)
    return writer.program(f"the program that fills link {link}")


def vector_program(config: Config, seed: int, *, commands: int = 60) -> Program:
    """Only vector commands, which have more settings than a mixed program reaches."""
    writer = Writer(config, Random(seed))
    writer.fill()
    for _ in range(commands):
        writer.run([writer.commands.vector()])
        if config.bfloat16 and writer.rng.random() < 0.5:
            writer.run(writer.commands.lane_programs())
    writer.dump()
    writer.emit(Opcode.HALT)
    return writer.program(f"vector program {seed}")


def _team_program(config: Config, rng: Random, steps: int) -> Builder:
    """Each core works in its own memory. After a last ``sync``, it copies another's results."""
    writers = [Writer(config.of_core(k), rng, k) for k in range(config.cores)]
    syncs = rng.sample(range(steps), rng.randint(0, min(steps, 3)))
    for writer, other in zip(writers, writers[1:] + writers[:1], strict=True):
        writer.fill()
        for step in range(steps):
            writer.step()
            if step in syncs:
                writer.sync()
        writer.dump()
        writer.sync()
        writer.copy_last_results(other)
        # A second fork does nothing, and a core that has halted holds up no sync.
        for opcode in rng.choices((Opcode.FORK, Opcode.SYNC), k=rng.randrange(3)):
            writer.emit(opcode)
        writer.emit(Opcode.HALT)

    first = writers[0]
    head = [Instruction(Opcode.ADDI)] * rng.randrange(3) + [Instruction(Opcode.FORK)]
    for k in range(config.cores):
        distance = config.cores - k + sum(len(writer.words) for writer in writers[:k])
        head.append(Instruction(Opcode.BEQ, immediate=distance))
    first.words = [i.encode() for i in head] + [word for w in writers for word in w.words]
    first.data = b"".join(writer.data for writer in writers)
    return first


class Writer(Builder):
    """Writes the parts of a random program."""

    def __init__(self, config: Config, rng: Random, core: int | None = None) -> None:
        self.commands = commands = Commands(config, rng)
        rows = len(commands.accumulators) * config.groups + len(commands.scratch_targets)
        results = len(commands.buffer) + rows * 4 * config.vector_lanes
        data = (float_values if config.bfloat16 else values).data(rng, len(commands.external))
        super().__init__(config, rng, data, results, core)

    def fill(self) -> None:
        buffer, rows, scratch = (
            getattr(self.commands, name) for name in ("buffer", "accumulators", "scratch")
        )
        load = {"memory": self.rng.randrange(len(buffer)), "buffer": buffer.start}
        product = {"buffer": buffer.start, "accumulator": rows.start, "ox_stride": 3}
        table = {"source": buffer.start, "source_space": Space.INT32, "source_stride0": 4}
        table |= {"target": scratch.start, "target_space": Space.SCRATCH, "target_stride0": 1}
        self.run(
            [
                Command(Engine.LOAD, load | {"bytes": len(buffer)}),
                self.commands.weights(1, self.config.side),
                Command(Engine.MATRIX, product | {"ox_count": len(rows)}),
                Command(Engine.VECTOR, table | {"count0": len(scratch)}),
            ]
        )

    def step(self) -> None:
        rng = self.rng
        for _ in range(rng.randrange(4)):
            self._compute()
        if self.config.bfloat16 and rng.random() < 0.2:
            self.take(rng.choice(FREE_REGISTERS))
        if rng.random() < 0.3:
            self._branch()
        if rng.random() < 0.1:
            engine, other = rng.choices(engines_of(self.config), k=2)
            self.emit(Opcode.WAIT, engine=engine, field=other, immediate=rng.choice((0, 1, 255)))
        if rng.random() < 0.15:
            body = [command for _ in range(rng.randint(1, 3)) for command in self.commands.work()]
            self.loop(body, rng.randint(1, 4))
        elif rng.random() < 0.15:
            self._crowd()
        else:
            self.run(self.commands.work())

    def dump(self) -> None:
        """Stores the buffer's window, and then, by way of it, the other memories' windows."""
        commands, groups = self.commands, self.config.groups
        window, rows = commands.buffer, commands.accumulators
        self.store(window)
        self.store_vectors(
            Space.ACCUMULATOR, range(rows.start * groups, rows.stop * groups), window
        )
        self.store_vectors(Space.SCRATCH, commands.scratch_targets, window)

    def copy_last_results(self, other: "Writer") -> None:
        """All cores' results end at the same distance from their ``base``."""
        block = {"buffer": self.commands.buffer.start, "bytes": 64}
        theirs = other.base - self.base + self.next_result - 64
        self.start(Command(Engine.LOAD, block | {"memory": theirs}), {})
        self.start(Command(Engine.STORE, block), {Engine.LOAD: 0})

    def _crowd(self) -> None:
        """A repeated command needs no ``set``, so the queues fill and the engines contend."""
        commands = self.commands
        transfers = [[commands.transfer(engine)] for engine in (Engine.LOAD, Engine.STORE)]
        groups = self.rng.sample([*transfers, commands.product(), [commands.vector()]], 4)
        groups += [commands.message()] if self.config.link_bits else []
        self.run([command for group in groups for command in group] * self.rng.randint(2, 5))

    def _compute(self) -> None:
        """Later fields are set relative to the registers, so a wrong value in one shows."""
        rng, registers = self.rng, self.registers
        rd, ra, rb = rng.choices(FREE_REGISTERS, k=3)
        if rng.random() < 0.5:
            immediate = values.word(rng)
            self.emit(Opcode.ADDI, rd=rd, ra=ra, immediate=immediate)
            result = registers[ra] + immediate
        else:
            opcode = Opcode(rng.choice(list(OPERATIONS)))
            self.emit(opcode, rd=rd, ra=ra, rb=rb)
            result = OPERATIONS[opcode](registers[ra], registers[rb])
        registers[rd] = signed32(result) if rd else 0

    def _branch(self) -> None:
        """The wrong way leads to a fault."""
        rng = self.rng
        opcode = rng.choice([Opcode.BEQ, Opcode.BNE, Opcode.BLT, Opcode.BGE])
        ra, rb = rng.choices(FREE_REGISTERS, k=2)
        if CONDITIONS[opcode](self.registers[ra], self.registers[rb]):
            skipped = rng.choice((0, 1, rng.randrange(100)))
            self.emit(opcode, ra=ra, rb=rb, immediate=skipped + 1)
            self.words += [0] * skipped
        else:
            self.emit(opcode, ra=ra, rb=rb, immediate=1 << 20)
