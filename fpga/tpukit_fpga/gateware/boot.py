"""Boots a model from flash, and then serves it on a UART of its own."""

from fractions import Fraction
from typing import Any

from amaranth import Cat, Module, Mux, ResetInserter, Signal
from amaranth.lib import wiring
from amaranth.lib.crc.catalog import CRC32_BZIP2  # type: ignore[import-untyped]
from amaranth.lib.wiring import In, Out, connect, flipped

from ..boot_records import (
    CHECK_BYTES,
    FORMAT,
    FORMAT_SHIFT,
    HEADER,
    OPERATION_BITS,
    PAGE_BITS,
    SERVING,
    TO_REGISTERS,
    Operation,
)
from ..protocol import BootState
from .flash_reader import FlashReader, cycles_per_byte
from .memories import SpiFlash
from .ports import system_port
from .uart import Receiver, Transmitter

MODEL_UART = wiring.Signature({"rx": In(1, init=1), "tx": Out(1, init=1), "ready": Out(1)})

_HEADER_BYTES = HEADER.size + CHECK_BYTES
_ACCESS_CYCLES = 40  # for one byte, behind a refresh of the SDRAM
_TIMEOUT_BYTES = 1000


def least_divisor(clock_hz: int) -> float:
    """The fewest cycles a bit with which a sender may ignore ``ready`` once it has risen.

    A tensor's record is read from flash while its first byte is on the wire. Between inferences,
    two records and an address are read in the time of two bytes.
    """
    return ((_HEADER_BYTES + 3) * cycles_per_byte(clock_hz) + _ACCESS_CYCLES) / 10


def timeout_cycles(divisor: Fraction) -> int:
    """The pause after which half an input is dropped: the time of 1,000 to 2,000 bytes."""
    return 1 << int(10 * divisor * _TIMEOUT_BYTES).bit_length()


