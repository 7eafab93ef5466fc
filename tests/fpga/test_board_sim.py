"""Models, the self-test and the command line on simulated boards, through their UART pins."""

import json
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

import tpukit
from support.cable import simulated
from support.corpus import corpus_folder
from support.wake_word import wake_word
from tpukit.cli import main
from tpukit.tools.board_sim import SimulatedBoard
from tpukit.tools.selftest import self_test
from tpukit_fpga.boards import colorlight_i5, find_board
from tpukit_fpga.link import SerialBackend
from tpukit_hdl.config import PRESETS
from tpukit_hdl.errors import DeviceError, InputError

DEMO = Path(str(files("tpukit"))) / "demo"
MLPERF = ("mlperf_ad01", "mlperf_kws", "mlperf_resnet8", "mlperf_vww")
MODELS = {
    "ulx3s-85f": MLPERF,
    "ulx3s-85f-16": MLPERF,
    "ulx3s-12f": MLPERF,
    "tang-nano-20k": MLPERF,
    "colorlight-i5": MLPERF,
    "icebreaker": ("mlperf_kws", "tflm_micro_speech"),
}
MOST_CYCLES = {
    ("ulx3s-85f", "mlperf_resnet8"): 285_000,  # 3.8 ms at 75 MHz
    ("ulx3s-85f-16", "mlperf_resnet8"): 72_000,  # 1.2 ms at 60 MHz
}


@pytest.fixture(scope="module")
def board():
    with simulated("ulx3s-12f") as board:
        yield board


def digits(count):
    images = np.load(DEMO / "digits.npz")["images"][:count]
    with tpukit.Device(backend="golden") as golden:
        return images, golden.load(DEMO / "digits.tflite")(images)


def test_the_config_comes_from_the_board(board):
    with tpukit.Device(backend=board.port) as tpu:
        assert tpu.config == PRESETS["ulx3s-12f"]
    with pytest.raises(InputError, match="has side = 4, but the config edge8 has 8"):
        tpukit.Device("edge8", backend=board.port)
    with tpukit.Device("ulx3s-12f", backend=board.port + "@115200") as tpu:
        assert tpu.matmul([[-128, 127]], [[-128], [3]]) == 16765


@pytest.mark.parametrize("case", ["matrix product", "convolution", "depthwise convolution"])
def test_self_test_catches_one_wrong_bit(board, monkeypatch, case):
    read, names = SerialBackend.read_memory, ["matrix product", "convolution"]

    def spoilt(backend, address, size):
        data, name = read(backend, address, size), names.pop(0) if names else case
        return data[:-1] + bytes([data[-1] ^ (name == case)])

    with tpukit.Device(backend=board.port) as tpu:
        self_test(tpu)
        monkeypatch.setattr(SerialBackend, "read_memory", spoilt)
        with pytest.raises(DeviceError, match=f"self-test's {case} has 1 of"):
            self_test(tpu)


def test_faults_and_endless_programs_leave_the_board_usable(board):
    with tpukit.Device(backend=board.port) as tpu:
        with pytest.raises(DeviceError, match="ILLEGAL_INSTRUCTION"):
            tpu.execute(b"\xff" * 8, b"")
        with pytest.raises(DeviceError, match="did not finish"):
            tpu.execute("again: beq r0, r0, again", b"", max_cycles=2000)
        with pytest.raises(DeviceError, match="core is running"):
            tpu._backends.board.write_memory(0, b"x")
        self_test(tpu)


def test_a_violation_stops_the_board(board):
    settings = find_board("ulx3s-12f").settings()
    slower = replace(settings, memory=replace(settings.memory, t_rcd=100), baud=12_500_000)
    strict = SimulatedBoard(board._process.args[0], slower)
    with pytest.raises(DeviceError, match="lost"), tpukit.Device(backend=strict.port) as tpu:
        self_test(tpu)
    with pytest.raises(DeviceError, match=r"SDRAM violation in cycle \d+: tRCD"):
        strict.close()


def test_command_line(board, tmp_path, capsys):
    images, expected = digits(2)
    np.save(tmp_path / "x.npy", images)
    link, output = tmp_path / "tpu", tmp_path / "y.npy"
    serve = ["board-sim", "--board", "ulx3s-12f", "--link", str(link)]
    run = ["run", str(DEMO / "digits.tflite"), "--backend", str(link), "--json"]
    run += ["--input", str(tmp_path / "x.npy"), "--output", str(output)]
    command = [sys.executable, "-m", "tpukit", *serve]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout.readline().strip() == str(link)
            assert main(serve) == 2
            assert main([*run, "--config", "edge8"]) == 2
            assert main(run) == 0
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0
    assert not link.is_symlink()
    np.testing.assert_array_equal(np.load(output), expected)
    report = json.loads(capsys.readouterr().out)
    assert report["latency_ms"] == pytest.approx([cycles / 50_000 for cycles in report["cycles"]])


@pytest.mark.signoff
@pytest.mark.parametrize(("name", "model"), [(b, m) for b in MODELS for m in MODELS[b]])
def test_published_models(name, model):
    folder = corpus_folder() / "models" / model
    inputs, expected = (np.load(folder / f"{part}.npy")[:2] for part in ("inputs", "expected"))
    with simulated(name) as board, tpukit.Device(backend=board.port) as tpu:
        np.testing.assert_array_equal(tpu.load(folder / "model.tflite")(inputs), expected)
    cycles = tpu.stats.cycles // len(inputs)
    print(f"{name} {model}: {cycles:,} cycles, {cycles / find_board(name).clock_mhz / 1e3:.2f} ms")
    assert cycles <= MOST_CYCLES.get((name, model), cycles)


@pytest.mark.signoff
def test_a_wake_word_model_keeps_its_state_for_100_frames(board):
    path, frames, answers = wake_word(100)
    with tpukit.Device(backend=board.port) as tpu:
        model = tpu.load(path)
        np.testing.assert_array_equal([model(frame) for frame in frames], answers)


@pytest.mark.signoff
@pytest.mark.parametrize("name", MODELS)
def test_demo_at_the_real_baud_rate(name, monkeypatch):
    # The simulated line is a hundred or more times slower than its baud rate says. By the wall
    # clock, the host would take each request for lost, and its repeats would jam the line.
    monkeypatch.setattr("tpukit_fpga._connection.monotonic", lambda: time.monotonic() / 100)
    images, expected = digits(4)
    with simulated(name, real_rates=True, build_id=0xC0C1) as board:
        with tpukit.Device(backend=board.port) as tpu:
            assert tpu._backends.board.build_id == 0xC0C1
            self_test(tpu)
            np.testing.assert_array_equal(tpu.load(DEMO / "digits.tflite")(images), expected)


@pytest.mark.signoff
@pytest.mark.parametrize("copied", [False, True])
def test_the_colorlight_works_by_name_and_as_a_copied_file(copied, tmp_path):
    name = shutil.copy(colorlight_i5.__file__, tmp_path / "mine.py") if copied else "colorlight-i5"
    images, expected = digits(2)
    with simulated(str(name)) as board, tpukit.Device(backend=board.port) as tpu:
        self_test(tpu)
        np.testing.assert_array_equal(tpu.load(DEMO / "digits.tflite")(images), expected)
