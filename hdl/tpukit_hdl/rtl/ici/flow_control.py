"""Credits, acknowledgements and retransmission for one end of a link."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ...flits import FLIT_WORDS, LINK_WORDS, header_fields
from ..idioms import named


class FlowControl(wiring.Component):
    """Decides what the next flit carries, and what to make of each that arrives intact.

    ``header`` is sent if ``take`` is high. It has as many of the ``written`` words as a flit holds
    and the other end has room for. ``received`` counts if ``good`` is high.

    Every header gives the number of its first word, even one with no words, so the flit after a
    lost one shows the gap. This end then changes ``wanted``, and ignores words until a header's
    ``epoch`` agrees: the other end has gone back to the first word that was not ``accepted``. No
    timer is needed. ``room`` is the words that may still arrive.

    ``down`` is high once no header has said ``hears`` for ``timeout`` cycles, a power of two.
    """

    written: Signal
    consumed: Signal
    take: Signal
    header: data.View
    good: Signal
    received: data.View
    acknowledged: Signal
    accepted: Signal
    room: Signal
    down: Signal

    def __init__(
        self, *, timeout: int, window: int = LINK_WORDS, flit_words: int = FLIT_WORDS
    ) -> None:
        self._timeout, self._window, self._flit_words = timeout, window, flit_words
        layout, number = data.StructLayout(header_fields(window, flit_words)), window.bit_length()
        super().__init__(
            {
                "written": In(number),
                "consumed": In(number),
                "take": In(1),
                "header": Out(layout),
                "good": In(1),
                "received": In(layout),
                "acknowledged": Out(number),
                "accepted": Out(number),
                "room": Out(number),
                "down": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        header, received, bits = self.header, self.received, len(self.written)

        following = Signal(bits)  # the number of the next word to send
        freed = Signal(bits)  # the other end's `consumed`
        epoch = Signal()
        asked = Signal()  # the other end's `wanted`
        wanted = Signal()

        first = named(m, Mux(asked != epoch, self.acknowledged, following), "first")
        waiting = named(m, (self.written - first)[:bits], "waiting")
        credit = named(m, (freed + self._window - first)[:bits], "credit")
        allowed = named(m, Mux(waiting < credit, waiting, credit), "allowed")
        count = named(m, Mux(allowed < self._flit_words, allowed, self._flit_words), "count")
        with m.If(self.take):
            m.d.sync += [following.eq(first + count), epoch.eq(asked)]

        with m.If(self.good):
            m.d.sync += [self.acknowledged.eq(received.accepted), freed.eq(received.consumed)]
            m.d.sync += asked.eq(received.wanted)
            with m.If(received.epoch == wanted):
                with m.If(received.first == self.accepted):
                    m.d.sync += self.accepted.eq(self.accepted + received.count)
                with m.Else():
                    m.d.sync += wanted.eq(~wanted)

        deaf = self._timer(m, self.good, "silence")
        m.d.comb += [
            header.count.eq(count),
            header.epoch.eq(asked),
            header.wanted.eq(wanted),
            header.hears.eq(~deaf),
            header.first.eq(first),
            header.accepted.eq(self.accepted),
            header.consumed.eq(self.consumed),
            self.room.eq(self.consumed + self._window - self.accepted),
            self.down.eq(self._timer(m, self.good & received.hears, "unanswered")),
        ]
        return m

    def _timer(self, m: Module, restart: Value, name: str) -> Value:
        cycles = Signal(range(self._timeout + 1), name=name)
        m.d.sync += cycles.eq(Mux(restart, 0, cycles + ~cycles[-1]))
        return cycles[-1]