class Boot(wiring.Component):
    """Performs the records that ``boot_records`` describes, a byte at a time, as it reads them.

    It knows nothing of models: loading, the self-test and an inference are all records. It stops
    for good at the first record that is damaged or that follows an unmet expectation, and ``state``
    then says why. ``uart.ready`` is high while it waits for the bytes of an input tensor.

    After ``claim`` has risen it starts no more accesses, and ``granted`` follows when none is open.
    """

    flash: Any
    uart: Any
    bus: Any
    core_busy: Signal
    claim: Signal
    granted: Signal
    state: Signal

    def __init__(
        self, flash: SpiFlash, *, memory_bytes: int, clock_hz: int, divisor: Fraction
    ) -> None:
        self._flash, self._clock_hz, self._divisor = flash, clock_hz, divisor
        super().__init__(
            {
                "flash": Out(flash.signature),
                "uart": Out(MODEL_UART),
                "bus": Out(system_port(memory_bytes)),
                "core_busy": In(1),
                "claim": In(1),
                "granted": Out(1),
                "state": Out(range(len(BootState)), init=BootState.LOADING),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus = self.bus
        serving, stopped = Signal(), Signal()
        m.d.comb += serving.eq(self.state == BootState.READY)
        m.d.sync += stopped.eq(~serving & (self.state != BootState.LOADING))

        # The reset deselects the flash, and so lets it rest.
        reader = FlashReader(self._flash, clock_hz=self._clock_hz)
        m.submodules.reader = ResetInserter(stopped)(reader)
        connect(m, reader.pins, flipped(self.flash))
        m.submodules.receiver = receiver = Receiver(divisor=self._divisor)
        m.submodules.transmitter = transmitter = Transmitter(divisor=self._divisor)
        m.d.comb += [receiver.rx.eq(self.uart.rx), self.uart.tx.eq(transmitter.tx)]
        intact, erased = self._check(m, reader)
        half_received, impatient = self._watch_sender(m, receiver, reader)

        command, last = Signal(8, reset_less=True), Signal(PAGE_BITS, reset_less=True)
        address = Signal(max(len(bus.address), PAGE_BITS), reset_less=True)
        operation = command[:OPERATION_BITS]
        has_data = operation < Operation.RECEIVE
        index = Signal(range(_HEADER_BYTES))
        byte = Signal(8, reset_less=True)  # to be written, or as it was read
        due, at_last = Signal(reset_less=True), Signal(reset_less=True)
        m.d.sync += [
            due.eq((command & SERVING).any() == serving),
            at_last.eq(address[:PAGE_BITS] == last),
        ]
        m.d.comb += [
            bus.write.eq(operation.matches(Operation.WRITE, Operation.RECEIVE)),
            bus.to_registers.eq((command & TO_REGISTERS).any()),
            bus.address.eq(address),
            bus.data.eq(byte),
            transmitter.i.payload.eq(byte),
        ]
        # These count only once the next header has shown that the expected bytes were sound.
        other_config, failed = Signal(), Signal()

        def stop(state: BootState) -> None:
            m.d.sync += self.state.eq(state)
            m.next = "stopped"

        with m.FSM() as fsm:
            with m.State("fetch header"):
                m.d.comb += reader.fetch.eq(1)
                with m.If(reader.idle):
                    m.next = "header"

            with m.State("header"), m.If(reader.valid):
                with m.Switch(index):
                    with m.Case(0):
                        m.d.sync += command.eq(reader.data)
                    with m.Case(1, 2, 3, 4):
                        m.d.sync += address.eq(Cat(reader.data, address))
                    with m.Case(5, 6):
                        m.d.sync += last.eq(Cat(reader.data, last))
                m.d.sync += index.eq(index + 1)
                m.next = "fetch header"
                with m.If(index == _HEADER_BYTES - 1):
                    m.d.sync += index.eq(0)
                    m.next = "check"

            with m.State("check"):
                with m.If(erased):
                    stop(BootState.EMPTY)
                with m.Elif(~intact | (command[FORMAT_SHIFT:] != FORMAT)):
                    stop(BootState.DAMAGED)
                with m.Elif(other_config):
                    stop(BootState.OTHER_CONFIG)
                with m.Elif(failed):
                    stop(BootState.FAILED)
                with m.Elif(has_data | due):
                    m.next = "next byte"
                with m.Else():
                    m.next = "fetch header"

            with m.State("next byte"), m.Switch(operation):
                with m.Case(Operation.END):
                    m.d.comb += reader.rewind.eq(1)
                    m.d.sync += self.state.eq(BootState.READY)
                    m.next = "fetch header"
                with m.Case(Operation.RECEIVE):
                    m.d.sync += [self.uart.ready.eq(1), byte.eq(receiver.data)]
                    with m.If(receiver.valid):
                        m.d.sync += [self.uart.ready.eq(~at_last), half_received.eq(1)]
                        m.next = "start"
                    with m.Elif(impatient):
                        m.d.comb += reader.rewind.eq(1)
                        m.d.sync += self.uart.ready.eq(0)
                        m.next = "fetch header"
                with m.Case(Operation.SEND):
                    with m.If(transmitter.i.ready):
                        m.next = "start"
                with m.Default():
                    m.d.comb += reader.fetch.eq(1)
                    m.next = "data"

            with m.State("data"), m.If(reader.valid):
                m.d.sync += byte.eq(reader.data)
                m.next = "advance"
                with m.If(due):
                    m.next = "start"

            with m.State("start"), m.If(~self.core_busy & ~self.claim):
                m.d.comb += bus.start.eq(1)
                m.next = "access"

            with m.State("access"), m.If(bus.done):
                m.d.sync += byte.eq(bus.fetched)
                m.next = "advance"

            with m.State("advance"):
                m.d.comb += transmitter.i.valid.eq(operation == Operation.SEND)
                with m.If(byte != reader.data):
                    m.d.sync += [
                        other_config.eq(other_config | (operation == Operation.IDENTIFY)),
                        failed.eq(failed | (operation == Operation.EXPECT)),
                    ]
                m.d.sync += address[:PAGE_BITS].eq(address + 1)
                m.next = "next byte"
                with m.If(at_last):
                    m.next = "fetch header"

            with m.State("stopped"):
                pass

        with m.If(self.claim & ~fsm.ongoing("access")):
            m.d.sync += [self.granted.eq(1), self.uart.ready.eq(0)]
            empty = self.state == BootState.EMPTY
            m.d.sync += self.state.eq(Mux(empty, BootState.EMPTY, BootState.STOPPED))
        return m

    def _check(self, m: Module, reader: FlashReader) -> tuple[Signal, Signal]:
        """Whether the bytes read so far end with their own CRC, and whether all were 0xFF."""
        crc = CRC32_BZIP2(data_width=1).create()  # zlib's, but with each byte's top bit first
        m.submodules.crc = ResetInserter(reader.rewind)(crc)
        m.d.comb += [crc.valid.eq(reader.sampled), crc.data.eq(reader.data[0])]
        intact, erased = Signal(), Signal(init=1)
        m.d.sync += intact.eq(crc.match_detected)
        with m.If(reader.sampled & ~reader.data[0]):
            m.d.sync += erased.eq(0)
        return intact, erased

    def _watch_sender(
        self, m: Module, receiver: Receiver, reader: FlashReader
    ) -> tuple[Signal, Any]:
        """A flag to set at an input's first byte, and whether its sender has since fallen silent.

        Raw bytes have no framing, so a pause is the way back into step after a byte was lost.
        """
        half_received = Signal()
        silence = Signal(timeout_cycles(self._divisor).bit_length(), reset_less=True)
        m.d.sync += silence.eq(silence + 1)
        with m.If(receiver.valid | ~half_received):
            m.d.sync += silence.eq(0)
        with m.If(reader.rewind):
            m.d.sync += half_received.eq(0)
        return half_received, silence[-1]
