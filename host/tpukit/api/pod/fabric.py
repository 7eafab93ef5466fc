"""Runs one program on each chip of a pod, all together."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from tpukit.compiler import Image, compile_graph
from tpukit.ir.graph import Graph
from tpukit.runtime.backends import Backends
from tpukit.runtime.resident import Block
from tpukit.runtime.runner import Runtime, Stats
from tpukit_hdl.errors import DeviceError, InputError
from tpukit_hdl.flits import ALL_LINKS, LINK_TIMEOUT, LINKS
from tpukit_hdl.isa import Engine
from tpukit_hdl.registers import Cause, Register
from tpukit_sim.cabling import Cabling, cable
from tpukit_sim.torus import LINK_NAMES, Torus


class Fabric:
    """No chip is opened until something must run. A slice's chips are its ``owner``'s."""

    def __init__(
        self, chips: list[Backends], torus: Torus, latency: int, owner: "Fabric | None" = None
    ) -> None:
        self.config, self.torus, self.stats = chips[0].config, torus, Stats()
        self._chips, self._latency, self._owner = chips, latency, owner
        self._cabling: Cabling | None = None
        self._slices: list[Fabric] = []
        self.closed = False

    def close(self) -> None:
        self.closed = True
        for part in self._slices:
            part.close()
        for chip in self._chips if self._owner is None else ():
            chip.close()

    def cut_into(self, part: Torus) -> list["Fabric"]:
        self._require_whole()
        (rows, columns), (height, width) = self.torus.shape, part.shape
        if rows % height or columns % width:
            raise InputError(f"slices of {part.shape} don't fill a pod of {self.torus.shape}")
        self._cabling, self._slices = None, []
        for top, left in product(range(0, rows, height), range(0, columns, width)):
            places = product(range(top, top + height), range(left, left + width))
            chips = [self._chips[x * columns + y] for x, y in places]
            self._slices.append(Fabric(chips, part, self._latency, self))
        # Until its chips have a clock of their own, one slice's thread would clock the others.
        for each in self._slices:
            each.cabling()
        return self._slices

    def cabling(self) -> Cabling:
        self._require_whole()
        if self._cabling is None:
            backends = [chip.first().backend for chip in self._chips]
            self._cabling = cable(backends, self.torus, self._latency)
        return self._cabling

    def require_one_each(self, items: Any, what: str) -> None:
        count = len(items) if hasattr(items, "__len__") and not isinstance(items, str) else None
        if count != self.torus.chips:
            given = type(items).__name__ if count is None else count
            raise InputError(
                f"give a list of {self.torus.chips} {what}, one for each chip, not {given}"
            )

    def compile(self, graph: Graph) -> list[Image]:
        chips = range(self.torus.chips)
        return [compile_graph(graph, self.config, self.torus, chip) for chip in chips]

    def run(self, images: Sequence[Image], inputs: Sequence[Sequence[Block]]) -> list[list[Block]]:
        """Each chip's outputs, which stay in its memory. Chips beyond the images stay idle."""
        if not images:
            self.stats = Stats()
            return []
        runtimes = self._runtimes()[: len(images)]
        jobs = list(zip(runtimes, images, inputs, strict=True))
        outputs = [runtime.stage(image, given) for runtime, image, given in jobs]
        hops = max(len(image.commands[Engine.RECEIVE]) for image in images)
        limit = max(image.max_cycles for image in images) * (1 + self._latency * bool(hops) // 100)
        self._execute(runtimes, [0] * len(images), limit + 2 * LINK_TIMEOUT)
        self.stats = replace(self.stats, macs=sum(image.macs for image in images))
        for runtime, image, _ in jobs:
            runtime.finish(image)
        return outputs

    def run_programs(self, codes: list[bytes], data: list[bytes], max_cycles: int) -> list[bytes]:
        jobs = list(zip(self._runtimes(), codes, data, strict=True))
        entries = [runtime.stage_program(code, memory) for runtime, code, memory in jobs]
        self._execute(self._runtimes(), entries, max_cycles)
        return [runtime.backend.read_memory(0, len(memory)) for runtime, _, memory in jobs]

    def _runtimes(self) -> list[Runtime]:
        self.cabling()
        return [chip.first() for chip in self._chips]

    def _require_whole(self) -> None:
        if self.closed:
            raise DeviceError("the pod is closed; open a new one")
        if not all(part.closed for part in self._slices):
            raise DeviceError("the pod is cut into slices; use those, or close them first")

    def _execute(self, running: list[Runtime], entries: list[int], max_cycles: int) -> None:
        cabling, runtimes = self.cabling(), self._runtimes()
        backends = [runtime.backend for runtime in runtimes]

        def link_counts() -> np.ndarray:
            replays = sum(backend.read_register(Register.LINK_REPLAYS) for backend in backends)
            return np.array([replays, cabling.corrupted])

        for runtime in runtimes:
            runtime.make_ready()
            runtime.backend.write_register(Register.LINK_ENABLE, 0)
        cabling.drain()
        before = link_counts()
        for backend in backends:
            backend.write_register(Register.LINK_ENABLE, ALL_LINKS)
        for runtime, entry in zip(running, entries, strict=True):
            runtime.start(entry)
        cabling.wait(len(running), max_cycles)

        for chip, runtime in enumerate(running):
            try:
                runtime.check()
            except DeviceError as error:
                raise DeviceError(self._dead_links(chip) or f"on chip {chip}, {error}") from None
        runs = [Stats(counters=runtime.counters()) for runtime in running]
        counters = Stats.total(runs).counters
        counters["cycles"] = max(run.counters["cycles"] for run in runs)
        counters["link_replays"], counters["corrupted_flits"] = (link_counts() - before).tolist()
        self.stats = Stats(0, self.config.multipliers * self.torus.chips, counters)

    def _dead_links(self, chip: int) -> str:
        backend = self._chips[chip].first().backend
        if backend.read_register(Register.FAULT_CAUSE) != Cause.LINK_DOWN:
            return ""
        down = backend.read_register(Register.LINK_DOWN)
        return "; ".join(
            f"link {LINK_NAMES[link]} of chip {chip}, which is link {LINK_NAMES[link ^ 1]} of chip "
            f"{self.torus.neighbour(chip, link)}, is dead"
            for link in range(LINKS)
            if down >> link & 1
        )
