"""Verilator's line coverage of the generated core, under random programs, faults and lane ops."""

import os
import re
import tempfile
from pathlib import Path
from random import Random
from typing import NamedTuple
from unittest.mock import patch

from tpukit_hdl.config import Config
from tpukit_hdl.registers import ADDRESS_BITS
from tpukit_sim import builds
from tpukit_sim.golden.instruction_model import InstructionModel
from tpukit_sim.rtl import RtlBackend

from .goals import Goals
from .programs import fault_programs, random_program, require_agreement
from .sweeps.lane_programs import every_op

_RECORD = re.compile(r"^C '.*?\x01l\x02(\d+)\x01.*' (\d+)$", re.M)


class Lines(NamedTuple):
    """``points`` counts the blocks and branches in the Verilog. ``missed`` has their lines."""

    points: int
    missed: list[str]


def measure(config: Config, *, programs: int) -> Lines:
    library = builds.library(config, traced=False, options=["--coverage-line"])
    model = InstructionModel(config)
    with tempfile.TemporaryDirectory(prefix="tpukit-") as folder:
        counts = Path(folder, "coverage.dat")
        with (
            patch.dict(os.environ, TPUKIT_COVERAGE=str(counts)),
            RtlBackend(config, stall_seed=1, library=library) as core,
        ):
            for fault, _ in fault_programs(config, 0):
                require_agreement(core, model, fault)
            for seed in range(programs):
                require_agreement(core, model, random_program(config, seed))
            for program in every_op(config, Random(0), Goals()):
                require_agreement(core, model, program)
            for offset in range(0, 1 << ADDRESS_BITS, 4):
                core.read_register(offset)
        records = _RECORD.findall(counts.read_text(encoding="utf-8"))
    text = builds.verilog(config).read_text(encoding="utf-8").splitlines()
    missed = [f"{line}: {text[int(line) - 1].strip()}" for line, hits in records if hits == "0"]
    return Lines(len(records), missed)
