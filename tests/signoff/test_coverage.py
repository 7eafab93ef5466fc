"""The benches hit every point of the test plan, and programs reach the Verilog's lines."""

import pytest

from tpukit_hdl.config import PRESETS
from tpukit_tb import line_coverage
from tpukit_tb.configs import CORNERS, SCALED_CORNERS
from tpukit_tb.coverage import POINTS
from tpukit_tb.runner import verify

pytestmark = pytest.mark.signoff


def test_every_point_is_hit(record_property):
    results = verify(SCALED_CORNERS["everything"], config_name="everything", seed=0)
    # Only a config without bfloat16 has filters that span several lines.
    results += verify(CORNERS["narrow_bus"], config_name="narrow_bus", seed=0, benches=["matrix"])
    assert not [result.mismatch or result.missed for result in results if not result.passed]
    goals = {name: size for result in results for name, size in result.goals.items()}
    record_property("points", sum(goals.values()))
    assert not [point.name for point in POINTS if point.name not in goals]


@pytest.mark.parametrize("name", ["edge8", "everything"])
def test_line_coverage(name, record_property):
    lines = line_coverage.measure((PRESETS | SCALED_CORNERS)[name], programs=100)
    share = 1 - len(lines.missed) / lines.points
    print(f"{name}: {share:.1%} of {lines.points:,} blocks and branches", *lines.missed, sep="\n")
    record_property(f"{name}_lines", lines.points)
    record_property(f"{name}_hit", lines.points - len(lines.missed))
    assert share >= 0.95
