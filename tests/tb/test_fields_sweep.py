"""The ``fields`` sweep raises no false alarm on sound hardware."""

from random import Random

import pytest

from tpukit_hdl.isa import Engine, fields_of
from tpukit_sim.golden.instruction_model import InstructionModel
from tpukit_sim.rtl import RtlBackend
from tpukit_tb.configs import CORNERS, SCALED_CORNERS
from tpukit_tb.goals import Goals
from tpukit_tb.programs import require_agreement
from tpukit_tb.sweeps import fields


def test_weights_reach_their_fault_through_a_small_fifo(monkeypatch):
    config = SCALED_CORNERS["everything"]
    strides = {k: f for k, f in fields_of(Engine.WEIGHTS, config).items() if "stride" in f.name}
    monkeypatch.setattr(fields, "engines_of", lambda config: [Engine.WEIGHTS])
    monkeypatch.setattr(fields, "fields_of", lambda engine, config: strides)
    faults = [program for program in fields.every_end(config, Random(1), Goals()) if program.cause]
    assert len(faults) > 20
    with RtlBackend(config) as core:
        for program in faults:
            require_agreement(core, InstructionModel(config), program)


@pytest.mark.parametrize(("name", "goal_count"), [("smallest", 0), ("wide_bus", 1)])
def test_splat_must_matter_only_with_several_lanes(name, goal_count, monkeypatch):
    config, goals = CORNERS[name], Goals()
    splat = {k: f for k, f in fields_of(Engine.VECTOR, config).items() if f.name == "splat"}
    monkeypatch.setattr(fields, "engines_of", lambda config: [Engine.VECTOR])
    monkeypatch.setattr(fields, "fields_of", lambda engine, config: splat)
    list(fields.every_end(config, Random(1), goals))
    assert (len(goals.sizes()), goals.missed()) == (goal_count, [])
