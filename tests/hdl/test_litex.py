"""The core in a LiteX SoC, where RISC-V firmware drives it through the C driver."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.corpus import corpus_models
from tpukit_hdl.errors import InputError
from tpukit_sim import toolchain
from tpukit_tb.configs import CORNERS

pytestmark = pytest.mark.signoff
EXAMPLE = Path(__file__).parents[2] / "examples/litex"
KWS = [model for model in corpus_models(".tflite") if model.id in ("mlperf_kws", "corpus")]


@pytest.mark.parametrize("folder", KWS)
def test_firmware_runs_keyword_spotting_exactly(folder, tmp_path):
    inputs, expected = (np.load(folder / name)[:3] for name in ("inputs.npy", "expected.npy"))
    work = shutil.copytree(EXAMPLE, tmp_path / "litex", ignore=shutil.ignore_patterns("build"))
    inputs.tofile(work / "x.raw")
    done = subprocess.run(
        ["make", f"PYTHON={sys.executable}", f"MODEL={folder / 'model.tflite'}", "INPUTS=x.raw"],
        cwd=work,
        env=toolchain.require().environment(),
        input="",
        capture_output=True,
        text=True,
        timeout=3600,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    console = done.stdout.rpartition("obj_dir/Vsim")[2]
    print(console)
    assert "The self-test passed" in console
    assert re.findall(r"output (\w+)", console) == [y.tobytes().hex() for y in expected]
    assert "PASS" in console


def test_the_user_writes_at_most_ten_lines():
    assert len((EXAMPLE / "soc.py").read_text().splitlines()) <= 10


@pytest.mark.parametrize("bus", ["wishbone", "axi-lite", "axi"])
def test_two_cores_share_a_soc(bus, tmp_path):
    from tpukit_hdl.litex import SimulatedSoC, add_tpukit

    soc = SimulatedSoC(bus_standard=bus)
    add_tpukit(soc, CORNERS["smallest"], name="first", origin=0x9000_0000)
    add_tpukit(soc, "icebreaker", name="second")
    for options, message in (
        ({"name": "first"}, "already has a part named first"),
        ({"name": "uart"}, "already has a part named uart"),
        ({"name": "a b"}, "can't start a Verilog name"),
        ({"origin": 0x9000_1004}, "multiple of 256"),
        ({"config": "edge5"}, "neither a preset"),
    ):
        with pytest.raises(InputError, match=message):
            add_tpukit(soc, **options)
    soc.generate(tmp_path)

    headers = "".join(path.read_text() for path in tmp_path.glob("software/include/generated/*.h"))
    names = dict(re.findall(r"#define ((?:FIRST|SECOND)_\w+) (\w+)", headers))
    assert names["FIRST_BASE"] == "0x90000000L" != names["SECOND_BASE"]
    assert names["FIRST_INTERRUPT"] != names["SECOND_INTERRUPT"]
    for name in ("first_top", "second_top"):
        assert f"\n{name} " in (tmp_path / "gateware/sim.v").read_text()
        assert f"\nmodule {name} " in (tmp_path / f"gateware/{name}.v").read_text()
