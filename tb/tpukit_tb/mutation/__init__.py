"""Counts how many faults in the RTL the benches catch."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from tpukit_hdl.config import PRESETS, Config
from tpukit_hdl.errors import DeviceError
from tpukit_sim import builds as core_builds
from tpukit_sim.golden.instruction_model import InstructionModel
from tpukit_sim.rtl import RtlBackend

from .. import builds, ports
from ..configs import CORNERS, SCALED_CORNERS
from ..programs import fault_programs, random_program, require_agreement
from ..runner import BLOCKS
from ..simulator import Simulator
from ..worker import Mismatch
from .faults import SWITCH, Mutant, mutate, plant, planted

__all__ = ["Mutant", "Trial", "trials"]

SEEDS = 3

# The blocks that bfloat16 replaces are tried in their int8 form too.
_BUILDS = (
    (SCALED_CORNERS["everything"], BLOCKS),
    (SCALED_CORNERS["everything"], ("core",)),
    (CORNERS["wide_bus"], ("mxu", "weight_fifo")),
)


class Trial(NamedTuple):
    """``catches(number, seed)`` runs ``bench`` with that mutant on. Number 0 is none."""

    bench: str
    mutant: Mutant
    catches: Callable[[int, int], bool]

    def caught(self, seeds: int = SEEDS) -> bool:
        return any(self.catches(self.mutant.number, seed) for seed in range(seeds))


def trials() -> Iterator[Trial]:
    """Each kind of module is tried in the first build that has it."""
    tried: set[str] = set()
    for config, benches in _BUILDS:
        build = builds.simulator(config, benches, plant)
        table, mutants = ports.load(build), [m for m in planted(build) if m.kind not in tried]
        owners = {f"{port.path[0]}_block": bench for bench in table for port in table[bench]}
        for mutant in mutants:
            bench = owners.get(mutant.file, "core")
            yield Trial(bench, mutant, partial(_bench_fails, config, build, bench))
        tried |= {mutant.kind for mutant in mutants}

    # The compact core's top module is a kind of its own, under the same comment.
    config, tried = PRESETS["icebreaker"], {kind for kind in tried if "AXI ports" not in kind}
    text = core_builds.verilog(config).read_text(encoding="utf-8")
    text, mutants = mutate(text, "compact", 0, tried)
    library = core_builds.library(config, traced=False, text=text)
    for mutant in mutants:
        yield Trial("compact", mutant, partial(_programs_fail, config, library))


def _bench_fails(config: Config, build: Path, bench: str, number: int, seed: int) -> bool:
    with patch.dict(os.environ, {SWITCH: str(number)}):
        with Simulator(config, [bench], seed=seed, build=build) as simulator:
            try:
                simulator.call("bench", bench)
            except Mismatch:
                return True
    return False


def _programs_fail(config: Config, library: Path, number: int, seed: int) -> bool:
    """The compact core has no cycle model, so its bench is the instruction model.

    It must also keep quiet on its trace ports.
    """
    model = InstructionModel(config)
    with patch.dict(os.environ, {SWITCH: str(number)}):
        with RtlBackend(config, stall_seed=seed, library=library) as core:
            try:
                core.log_commands(True)
                for k in range(25):
                    require_agreement(core, model, random_program(config, 25 * seed + k))
                    if len(core.command_log()):
                        return True
                for fault, good in fault_programs(config, seed):
                    require_agreement(core, model, fault)
                    require_agreement(core, model, good)
            except DeviceError:
                return True
    return False
