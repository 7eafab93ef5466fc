"""One end of a link, and the four of a chip with their clock."""

from typing import Any

from amaranth import ClockDomain, DomainRenamer, Module, ResetInserter, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out, connect, flipped

from ...flits import LINK_TIMEOUT, LINK_WORDS, LINKS
from ..idioms import delay, named
from ..interfaces import Cable, LinkWords, cable, link_words
from .crossing import Crossing
from .flow_control import FlowControl
from .framing import Deframer, Framer


class Link(wiring.Component):
    """Delivers words in order and exactly once, over a cable that may damage any flit.

    ``words`` and ``replayed`` are in the ``sync`` domain, and ``cable`` in the ``link`` domain. The
    two meet in a memory of 128 words for each direction. The outgoing one keeps a word until the
    other end has acknowledged it. A flit's words enter the incoming one as they arrive, if there
    is room, but count only once its CRC is right. From there a word moves to the ``incoming``
    register when that is empty or being emptied.

    ``down`` passes through two registers on its way, and ``replayed`` pulses after as many when
    this end asks for words again. The ``sync`` side is held in reset, and ``down`` is high, while
    ``enable`` is low. The other side sees that through two registers.
    """

    enable: Signal
    words: LinkWords
    cable: Cable
    replayed: Signal

    def __init__(self, *, bits: int, width: int, timeout: int) -> None:
        self._bits, self._word_bits, self._timeout = bits, 8 * width, timeout
        super().__init__(
            {
                "enable": In(1),
                "words": In(link_words(width)),
                "cable": Out(cable(bits)),
                "replayed": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Any:
        m = Module()
        awake = Signal()
        m.submodules.enable_crossing = FFSynchronizer(self.enable, awake, o_domain="link")
        sizes = {"bits": self._bits, "word_bits": self._word_bits}
        flow, framer, deframer = (
            FlowControl(timeout=self._timeout),
            Framer(**sizes),
            Deframer(**sizes),
        )
        for name, block in (("flow", flow), ("framer", framer), ("deframer", deframer)):
            m.submodules[name] = DomainRenamer("link")(block)
        m.d.comb += [
            flow.take.eq(framer.take),
            framer.header.eq(flow.header),
            self.cable.tx.start.eq(framer.start),
            self.cable.tx.data.eq(framer.data),
            deframer.start.eq(self.cable.rx.start),
            deframer.data.eq(self.cable.rx.data),
            flow.good.eq(deframer.good),
            flow.received.eq(deframer.header),
        ]
        self._send(m, flow, framer)
        self._receive(m, flow, deframer)

        down = Signal()
        wanted = Signal()
        m.submodules.down_crossing = FFSynchronizer(flow.down, down, reset_less=False)
        m.submodules.wanted_crossing = FFSynchronizer(flow.header.wanted, wanted, reset_less=False)
        m.d.comb += self.replayed.eq(wanted ^ delay(m, wanted, name="wanted_before", reset=True))
        m.d.comb += self.words.down.eq(down | ~self.enable)
        return ResetInserter({"sync": ~self.enable, "link": ~awake})(m)

    def _send(self, m: Module, flow: FlowControl, framer: Framer) -> None:
        offered = self.words.outgoing
        written = Signal.like(flow.written, name="written")
        memory: Any = Memory(shape=self._word_bits, depth=LINK_WORDS, init=[])
        m.submodules.unacknowledged = memory
        writer, reader = memory.write_port(), memory.read_port(domain="link")
        acknowledged = _cross(m, flow.acknowledged, "link", "sync", "acknowledged")
        m.d.comb += [
            offered.ready.eq(~(written - acknowledged)[len(written) - 1]),
            writer.en.eq(offered.valid & offered.ready),
            writer.addr.eq(written),
            writer.data.eq(offered.payload),
            flow.written.eq(_cross(m, written, "sync", "link", "written")),
            reader.en.eq(framer.fetch),
            reader.addr.eq(framer.address),
            framer.word.eq(reader.data),
        ]
        m.d.sync += written.eq(written + writer.en)

    def _receive(self, m: Module, flow: FlowControl, deframer: Deframer) -> None:
        arrived = self.words.incoming
        consumed = Signal.like(flow.consumed, name="consumed")
        memory: Any = Memory(shape=self._word_bits, depth=LINK_WORDS, init=[])
        m.submodules.unconsumed = memory
        writer, reader = memory.write_port(domain="link"), memory.read_port()
        present = named(
            m, _cross(m, flow.accepted, "link", "sync", "accepted") != consumed, "present"
        )
        m.d.comb += [
            writer.en.eq(deframer.valid & (deframer.place < flow.room)),
            writer.addr.eq(flow.accepted + deframer.place),
            writer.data.eq(deframer.word),
            flow.consumed.eq(_cross(m, consumed, "sync", "link", "consumed")),
            reader.en.eq(present & (~arrived.valid | arrived.ready)),
            reader.addr.eq(consumed),
            arrived.payload.eq(reader.data),
        ]
        m.d.sync += consumed.eq(consumed + reader.en)
        m.d.sync += arrived.valid.eq(present | arrived.valid & ~arrived.ready)


def _cross(m: Module, count: Value, source: str, target: str, name: str) -> Value:
    crossing = Crossing(bits=len(count), source=source, target=target)
    m.submodules[f"{name}_crossing"] = crossing
    m.d.comb += crossing.i.eq(count)
    return crossing.o


class Interconnect(wiring.Component):
    """A chip's four links, whose cables run on ``link_clk``.

    That clock is common to all the chips, and unrelated to their own. Links outlive a run, so
    chips need not start together.
    """

    link_clk: Signal
    enable: Signal
    words: list[LinkWords]
    cables: list[Cable]
    replayed: Signal

    def __init__(self, *, bits: int, width: int, timeout: int = LINK_TIMEOUT) -> None:
        self._sizes = {"bits": bits, "width": width, "timeout": timeout}
        super().__init__(
            {
                "link_clk": In(1),
                "enable": In(LINKS),
                "words": In(link_words(width)).array(LINKS),
                "cables": Out(cable(bits)).array(LINKS),
                "replayed": Out(LINKS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        domain: Any = ClockDomain("link", reset_less=True, local=True)
        m.domains += domain
        m.d.comb += domain.clk.eq(self.link_clk)
        for k in range(LINKS):
            m.submodules[f"link{k}"] = link = Link(**self._sizes)
            connect(m, flipped(self.words[k]), link.words)
            connect(m, link.cable, flipped(self.cables[k]))
            m.d.comb += [link.enable.eq(self.enable[k]), self.replayed[k].eq(link.replayed)]
        return m
