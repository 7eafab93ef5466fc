"""Each board's synthesised netlist, driven through its pins."""

from dataclasses import replace

import pytest

import tpukit
from support import netlist
from support.boot import Product, microcontroller
from tpukit.tools.board_sim import SimulatedBoard, compile_board
from tpukit.tools.selftest import self_test
from tpukit_fpga import flow
from tpukit_fpga.boards import BOARDS
from tpukit_fpga.build import plan
from tpukit_fpga.gateware.memories import Sdram
from tpukit_sim import cache

FLAGS = (
    *("-DNO_INCLUDES", "-DNO_ICE40_DEFAULT_ASSIGNMENTS"),
    *("--x-initial", "0"),
    # The C++ compiler is quickest with short functions, in few files.
    *("--output-split", "200000", "--output-split-cfuncs", "500", "-fno-dfg"),
)
# About the pace of the simulated UART, by which the host then times its retries.
REAL_TIME_BAUD = 300
# With a slower link, the self-test would take tens of millions of the netlist's cycles.
LEAST_BAUD = 1_000_000


@pytest.mark.signoff
@pytest.mark.parametrize("name", BOARDS)
def test_the_netlist_boots_a_model_and_passes_the_self_test(name, monkeypatch):
    board = BOARDS[name]
    board = board.adjusted(baud=max(board.baud, min(LEAST_BAUD, board.max_baud)))
    settings, memory = board.settings(), None
    if isinstance(board.memory, Sdram):
        # The netlist has the I/O registers in it.
        memory = replace(board.memory, output_registers=0, input_registers=0)
        settings = replace(settings, memory=memory)
    design, build_id = plan(board, cache)
    top = netlist.read_top(board.device, flow.synthesise(design, cache, title=name))
    sources = netlist.sources(board, top)
    simulator = compile_board(sources, top="netlist", memory=memory, flash=True, flags=FLAGS)

    monkeypatch.setenv("TPUKIT_SERIAL_TIMEOUT", "300")
    product = Product(board.config, rows=1, columns=2)
    with SimulatedBoard(simulator, settings, flash=product.flash_image()) as simulated:
        with microcontroller(simulated.model_port, timeout=900) as port:
            product.check(port)
        with tpukit.Device(board.config, backend=f"{simulated.port}@{REAL_TIME_BAUD}") as device:
            assert device._backends.board.build_id == build_id
            self_test(device)
