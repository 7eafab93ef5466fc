"""The cycle model's core with a host and a memory around it, to run programs on."""

from collections.abc import Callable, Collection, Iterable, Mapping

from tpukit_hdl.isa import Engine, Opcode
from tpukit_hdl.registers import Cause, Register
from tpukit_sim.golden.cycle.block import Block
from tpukit_sim.golden.cycle.chip import Chip
from tpukit_sim.golden.cycle.core import Core

from .cables import loop_back
from .lockstep import MAX_CYCLES, Bench
from .memory import Memory
from .programs import Program, fault_programs, overlap_program, random_program
from .programs.builder import Command
from .programs.legal import Writer
from .report import Activity
from .stimulus import Chance, Droughts


class System:
    def __init__(self, bench: Bench, core: Chip, memory: Memory | None = None) -> None:
        self.memory = memory or Memory(core.m_axi, latency=bench.config.memory_latency)
        self._bench, self._core, self._axi = bench, core, core.s_axil
        self._axi.bready = self._axi.rready = True
        self._activity = Activity(core, bench.config, self.memory.cells)
        bench.activity = self._activity.describe
        bench.hooks += [self.memory.step, self._activity.step]
        loop_back(bench, core.link)

    async def write_register(self, offset: int, value: int) -> None:
        axi = self._axi
        axi.awaddr, axi.wdata, axi.wstrb = offset, value, 0xF
        axi.awvalid = axi.wvalid = True
        await self._until(lambda: axi.awready)
        axi.awvalid = axi.wvalid = False
        await self._until(lambda: axi.bvalid)

    async def read_register(self, offset: int) -> int:
        axi = self._axi
        axi.araddr, axi.arvalid = offset, True
        await self._until(lambda: axi.arready)
        axi.arvalid = False
        await self._until(lambda: axi.rvalid)
        return axi.rdata

    async def wait(self, max_cycles: int) -> bool:
        """Runs until ``irq`` is high, and says whether it was in time."""
        for _ in range(max_cycles):
            if self._core.irq:
                break
            await self._bench.cycle()
        return self._core.irq

    async def start(self, program: Program) -> None:
        self.memory.cells[:], self._activity.program = program.image, program
        self.memory.origin = self._activity.origin = program.origin
        for offset, value in program.register_writes(program.origin):
            await self.write_register(offset, value)

    async def run(self, program: Program) -> None:
        await self.start(program)
        if not await self.wait(MAX_CYCLES):
            self._bench.fail(f"the cycle model hangs on {program.name}")
        if (cause := await self.read_register(Register.FAULT_CAUSE)) != program.cause:
            self._bench.fail(f"the cycle model ends {program.name} with cause {cause}")

    async def damage_each_beat(self, command: Command, size: int) -> None:
        """Runs a command that reads the first ``size`` bytes, with each beat failing in turn."""
        config = self._bench.config
        for self.memory.damaged in range(0, size, config.bus_bytes):
            writer = Writer(config, self._bench.rng)
            pc = writer.start(command, {})
            writer.emit(Opcode.HALT)
            await self.run(writer.program("a read of one damaged beat", Cause.BUS_ERROR, pc))
        self.memory.damaged = None

    async def _until(self, condition: Callable[[], int]) -> None:
        await self._bench.cycle()
        while not condition():
            await self._bench.cycle()


async def run_inside_core(
    bench: Bench,
    parts: Callable[[Core], Mapping[str, Block]],
    faults: Collection[Engine | None],
    directed: Iterable[Program] = (),
) -> System:
    """Tests blocks that take commands: the rest of the cycle model gives them their inputs.

    It runs the ``directed`` programs, those for the ``faults`` of these engines, one that keeps all
    engines busy, a random one, and the busy one again with long stalls. The result can run more.
    """
    config, rng, core = bench.config, bench.rng, Chip(bench.config)
    await bench.power_on(
        parts(core.engines),
        within=core,
        held=lambda: not core.control.running,
        machines=[each.machine for each in core.cores],
    )
    memory = Memory(core.m_axi, latency=rng.randint(1, 30), stall=lambda: Chance(rng, most=0.6))
    system = System(bench, core, memory)
    for program in directed:
        await system.run(program)
    for fault, _ in fault_programs(config, rng.getrandbits(32), engines=faults):
        await system.run(fault)
    await system.run(overlap_program(config, rng.getrandbits(32)))
    await system.run(random_program(config, rng.getrandbits(32), steps=40))
    # Channels that stop altogether for a long while fill every FIFO on the way to them.
    usual, memory.stalls = memory.stalls, [Droughts(rng) for _ in memory.stalls]
    await system.run(overlap_program(config, rng.getrandbits(32)))
    memory.stalls = usual
    return system
