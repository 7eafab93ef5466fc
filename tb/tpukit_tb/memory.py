"""External memory with the timing of the Verilator harness, on the cycle model's AXI4 port."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from tpukit_sim.golden.cycle.axi import Axi

_OKAY, _SLVERR, _DECERR = 0, 2, 3
_ADDRESSES = 1 << 32


@dataclass
class _Burst:
    address: int
    beats: int
    due: int
    response: int = _OKAY


class Memory:
    """A read's first beat comes ``latency`` cycles after its address, and a write's response as
    long after its last beat. Each channel has its own ``stall``, which is asked once a cycle.

    The first of ``cells`` lies at the bus address ``origin``. A read of the beat at the offset
    ``damaged`` fails, although its neighbours don't, as after an error that ECC can't correct.
    """

    def __init__(
        self, axi: Axi, *, latency: int, stall: Callable[[], Callable[[], bool]] = lambda: bool
    ) -> None:
        self.cells, self.origin = bytearray(), 0
        self.damaged: int | None = None
        self._axi, self._latency, self._width = axi, latency, 1 << axi.arsize
        self.stalls = [stall() for _ in range(5)]
        self._reads, self._writes, self._responses = (deque[_Burst]() for _ in range(3))
        self._beats = deque[tuple[int, int]]()
        self._now = 0

    def resize(self, size: int) -> None:
        del self.cells[size:]
        self.cells += bytes(size - len(self.cells))

    def step(self) -> None:
        """Takes the transfers of the cycle that has just ended, and sets up the next."""
        axi, due = self._axi, self._now + self._latency
        if axi.arvalid and axi.arready:
            self._reads.append(_Burst((axi.araddr - self.origin) % _ADDRESSES, axi.arlen + 1, due))
        if axi.awvalid and axi.awready:
            self._writes.append(_Burst((axi.awaddr - self.origin) % _ADDRESSES, axi.awlen + 1, due))
        if axi.wvalid and axi.wready:
            self._beats.append((axi.wdata, axi.wstrb))
        while self._writes and self._beats:
            self._write(self._writes[0], *self._beats.popleft(), due)

        self._now += 1
        may_read, may_respond, axi.arready, axi.awready, axi.wready = (
            not stall() for stall in self.stalls
        )
        if not axi.rvalid or axi.rready:
            axi.rvalid = may_read and self._is_due(self._reads)
            if axi.rvalid:
                self._read(self._reads[0])
        if not axi.bvalid or axi.bready:
            axi.bvalid = may_respond and self._is_due(self._responses)
            if axi.bvalid:
                axi.bresp = self._responses.popleft().response

    def _is_due(self, bursts: deque[_Burst]) -> bool:
        return bool(bursts) and bursts[0].due <= self._now

    def _read(self, burst: _Burst) -> None:
        axi, data = self._axi, self.cells[burst.address : burst.address + self._width]
        axi.rdata, axi.rresp = int.from_bytes(data, "little"), _OKAY if data else _DECERR
        if burst.address == self.damaged:
            axi.rresp = _SLVERR
        burst.address, burst.beats = burst.address + self._width, burst.beats - 1
        axi.rlast = not burst.beats
        if axi.rlast:
            self._reads.popleft()

    def _write(self, burst: _Burst, data: int, strobes: int, due: int) -> None:
        room = max(len(self.cells) - burst.address, 0)
        if not room or strobes >> min(room, self._width):
            burst.response = _DECERR
        for k in range(min(room, self._width)):
            if strobes >> k & 1:
                self.cells[burst.address + k] = data >> 8 * k & 0xFF
        burst.address, burst.beats, burst.due = burst.address + self._width, burst.beats - 1, due
        if not burst.beats:
            self._responses.append(self._writes.popleft())
