"""Reliable reads and writes over a port that loses, repeats and corrupts bytes."""

import secrets
from collections.abc import Iterator, Sequence
from itertools import accumulate, count
from time import monotonic

from tpukit_hdl.errors import BoardResetError, DeviceError
from tpukit_hdl.registers import Register

from ._frames import Request, Unstuffer, pages
from ._port import BAUD_RATES, Port
from .protocol import GREETED, IDENTITY_BYTES, REGISTERS, SEQUENCE_BITS, BootState, Identity, Kind

_NUMBERS = 1 << SEQUENCE_BITS
_WINDOW = _NUMBERS // 2 - 1  # so that an old sequence number can't pass for a new one
_READ_WINDOW = 12  # whose replies fit a serial driver's 4 KiB while the host is still sending
_WINDOW_BYTES = 8 << 10  # the Tang Nano's USB bridge is reported to lose bytes of a longer burst
_WINDOW_SECONDS = 0.25
_LATENCY_SECONDS = 0.05
_KEPT_BYTES = 1 << 14


class Connection:
    """A board, from one HELLO until the first error.

    Requests go out in windows, and those without a sound reply go out again. The waits follow the
    measured pace of the link. After ``timeout`` more seconds with no progress, it gives up.
    ``boot_state`` is what the board said in reply to HELLO.
    """

    def __init__(self, port: Port, *, baud: int | None, timeout: float) -> None:
        self.port, self._timeout = port, timeout
        self._tags = count(secrets.randbits(16))
        self._received = bytearray()
        self._unstuff = Unstuffer()
        self._window = _WINDOW
        self._sample_bytes = 0
        self._baud, self.identity, self.boot_state = self._greet(baud)
        self._byte_seconds = 10 / self._baud
        self._sequence: int | None = None

    def take_over(self) -> None:
        """Stops any model that has booted from flash. It comes before any other read or write."""
        # Any repeat of HELLO arrives before this read, so its sequence number is the one to trust.
        self.read([(REGISTERS, 1)])
        if self.boot_state != BootState.EMPTY:
            # That model has set a limit to suit its own runs.
            self.write(REGISTERS + Register.CYCLE_LIMIT, bytes(4))

    def write(self, address: int, data: bytes) -> None:
        """Writes each byte exactly once, in order."""
        assert self._sequence is not None
        first, requests = self._sequence, []
        for number, (start, size) in enumerate(pages(address, len(data)), first):
            piece = data[start - address : start - address + size]
            requests.append(Request.build(Kind.WRITE, start, size, self._tags, piece, number))

        self._received.clear()
        done, deadline = 0, _Deadline(self._timeout)
        while done < len(requests):
            base, window = done, self._first_window(requests[done : done + _WINDOW])
            for request, status, _ in self._send(window, deadline):
                # The bridge counts the writes that it has taken, which covers any lost reply.
                taken = (status - first - base) % _NUMBERS
                taken += taken == window.index(request)
                if done < base + taken <= base + len(window):
                    done = base + taken
                    deadline.extend()
            self._adapt(done == base + len(window))
        self._sequence = (first + done) % _NUMBERS

    def read(self, ranges: Sequence[tuple[int, int]]) -> bytes:
        """The bytes of each address and size, joined."""
        requests = [
            Request.build(Kind.READ, start, size, self._tags)
            for address, total in ranges
            for start, size in pages(address, total)
        ]
        self._received.clear()
        found: dict[Request, bytes] = {}
        pending, deadline = requests, _Deadline(self._timeout)
        while pending:
            window = self._first_window(pending[:_READ_WINDOW])
            for request, status, data in self._send(window, deadline):
                if self._sequence not in (None, status % _NUMBERS):
                    raise DeviceError(
                        f"another program has written to the board on {self.port.device}; close it"
                    )
                self._sequence, found[request] = status % _NUMBERS, data
                deadline.extend()
            missing = [request for request in window if request not in found]
            pending = missing + pending[len(window) :]
            self._adapt(not missing)
        return b"".join(found[request] for request in requests)

    def _first_window(self, requests: list[Request]) -> list[Request]:
        """As many of the first requests as may go out together, and at least one."""
        lengths = (len(request.wire) + len(request.filler(self.identity)) for request in requests)
        fitting = sum(total <= _WINDOW_BYTES for total in accumulate(lengths))
        prompt = int(_WINDOW_SECONDS * self._baud / 3000)
        return requests[: max(1, min(fitting, prompt, self._window))]

    def _adapt(self, complete: bool) -> None:
        self._window = min(_WINDOW, self._window + 2) if complete else max(1, self._window // 2)

    def _send(
        self, window: list[Request], deadline: "_Deadline"
    ) -> Iterator[tuple[Request, int, bytes]]:
        """Yields each sound reply, until that of the last request or a silence."""
        frames = [request.wire + request.filler(self.identity) for request in window]
        total, began = sum(map(len, frames)), monotonic()
        if deadline.passed():
            raise DeviceError(
                f"the board on {self.port.device} has stopped answering; check its power and "
                "cable, load it again with `tpukit flash`, or build it for a lower baud rate"
            )
        reply_timeout = deadline.attempt(
            _LATENCY_SECONDS + 3 * self._byte_seconds * max(map(len, frames))
        )
        self.port.write(b"".join([*frames[:-1], window[-1].wire]))
        limit = self._timeout + 3 * self._byte_seconds * total
        for request, status, data in self._replies(window, reply_timeout, limit):
            if not status & GREETED:
                raise BoardResetError(
                    f"the board on {self.port.device} was reset and has lost its memory; check "
                    "its power and cable, and run again"
                )
            if request.refused(status):
                raise DeviceError("the core is running; wait for it before using its memory")
            if request is window[-1] and deadline.first and total >= self._sample_bytes:
                self._byte_seconds = max(10 / self._baud, (monotonic() - began) / total)
                self._sample_bytes = min(total, 256)
            yield request, status, data

    def _replies(
        self, window: list[Request], reply_timeout: float, limit: float
    ) -> Iterator[tuple[Request, int, bytes]]:
        """Ends after ``reply_timeout`` seconds of silence, or ``limit`` seconds of only noise."""
        waiting = list(window)
        heard = answered = monotonic()
        while window[-1] in waiting:
            now = monotonic()
            if not (arrived := self.port.read()):
                if now > heard + reply_timeout:
                    return
            else:
                heard = monotonic()
                self._received += self._unstuff(arrived)
                del self._received[:-_KEPT_BYTES]
                for request in list(waiting):
                    if reply := request.reply_in(self._received):
                        waiting.remove(request)
                        answered = heard
                        yield request, *reply
            if now > answered + limit:
                return

    def _greet(self, baud: int | None) -> tuple[int, Identity, BootState]:
        port, rates = self.port, (baud,) if baud else BAUD_RATES
        hello = Request.build(Kind.HELLO, 0, IDENTITY_BYTES, self._tags)
        deadline = _Deadline(self._timeout)
        while not deadline.passed():
            reply_timeout = deadline.attempt(2 * _LATENCY_SECONDS)
            usable = False
            for rate in filter(port.set_baud, rates):
                usable = True
                port.write(hello.wire)
                wait = min(reply_timeout, self._timeout / len(rates)) + 300 / rate
                limit = self._timeout / len(rates) + 2000 / rate
                for _, status, data in self._replies([hello], wait, limit):
                    identity = self._identify(data)
                    # A late reply may belong to a rate that was tried before this one.
                    actual = 10 * identity.clock_hz / identity.byte_cycles
                    port.set_baud(best := min(rates, key=lambda rate: abs(rate - actual)))
                    return best, identity, BootState(status % _NUMBERS)
            if not usable:
                raise DeviceError(
                    f"can't set {port.device} to {rates[-1]:,} baud; name a rate that it can do"
                )
        tried = f"at {baud:,} baud" if baud else "at any usual baud rate"
        hint = "leave out the rate to search for it" if baud else f"name it: {port.device}@RATE"
        raise DeviceError(
            f"no tpukit board answers on {port.device} {tried}; load one with `tpukit flash`, or "
            f"try the board's other port. If it was built for another rate, {hint}"
        )

    def _identify(self, data: bytes) -> Identity:
        try:
            return Identity.unpack(data)
        except ValueError as error:
            raise DeviceError(
                f"the board on {self.port.device} was built by another release of tpukit: {error}; "
                "run `tpukit flash` again"
            ) from None


class _Deadline:
    """Counts the time and the attempts since the last progress."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.first = True
        self.extend()

    def extend(self) -> None:
        self._end, self._attempts = monotonic() + self._seconds, 0

    def attempt(self, least: float) -> float:
        """How long this attempt waits: longer than the last that failed."""
        self.first = self._attempts == 0
        self._attempts += 1
        return max(least, min(least * 1.5 ** (self._attempts - 1), self._seconds / 4))

    def passed(self) -> bool:
        # A computer that was asleep has used up the time, but deserves a second attempt.
        return self._attempts > 1 and monotonic() > self._end
