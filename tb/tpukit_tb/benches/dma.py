"""The load and store engines, under random programs, memory stalls and damaged beats."""

from tpukit_hdl.isa import Engine

from ..lockstep import Bench
from ..programs.builder import Command
from ..system import run_inside_core


async def run(bench: Bench) -> None:
    system = await run_inside_core(
        bench, lambda core: {"load": core.load, "store": core.store}, [Engine.LOAD, Engine.STORE]
    )
    size = 2 * bench.config.buffer_width
    await system.damage_each_beat(Command(Engine.LOAD, {"bytes": size}), size)
