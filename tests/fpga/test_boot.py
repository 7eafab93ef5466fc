"""Simulated boards that boot a model from their flash, and serve it with no host software."""

import random
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

import tpukit
from support.boot import Product, microcontroller
from support.cable import simulated
from support.corpus import corpus_folder
from tpukit.cli import main
from tpukit.compiler.assembler import assemble
from tpukit.tools.boot_model import _changed
from tpukit.tools.selftest import self_test
from tpukit_fpga.boards import BOARDS
from tpukit_fpga.flash_image import Span, check_image, make_image
from tpukit_fpga.gateware.boot import least_divisor, timeout_cycles
from tpukit_fpga.protocol import BootState
from tpukit_hdl.errors import InputError

DEMO = Path(str(files("tpukit"))) / "demo"
HALT = assemble("halt", BOARDS["icebreaker"].config)
QUICK = ("icebreaker", "ulx3s-12f")
ALL = [pytest.param(name, marks=[pytest.mark.signoff] * (name not in QUICK)) for name in BOARDS]


@pytest.fixture(scope="module")
def product():
    return Product(BOARDS["icebreaker"].config)


@contextmanager
def booted(image, name="icebreaker", **options):
    with simulated(name, flash=image, **options) as board:
        assert board.boot() == BootState.READY
        with microcontroller(board.model_port) as port:
            yield board, port


def outcome(image):
    """The boot state. A board that has refused its model must also stay silent."""
    with simulated("icebreaker", flash=image, flow_control=False) as board:
        state = board.boot()
        with microcontroller(board.model_port, timeout=0) as port:
            port.write(bytes(40))
            board.run(1)
            board.run(40_000)
            assert port.read(1) == b""
    return state


@pytest.mark.parametrize("name", ALL)
def test_a_model_answers_until_a_pc_takes_over_and_again_after_a_power_cycle(name):
    product = Product(BOARDS[name].config)
    with booted(product.flash_image(), name) as (board, port):
        for _ in range(3):
            product.check(port)
        assert board.run(0).leds & 1
        with tpukit.Device(backend=board.port) as tpu:
            self_test(tpu)
        assert board.run(0).boot_state == BootState.STOPPED
        board.reset()
        product.check(port)


@pytest.mark.parametrize(
    "name", ["icebreaker", pytest.param("ulx3s-12f", marks=pytest.mark.signoff)]
)
def test_the_demo_from_the_command_line(name, tmp_path, capsys):
    images, model = np.load(DEMO / "digits.npz")["images"][:2], str(DEMO / "digits.tflite")
    with tpukit.Device(backend="golden") as golden:
        expected = golden.load(model)(images)
    image = tmp_path / "digits.img"
    assert main(["flash", "--board", name, "--model", model, "-o", str(image)]) == 0
    assert f"takes {images[0].size:,} bytes" in capsys.readouterr().err

    command = [sys.executable, "-m", "tpukit", "board-sim", "--board", name, "--model", image]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            _, model_port = (server.stdout.readline().strip() for _ in range(2))
            with microcontroller(model_port) as port:
                port.write(images.tobytes())
                assert port.read(expected.nbytes) == expected.tobytes()
        finally:
            server.send_signal(signal.SIGTERM)


@pytest.mark.signoff
@pytest.mark.parametrize("name", ["icebreaker", "ulx3s-85f"])
def test_keyword_spotting_answers_as_tflite_micro_does(name, tmp_path):
    folder, image = corpus_folder() / "models/mlperf_kws", tmp_path / "kws.img"
    inputs, expected = (np.load(folder / f"{part}.npy")[:2] for part in ("inputs", "expected"))
    model = str(folder / "model.tflite")
    assert main(["flash", "--board", name, "--model", model, "-o", str(image)]) == 0
    with booted(image.read_bytes(), name) as (_, port):
        port.write(inputs.tobytes())
        assert port.read(expected.nbytes) == expected.tobytes()


