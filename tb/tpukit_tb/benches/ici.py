"""The links, looped back over noisy cables, with the two clocks at changing ratios.

Beside the comparison with the cycle model, every word must arrive once and in order.
"""

from collections import deque

from tpukit_hdl.flits import ALL_LINKS, LINK_WORDS, LINKS
from tpukit_sim.golden.cycle.ici import Interconnect
from tpukit_sim.golden.cycle.interfaces import LinkWords

from ..cables import Wire
from ..configs import short_timeout
from ..lockstep import Bench
from ..stimulus import Chance


async def run(bench: Bench) -> None:
    config, rng = bench.config, bench.rng
    timeout, word_phits = short_timeout(config), 8 * config.buffer_width // config.link_bits
    sizes = {"bits": config.link_bits, "width": config.buffer_width, "timeout": timeout}
    ici = Interconnect([LinkWords() for _ in range(LINKS)], **sizes)
    await bench.power_on({"ici": ici})
    traffic = _Traffic(bench, ici)
    wires, spell = traffic.wires, LINK_WORDS * word_phits

    await traffic.restart()
    # Both ends' buffers fill up, and then noise makes words that have no room.
    traffic.hungry = False
    await traffic.run(2 * spell + 200)
    for babbling in (True, False):
        for wire in wires:
            wire.babbling = babbling
        await traffic.run(300)

    traffic.hungry = True
    for _ in range(6):
        for wire in wires:
            wire.noise = rng.choice((0, 0.2, 1, 3)) / (32 * word_phits)
        await traffic.run(spell // 2 + 200)

    for wire in wires:
        wire.noise = 0
    dead = rng.randrange(LINKS)
    for cut in (True, False):
        wires[dead].cut = cut
        await traffic.run(3 * timeout + 100)
        if [words.down for words in ici.words] != [cut and k | 1 == dead | 1 for k in range(LINKS)]:
            bench.fail(f"the wrong links are down, with link {dead} {'cut' if cut else 'mended'}")
    if min(traffic.delivered) <= LINK_WORDS:
        bench.fail(f"the links delivered only {traffic.delivered} words")
    await traffic.restart()
    await traffic.run(spell // 2 + 200)
    await _short_resets(bench, ici, traffic, timeout)


async def _short_resets(bench: Bench, ici: Interconnect, traffic: "_Traffic", timeout: int) -> None:
    """One cycle off, or in reset, clears the core's side of links that are down, or new."""
    traffic.hungry = False
    for wire in traffic.wires:
        wire.cut = True
    for enable, cycles, reset in (
        (ALL_LINKS, timeout + 20, False),
        (ALL_LINKS, timeout + 20, True),
        (0, 30, True),
    ):
        ici.enable = enable
        await traffic.run(cycles)
        ici.enable = ALL_LINKS * reset
        await bench.cycle(reset=reset)
        ici.enable = ALL_LINKS
        await traffic.run(30, paused=True)
        await traffic.run(10)


class _Traffic:
    def __init__(self, bench: Bench, ici: Interconnect) -> None:
        rng, bits = bench.rng, bench.config.link_bits
        self.wires = [
            Wire(ici.cables[k ^ 1], cable, bits=bits, latency=rng.randint(1, 12))
            for k, cable in enumerate(ici.cables)
        ]
        self.hungry, self.delivered = True, [0] * LINKS
        self._bench, self._ici = bench, ici
        self._sent = [deque[int]() for _ in range(LINKS)]
        self._pauses = [(Chance(rng), Chance(rng)) for _ in range(LINKS)]
        self._slow_core, self._slow_link = Chance(rng, most=0.8), Chance(rng, most=0.6)

    async def restart(self) -> None:
        """Turns all links off, and then on at different times, while the core's clock pauses."""
        self._ici.enable = 0
        await self.run(30)
        for words in self._sent:
            words.clear()
        for k in self._bench.rng.sample(range(LINKS), LINKS):
            self._ici.enable |= 1 << k
            await self.run(self._bench.rng.randint(0, 30), paused=True)
            await self.run(self._bench.rng.randint(1, 20))

    async def run(self, link_cycles: int, *, paused: bool = False) -> None:
        while link_cycles:
            link = paused or not self._slow_link()
            core = not paused and (not link or not self._slow_core() or not self._ici.enable)
            await self._bench.cycle(core=core, link=link)
            if link:
                link_cycles -= 1
                for wire in self.wires:
                    wire.step(self._bench.rng)
            for k in range(LINKS if core else 0):
                self._play_the_engines(k)

    def _play_the_engines(self, k: int) -> None:
        words, (idle, busy), on = self._ici.words[k], self._pauses[k], self._ici.enable >> k & 1
        if on and words.outgoing.taken:
            self._sent[k].append(words.outgoing.payload)
        if on and words.incoming.taken:
            self.delivered[k] += 1
            if not self._sent[k ^ 1] or words.incoming.payload != self._sent[k ^ 1].popleft():
                self._bench.fail(f"link {k} delivers a word that is not the next one sent")
        if not words.outgoing.valid or words.outgoing.ready:
            word = self._bench.rng.getrandbits(8 * self._bench.config.buffer_width)
            words.outgoing.offer(None if self.hungry and idle() else word)
        words.incoming.ready = self.hungry and not busy()
