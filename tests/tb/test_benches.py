"""The RTL equals the golden models, and the stimulus hits every coverage point."""

import pytest

from tpukit_hdl.config import PRESETS
from tpukit_hdl.errors import InputError
from tpukit_tb.configs import CORNERS, FLOAT_CORNERS, PACKED_CORNERS, SCALED_CORNERS
from tpukit_tb.runner import BLOCKS, benches_of, verify

EDGE = ("edge4", "edge8", "edge16")
ALL_CORNERS = CORNERS | FLOAT_CORNERS | SCALED_CORNERS | PACKED_CORNERS
CONFIGS = PRESETS | ALL_CORNERS


def check(name, benches, seed=0):
    started = set()
    results = verify(
        CONFIGS[name],
        config_name=name,
        seed=seed,
        benches=benches,
        progress=lambda finished, bench, cycles: started.add(bench),
    )
    assert not [result.mismatch or result.missed for result in results if not result.passed]
    assert [result.bench for result in results] == list(benches)
    assert started == set(benches)
    assert min(result.cycles for result in results) >= 200


def test_the_blocks():
    check("edge4", [name for name in BLOCKS if name in benches_of(PRESETS["edge4"])])


def test_the_core():
    check("edge4", ["core"])


def test_the_quick_sweeps():
    check("edge4", ["memories", "addresses"])


def test_the_float_blocks():
    check("small_bfloat16", ["mxu", "accumulators", "weight_fifo", "lane"])


@pytest.mark.parametrize("name", ["narrow_bus", "packed"])
def test_the_array_with_several_lines_and_with_packed_products(name):
    check(name, ["mxu"])


@pytest.mark.signoff
def test_the_blocks_that_scale_out():
    check("four_cores", ["unified_buffer", "control", "arbiter", "messages", "ici"])


def test_a_bench_needs_its_block():
    with pytest.raises(InputError, match="the ici bench needs a config that sets link_bits"):
        verify(PRESETS["edge4"], config_name="edge4", seed=0, benches=["ici"])


# The test plan's own test, in tests/signoff, runs every bench on `everything`.
@pytest.mark.signoff
@pytest.mark.parametrize("name", [*EDGE, "train8", *(c for c in ALL_CORNERS if c != "everything")])
def test_every_bench(name):
    check(name, benches_of(CONFIGS[name]), seed=1)


@pytest.mark.parametrize("benches", [["mux"], []])
def test_a_bad_choice_of_benches_is_refused(benches):
    with pytest.raises(InputError, match="skew, mxu"):
        verify(PRESETS["edge4"], config_name="edge4", seed=0, benches=benches)
