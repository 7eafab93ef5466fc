"""The four links. ``tick`` is an edge of the core's clock, and ``tick_link`` of the link clock."""

import zlib
from collections import deque
from types import SimpleNamespace

from tpukit_hdl.flits import FLIT_WORDS, FRAME_BITS, LINK_TIMEOUT, LINK_WORDS, LINKS, header_fields

from .block import Block
from .interfaces import Cable, LinkWords

_NUMBERS = 2 * LINK_WORDS


class _Synchroniser:
    """Two registers in the clock domain that a value enters."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._first = self.o = 0

    def tick(self, value: int) -> None:
        self._first, self.o = value, self._first


def _walk(count: int, goal: int) -> int:
    return (count + (count != goal)) % _NUMBERS


class _Wire:
    """The format of flits, for phits and words of these many bytes."""

    def __init__(self, phit_bytes: int, word_bytes: int) -> None:
        self.phit_bytes, self.word_bytes = phit_bytes, word_bytes
        self.frame_bytes = max(phit_bytes, FRAME_BITS // 8)

    def phits(self, header: SimpleNamespace, words: list[int]) -> list[int]:
        packed = 0
        for name, bits in reversed(header_fields().items()):
            packed = packed << bits | getattr(header, name)
        body = packed.to_bytes(self.frame_bytes, "little")
        body += b"".join(word.to_bytes(self.word_bytes, "little") for word in words)
        flit, step = body + self.checksum(body), self.phit_bytes
        return [int.from_bytes(flit[k : k + step], "little") for k in range(0, len(flit), step)]

    def checksum(self, body: bytes) -> bytes:
        return zlib.crc32(body).to_bytes(self.frame_bytes, "little")

    def header(self, flit: bytes) -> SimpleNamespace:
        packed, parts = int.from_bytes(flit[: self.frame_bytes], "little"), {}
        for name, bits in header_fields().items():
            packed, parts[name] = divmod(packed, 1 << bits)
        return SimpleNamespace(**parts)


class FarSide:
    """The part of a link that runs on the link clock, as it is after a reset."""

    def __init__(self, wire: _Wire, timeout: int) -> None:
        self._wire, self._timeout = wire, timeout
        self.written, self.consumed = _Synchroniser(), _Synchroniser()
        self.acknowledged = self.accepted = self.freed = self.following = 0
        self.acknowledged_copy = self.accepted_copy = 0
        self.epoch = self.asked = self.wanted = self.silence = self.unanswered = 0
        self.sending, self._phits = (False, 0), deque[tuple[bool, int]]()
        self.arriving, self._flit = (False, 0), b""
        self.word: tuple[int, int] | None = None  # its place in the flit, and its value
        self.received: SimpleNamespace | None = None
        self.sent: SimpleNamespace | None = None

    @property
    def down(self) -> bool:
        return self.unanswered == self._timeout

    @property
    def room(self) -> int:
        return (self.consumed.o + LINK_WORDS - self.accepted) % _NUMBERS

    def tick(self, rx: tuple[bool, int], outgoing: list[int], incoming: list[int]) -> None:
        self.acknowledged_copy = _walk(self.acknowledged_copy, self.acknowledged)
        self.accepted_copy = _walk(self.accepted_copy, self.accepted)
        if self.word and self.word[0] < self.room:
            incoming[(self.accepted + self.word[0]) % LINK_WORDS] = self.word[1]
        self._transmit(outgoing)
        self._heed(self.received)
        self._listen(*self.arriving)
        self.arriving = rx

    def _transmit(self, memory: list[int]) -> None:
        self.sending, self.sent = self._phits.popleft() if self._phits else (False, 0), None
        if self._phits:
            return
        first = self.following if self.asked == self.epoch else self.acknowledged
        limits = (self.written.o, self.freed + LINK_WORDS)
        count = min(FLIT_WORDS, *((limit - first) % _NUMBERS for limit in limits))
        self.following, self.epoch = (first + count) % _NUMBERS, self.asked
        self.sent = SimpleNamespace(
            count=count,
            epoch=self.epoch,
            wanted=self.wanted,
            hears=self.silence < self._timeout,
            first=first,
            accepted=self.accepted,
            consumed=self.consumed.o,
        )
        words = [memory[(first + k) % LINK_WORDS] for k in range(count)]
        self._phits += ((k == 0, phit) for k, phit in enumerate(self._wire.phits(self.sent, words)))

    def _heed(self, header: SimpleNamespace | None) -> None:
        self.silence = 0 if header else min(self.silence + 1, self._timeout)
        answered = header and header.hears
        self.unanswered = 0 if answered else min(self.unanswered + 1, self._timeout)
        if header is None:
            return
        self.acknowledged, self.freed, self.asked = header.accepted, header.consumed, header.wanted
        if header.epoch == self.wanted and header.first == self.accepted:
            self.accepted = (self.accepted + header.count) % _NUMBERS
        elif header.epoch == self.wanted:
            self.wanted ^= 1

    def _listen(self, start: bool, phit: int) -> None:
        wire, self.word, self.received = self._wire, None, None
        if not (start or self._flit):
            return
        flit = self._flit = self._flit * (not start) + phit.to_bytes(wire.phit_bytes, "little")
        count = flit[0] % (1 << header_fields()["count"])
        words, partial = divmod(len(flit) - wire.frame_bytes, wire.word_bytes)
        body = wire.frame_bytes + count * wire.word_bytes
        if len(flit) == body + wire.frame_bytes:
            self._flit = b""
            if flit[body:] == wire.checksum(flit[:body]):
                self.received = wire.header(flit)
        elif 0 < words <= count and not partial:
            self.word = (words - 1, int.from_bytes(flit[-wire.word_bytes :], "little"))


class Link(Block):
    def __init__(self, words: LinkWords, *, bits: int, width: int, timeout: int) -> None:
        self.words, self.cable, self.enable, self.replayed = words, Cable(), False, False
        self._sizes = (_Wire(bits // 8, width), timeout)
        self._outgoing, self._incoming = [0] * LINK_WORDS, [0] * LINK_WORDS
        self.far, self._awake = FarSide(*self._sizes), _Synchroniser()
        self.reset()

    def reset(self) -> None:
        """The link clock's side has no reset but ``enable``."""
        self._written = self._consumed = self._written_copy = self._consumed_copy = 0
        self._from_far = [_Synchroniser() for _ in range(4)]
        self._word: int | None = None
        self._wanted_before = 0

    def drive(self) -> None:
        far, (acknowledged, _, _, wanted) = self.far, self._from_far
        self.words.outgoing.ready = (self._written - acknowledged.o) % _NUMBERS < LINK_WORDS
        self.words.incoming.offer(self._word)
        self.cable.tx.start, self.cable.tx.data = far.sending
        self.replayed = wanted.o != self._wanted_before
        # What each side's edge takes from the other, whichever of them comes first.
        self._going = (self._written_copy, self._consumed_copy)
        self._coming = (far.acknowledged_copy, far.accepted_copy, far.down, far.wanted)

    def settle(self) -> None:
        self.words.down = bool(self._from_far[2].o or not self.enable)

    def tick(self) -> None:
        if not self.enable:
            return self.reset()
        outgoing, (_, accepted, _, wanted) = self.words.outgoing, self._from_far
        self._written_copy = _walk(self._written_copy, self._written)
        self._consumed_copy = _walk(self._consumed_copy, self._consumed)
        if outgoing.taken:
            self._outgoing[self._written % LINK_WORDS] = outgoing.payload
            self._written = (self._written + 1) % _NUMBERS
        if self.words.incoming.ready:
            self._word = None
        if self._word is None and accepted.o != self._consumed:
            self._word = self._incoming[self._consumed % LINK_WORDS]
            self._consumed = (self._consumed + 1) % _NUMBERS
        self._wanted_before = wanted.o
        for synchroniser, value in zip(self._from_far, self._coming, strict=True):
            synchroniser.tick(value)

    def tick_link(self) -> None:
        if self._awake.o:
            self.far.tick((self.cable.rx.start, self.cable.rx.data), self._outgoing, self._incoming)
            self.far.written.tick(self._going[0])
            self.far.consumed.tick(self._going[1])
        else:
            self.far = FarSide(*self._sizes)
        self._awake.tick(self.enable)


class Interconnect(Block):
    def __init__(
        self, words: list[LinkWords], *, bits: int, width: int, timeout: int = LINK_TIMEOUT
    ) -> None:
        self.words, self.enable, self.replayed = words, 0, 0
        self.links = [Link(words[k], bits=bits, width=width, timeout=timeout) for k in range(LINKS)]
        self.cables = [link.cable for link in self.links]

    def reset(self) -> None:
        for link in self.links:
            link.reset()

    def drive(self) -> None:
        self.replayed = 0
        for k, link in enumerate(self.links):
            link.drive()
            self.replayed |= link.replayed << k

    def settle(self) -> None:
        for k, link in enumerate(self.links):
            link.enable = bool(self.enable >> k & 1)
            link.settle()

    def tick(self) -> None:
        for link in self.links:
            link.tick()

    def tick_link(self) -> None:
        for link in self.links:
            link.tick_link()
