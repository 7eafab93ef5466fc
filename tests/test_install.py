"""The package works when it is installed outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def call(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.signoff
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_demo_verify_and_verilog_run_from_an_install(source, tmp_path):
    call(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    pip, tpukit = (tmp_path / "env/bin" / name for name in ("pip", "tpukit"))
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        call(pip, "wheel", "--no-deps", ROOT, cwd=tmp_path)
        (requirement,) = tmp_path.glob("*.whl")
    call(pip, "install", requirement, cwd=tmp_path)
    assert "100 of 100 outputs agree" in call(tpukit, "demo", cwd=tmp_path)
    benches = [word for name in ("mxu", "memories") for word in ("--bench", name)]
    assert call(tpukit, "verify", "--config", "edge4", *benches, cwd=tmp_path).count(" ok\n") == 2
    call(tpukit, "verilog", "--config", "edge4", "-o", "rtl", cwd=tmp_path)
    assert "module tpukit_top" in (tmp_path / "rtl/tpukit_top.v").read_text()
    assert (tmp_path / "rtl/tb/tpukit_top_tb.v").exists()