def test_a_flipped_bit_anywhere_is_refused_by_the_board_and_by_the_host(product):
    image, rng = product.flash_image(), random.Random(0)
    for place in [0, 1, 6, 7, 10, len(image) - 1, *rng.sample(range(len(image)), 14)]:
        damaged = bytearray(image)
        damaged[place] ^= 1 << rng.randrange(8)
        assert outcome(bytes(damaged)) == BootState.DAMAGED, place
        with pytest.raises(InputError, match="is damaged"):
            check_image(bytes(damaged), BOARDS["icebreaker"], "it")


def test_each_other_refusal(product):
    def with_model(**changes):
        return outcome(make_image(replace(product.model, **changes)))

    ((address, answer),) = product.model.outputs
    assert outcome(b"") == BootState.EMPTY
    assert outcome(product.flash_image()[:-1]) == BootState.DAMAGED
    assert with_model(config_id=product.model.config_id ^ 1 << 31) == BootState.OTHER_CONFIG
    wrong = answer[:-1] + bytes([answer[-1] ^ 1])
    assert with_model(outputs=[Span(address, wrong)]) == BootState.FAILED
    assert with_model(program=b"\xff" * 8, outputs=[]) == BootState.FAILED
    endless = assemble("again: beq r0, r0, again", BOARDS["icebreaker"].config)
    assert with_model(program=endless, outputs=[], cycle_limit=5000) == BootState.FAILED


def test_a_damaged_image_flashes_the_leds_and_leaves_the_board_to_a_pc(product):
    with simulated("icebreaker", flash=product.flash_image()[:500]) as board:
        assert board.boot() == BootState.DAMAGED
        flash_cycles = 1 << 21  # an eleventh of a second
        assert {board.run(0).leds, board.run(flash_cycles).leds} == {0, 0b1111}
        with tpukit.Device(backend=board.port) as tpu:
            assert tpu.matmul([[-128, 127]], [[-128], [3]]) == 16765


def test_a_sender_may_ignore_ready_and_a_pause_drops_half_an_input(product):
    with booted(product.flash_image(), flow_control=False) as (board, port):
        board.run(1000)
        for _ in range(3):
            product.check(port)
        port.write(b"lost")
        port.flush()
        for _ in range(2):  # The bytes are surely on the wire before the second.
            board.run(timeout_cycles(Fraction(least_divisor(24_000_000))) + 10_000)
        product.check(port)


def test_tensors_go_in_order_and_may_straddle_a_page(product):
    model = replace(
        product.model,
        program=HALT,
        memory_bytes=128 << 10,
        inputs=[Span(0xFFFE, b"test"), Span(0x100, b"!")],
        outputs=[Span(0xFFFF, b"est"), Span(0x100, b"!")],
    )
    with booted(make_image(model)) as (_, port):
        port.write(b"abcd1efgh2")
        assert port.read(8) == b"bcd1fgh2"


def test_state_is_restored_after_the_self_test_and_the_image_is_not_loaded_again(product):
    model = replace(
        product.model,
        program=HALT.ljust(0x200, b"s"),
        inputs=[Span(0x100, b"!")],
        outputs=[Span(0x100, b"!sss")],
        restore=[Span(0x102, b"R")],
    )
    with booted(make_image(model)) as (_, port):
        port.write(b"12")
        assert port.read(8) == b"1sRs2sRs"


def test_what_a_run_changed_is_found():
    before = bytes(range(100))
    after = bytes(byte ^ (byte in (0, 3, 50, 99)) for byte in before)
    assert list(_changed(before, after)) == [(0, before[:4]), (50, b"2"), (99, b"c")]
    assert list(_changed(before, before)) == []


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("icebreaker", {"memory_bytes": (128 << 10) + 1}, "needs 131,073 bytes of memory"),
        ("colorlight-i5", {"program": bytes(1 << 20)}, "of flash, but colorlight-i5 has 1,048,576"),
    ],
)
def test_a_model_too_large_for_the_board_is_refused(product, name, changes, message):
    image = make_image(replace(product.model, config_id=BOARDS[name].config.id, **changes))
    with pytest.raises(InputError, match=message):
        check_image(image, BOARDS[name], "it")
