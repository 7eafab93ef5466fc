"""The benches catch every planted fault, but for those that are shown to change nothing."""

import tomllib
from functools import cache
from pathlib import Path

import pytest

from tpukit_tb import mutation
from tpukit_tb.runner import LOCK_STEP

pytestmark = pytest.mark.signoff
EQUIVALENT = tomllib.loads(Path(__file__).with_name("equivalent.toml").read_text())


@cache
def trials():
    return list(mutation.trials())


def test_few_mutants_are_equivalent():
    keys = {trial.mutant.key for trial in trials()}
    print(f"{len(trials())} mutants, of which {len(EQUIVALENT)} are equivalent")
    assert len(keys) >= 200
    assert set(EQUIVALENT) <= keys, "these mutants are no longer drawn"
    assert len(EQUIVALENT) <= 0.05 * len(keys)


@pytest.mark.parametrize("bench", [*LOCK_STEP, "compact"])
def test_a_bench_catches_all_the_others(bench, record_property):
    own = [trial for trial in trials() if trial.bench == bench]
    assert own
    for catches in {trial.catches.args: trial.catches for trial in own}.values():
        assert not catches(0, 0), "the bench fails with no mutant"
    # A survivor takes a bench's whole length, so one that is listed gets a single seed.
    survivors = [
        trial.mutant
        for trial in own
        if not (trial.caught(seeds=1) if trial.mutant.key in EQUIVALENT else trial.caught())
    ]
    record_property("mutants", len(own))
    record_property("caught", len(own) - len(survivors))
    assert [m for m in survivors if m.key not in EQUIVALENT] == []
    assert len(survivors) == sum(trial.mutant.key in EQUIVALENT for trial in own)
