# amaranth: UnusedElaboratable=no
"""The RTL that each bench tests, inside one Verilog module whose variables cocotb can reach."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from amaranth import Shape
from amaranth.lib import data, wiring

from tpukit_hdl.config import Config
from tpukit_hdl.isa import engines_of
from tpukit_hdl.registers import Counter
from tpukit_hdl.rtl.accumulators import Accumulators
from tpukit_hdl.rtl.arbiter import Arbiter
from tpukit_hdl.rtl.bfloat16.lane import FloatLane
from tpukit_hdl.rtl.bus import ReadPort, WritePort
from tpukit_hdl.rtl.chip import Chip
from tpukit_hdl.rtl.control import ControlUnit
from tpukit_hdl.rtl.dma import LoadEngine, StoreEngine
from tpukit_hdl.rtl.fetch import Fetch
from tpukit_hdl.rtl.ici.link import Interconnect
from tpukit_hdl.rtl.ici.messages import ReceiveEngine, SendEngine
from tpukit_hdl.rtl.lane import Lane
from tpukit_hdl.rtl.matrix import MatrixEngine
from tpukit_hdl.rtl.mxu import MXU
from tpukit_hdl.rtl.queue import CommandQueue
from tpukit_hdl.rtl.scalar import ScalarUnit
from tpukit_hdl.rtl.skew import Skew
from tpukit_hdl.rtl.unified_buffer import UnifiedBuffer
from tpukit_hdl.rtl.vector import VectorUnit
from tpukit_hdl.rtl.weight_fifo import WeightFifo
from tpukit_hdl.verilog import TOP, convert
from tpukit_sim import builds

from . import ports
from .configs import short_timeout
from .ports import CONTROLS, TRACED_CONTROLS, Port, axi_channel

_PARTS: dict[str, Callable[[Config], dict[str, wiring.Component]]] = {
    "skew": lambda c: {
        "skew": Skew(lanes=c.side, width=8),
        "deskew": Skew(lanes=c.side, width=8, reverse=True),
    },
    "mxu": lambda c: {"mxu": MXU.of(c)},
    "accumulators": lambda c: {
        "accumulators": Accumulators(
            side=c.side,
            rows=c.accumulator_rows,
            lanes=c.vector_lanes,
            groups=c.groups,
            address_bits=c.address_bits,
            bfloat16=c.bfloat16,
        )
    },
    "unified_buffer": lambda c: {
        "unified_buffer": UnifiedBuffer(
            size=c.buffer_bytes,
            width=c.buffer_width,
            address_bits=c.address_bits,
            links=c.has("link_bits"),
            bfloat16=c.bfloat16,
        )
    },
    "weight_fifo": lambda c: {"weight_fifo": WeightFifo(c)},
    "matrix": lambda c: {"matrix": MatrixEngine(c)},
    "lane": lambda c: {"lane": FloatLane() if c.bfloat16 else Lane()},
    "vector": lambda c: {"vector": VectorUnit(c)},
    "dma": lambda c: {"load": LoadEngine(c), "store": StoreEngine(c)},
    "bus": lambda c: {
        "read_port": ReadPort(bus_bytes=c.bus_bytes, clients=3),
        "write_port": WritePort(bus_bytes=c.bus_bytes),
    },
    "queue": lambda c: {f"{e.name.lower()}_queue": CommandQueue(e, c) for e in engines_of(c)},
    "fetch": lambda c: {"fetch": Fetch(bus_bytes=c.bus_bytes, words=c.fetch_words)},
    "scalar": lambda c: {"scalar": ScalarUnit(c)},
    "control": lambda c: {
        "control": ControlUnit(config_id=c.id, cores=c.cores, links=c.has("link_bits"))
    },
    "arbiter": lambda c: {"arbiter": Arbiter(bus_bytes=c.bus_bytes, cores=c.cores)},
    "messages": lambda c: {"send": SendEngine(c), "receive": ReceiveEngine(c)},
    "ici": lambda c: {
        "ici": Interconnect(bits=c.link_bits, width=c.buffer_width, timeout=short_timeout(c))
    },
    "core": lambda c: {"core": Chip(c)},
}

# The ports inside the core that show its writes to on-chip memory.
_WATCHED = {
    "unified_buffer": ("vector_write", "load", "receive_write"),
    "accumulators": ("update",),
}


def write(directory: Path, config: Config, benches: Sequence[str], *, traced: bool) -> None:
    """Writes the Verilog, whose top module is ``bench``, and the table of its ports.

    Each bench has its own clocks and ``rst``, and a ``fill`` that loads its memories from files.
    Its ``preset`` loads the counters that are too long to run through. If ``traced``, each output
    has a variable beside it for the cycle model's value.
    """
    table: dict[str, list[Port]] = {}
    variables, body = [], []
    for bench in benches:
        table[bench] = []
        for part, block in _PARTS[bench](config).items():
            module = TOP if part == "core" else f"{part}_block"
            text = builds.verilog(config).read_text() if part == "core" else convert(block, module)
            (directory / f"{module}.v").write_text(text, encoding="utf-8")
            own = [port for port in _ports(block, part) if port.path[1] != "link_clk"]
            table[bench] += own
            # The names are escaped, because some are keywords of SystemVerilog.
            wires = "".join(f", .\\{p.pin.removeprefix(part + '_')} ({p.pin})" for p in own)
            wires += f", .link_clk({bench}_link_clk)" * hasattr(block, "link_clk")
            body.append(f"{module} the_{part}(.clk({bench}_clk), .rst({bench}_rst){wires});")
        if bench == "core":
            for port, source in _probes(config):
                table[bench].append(port)
                body += [f"assign {port.pin} = {source};"] if source else []
        for name, memory in _memories(config, bench).items():
            body.append(f'always @(posedge {bench}_fill) $readmemh("{name}.hex", {memory});')
        for counter in _long_counters(config, bench):
            body.append(f"always @(posedge {bench}_preset) {counter} <= {bench}_preset_value;")
        controls = CONTROLS | (TRACED_CONTROLS if traced else {})
        own = [Port((bench, name), True, width) for name, width in controls.items()]
        for port in table[bench] if traced else ():
            own += [] if port.is_input else [Port((*port.path, "expected"), True, port.width)]
        variables += [_declare(port) for port in own + table[bench]]
    lines = ["module bench;", *variables, *body, "endmodule", ""]
    (directory / "bench.v").write_text("\n".join(lines), encoding="utf-8")
    ports.save(directory, table)


def _declare(port: Port) -> str:
    name = f"[{port.width - 1}:0] " * (port.width > 1) + f"{port.pin} /*verilator public_flat_rw*/"
    return f"reg {name} = 0;" if port.is_input else f"wire {name};"


def _ports(block: wiring.Component, *prefix: str) -> Iterator[Port]:
    members = {path: member for path, member, _ in block.signature.flatten(block)}
    for path, member in members.items():
        # A payload is whatever travels the same way as a `valid` on its interface or AXI channel.
        valid = axi_channel(path) + "valid"
        guard = members.get((*path[:-1], valid))
        guarded = guard is not None and guard.flow == member.flow and path[-1] != valid
        layout = member.shape if isinstance(member.shape, data.StructLayout) else ()
        yield Port(
            path=(*prefix, *path),
            is_input=member.flow == wiring.In,
            width=Shape.cast(member.shape).width,
            fields=tuple((str(name), field.offset, field.width) for name, field in layout),
            valid=valid if guarded else None,
        )


def _probes(config: Config) -> Iterator[tuple[Port, str | None]]:
    """Ports that look into the core, each with the Verilog that drives it."""
    for name, interfaces in _WATCHED.items():
        for port in _ports(_PARTS[name](config)[name], "core", "engines", name):
            if port.path[3] in interfaces and port.is_input:
                inner = "_".join(map(str, port.path[3:]))
                yield port._replace(is_input=False), f"the_core.engines.{name}.{inner}"
    row, half = Port(("core", "written_row"), True, 16), config.accumulator_rows // 2
    low, high = (
        f"the_core.engines.accumulators.bank{k}.words[{row.pin} % {half}]" for k in range(2)
    )
    yield row, None
    sums = Port(("core", "written_sums"), False, 32 * config.side)
    yield sums, f"{row.pin} < {half} ? {low} : {high}"


def _long_counters(config: Config, bench: str) -> Iterator[str]:
    """The control unit's performance counters, or core 0's counts of commands."""
    if bench == "control":
        yield from (f"the_control.{counter.name.lower()}" for counter in Counter)
    for engine in engines_of(config) if bench == "core" else ():
        yield f"the_core.engines.scalar.started_{engine.value}"
        yield f"the_core.engines.{engine.name.lower()}_queue.done"


def _memories(config: Config, bench: str) -> dict[str, str]:
    """The memories that a bench fills: each one's file, and its place in the Verilog."""
    names = {
        "accumulators": ["bank0", "bank1"],
        "unified_buffer": [f"bank{k}" for k in range(config.buffer_width)],
        "vector": [f"scratch{k}" for k in range(config.vector_lanes)],
    }
    scopes = [f"the_core.engines{k or ''}." for k in range(config.cores)]
    return {
        f"{core}.{block}.{name}": f"{scope}{block}.{name}.words"
        for core, scope in enumerate(scopes if bench == "core" else ["the_"])
        for block in names
        if bench in (block, "core")
        for name in names[block]
    }
