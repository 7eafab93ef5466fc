"""Decides where each tensor lives: in the unified buffer if it fits, else in external memory."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from heapq import nlargest

from tpukit.ir import ops
from tpukit.ir.graph import Graph, Op, Tensor
from tpukit_hdl.config import Config

from ..backend.code import External, aligned
from ..backend.registers import Region
from .free_list import FreeList
from .steps import Begin, End, TiledProduct

RECORD_BYTES = 9  # a channel's bias, multiplier and shift

# A tensor gives up its place in the buffer to one that needs it for this many times fewer steps.
_SHORTER = 4
_MOST_DISPLACED = 16


def _parameter_bytes(config: Config) -> int:
    return max(config.buffer_bytes // 16, 2 * RECORD_BYTES * config.side)


def resident_bytes(config: Config) -> int:
    """The part of the buffer that tensors may live in. The rest is for parameters and staging."""
    size = config.buffer_bytes
    # Tiles of floats are larger, and an epilogue has more of them.
    staging = size // 4 if config.bfloat16 else max(size // 8, min(size // 4, 8192))
    return size - _parameter_bytes(config) - staging


class Allocation:
    """The tensors' homes, and the room that each step has for staging tiles.

    The top of the buffer, ``parameters``, is kept for per-channel values and tables, so that
    those of later layers can be loaded early. The rest is given out first-fit, always leaving a
    gap for staging. A model's state, inputs and outputs are in external memory, in that order, and
    so are the tensors of the steps that are ``shared`` between cores. An input that is read more
    than once gets a copy in the buffer if there is room: ``arrivals`` has those that come before
    each step, with their addresses.
    """

    def __init__(
        self, graph: Graph, steps: Sequence[Op], config: Config, shared: Collection[Op]
    ) -> None:
        size = config.buffer_bytes
        self.parameters = range(size - _parameter_bytes(config), size)
        self.homes: dict[Tensor, int | External] = {}
        self.staging: dict[Op, range] = {}
        self.arrivals: dict[Op, list[tuple[Tensor, int]]] = defaultdict(list)
        self.workspace_bytes = 0
        self._external = FreeList(range(1 << 62))

        # These share their bytes with nothing, so the runtime may move them elsewhere.
        ports = (*graph.inputs, *graph.outputs, *graph.checks)
        edges = [*(each.tensor for each in graph.state), *(port.tensor for port in ports)]
        for tensor in dict.fromkeys(edges):
            offset = self._place_outside(tensor).start
            self.homes[tensor] = External(Region.WORKSPACE, offset, port=offset)

        visitors = _reread(steps, {port.tensor for port in graph.inputs})
        self._lives = _lives(steps, self.homes) | visitors
        self._born, self._dying = defaultdict(list), defaultdict(list)
        for tensor, life in self._lives.items():
            self._born[life[0]].append(tensor)
            self._dying[life[-1]].append(tensor)
        outside = {tensor for op in steps for tensor in _needed_outside(op)}
        outside |= {tensor for op in shared for tensor in (*op.reads, *op.writes)}
        spans = self._residents(len(steps), resident_bytes(config), outside)

        buffer, external = FreeList(range(self.parameters.start)), dict[Tensor, range]()
        for index, op in enumerate(steps):
            for tensor in self._born[index]:
                if tensor in spans:
                    buffer.take(spans[tensor])
                    if tensor in visitors:
                        self.arrivals[op].append((tensor, spans[tensor].start))
                    else:
                        self.homes[tensor] = spans[tensor].start
                elif tensor not in visitors:
                    external[tensor] = self._place_outside(tensor)
                    self.homes[tensor] = External(Region.WORKSPACE, external[tensor].start)
            self.staging[op] = max(buffer.gaps, key=len)
            for tensor in self._dying[index]:
                if tensor in spans:
                    buffer.release(spans[tensor])
                elif tensor in external:
                    self._external.release(external[tensor])

    @property
    def spilled(self) -> set[Tensor]:
        return {tensor for tensor, home in self.homes.items() if isinstance(home, External)}

    def conflict(self, one: Op, other: Op) -> bool:
        """Whether either writes bytes of external memory that the other uses."""

        def spans(tensors: Iterable[Tensor]) -> list[range]:
            homes = ((self.homes.get(tensor), tensor.nbytes) for tensor in tensors)
            return [range(at.offset, at.offset + n) for at, n in homes if isinstance(at, External)]

        return any(
            written.start < used.stop and used.start < written.stop
            for writer, user in ((one, other), (other, one))
            for written in spans(writer.writes)
            for used in spans((*user.reads, *user.writes))
        )

    def _place_outside(self, tensor: Tensor) -> range:
        span = self._external.find(aligned(tensor.nbytes))
        assert span is not None
        self._external.take(span)
        self.workspace_bytes = max(self.workspace_bytes, span.stop)
        return span

    def _residents(self, steps: int, limit: int, outside: set[Tensor]) -> dict[Tensor, range]:
        """A linear scan. A tensor that is displaced lives outside from its beginning."""
        free, lives = FreeList(range(limit)), self._lives
        spans: dict[Tensor, range] = {}
        live: dict[Tensor, None] = {}
        for index in range(steps):
            for tensor in self._born[index]:
                if tensor in outside or tensor.nbytes > limit:
                    continue
                trial, displaced = free, []
                if not free.find(tensor.nbytes):
                    trial, latest = FreeList(*free.gaps), index + _SHORTER * len(lives[tensor])
                    for other in nlargest(_MOST_DISPLACED, live, key=lambda x: lives[x].stop):
                        if lives[other].stop > latest and not trial.find(tensor.nbytes):
                            trial.release(spans[other])
                            displaced.append(other)
                if span := trial.find(tensor.nbytes):
                    for other in displaced:
                        del spans[other], live[other]
                    free, spans[tensor], live[tensor] = trial, span, None
                    free.take(span)
            for tensor in self._dying[index]:
                if tensor in live:
                    del live[tensor]
                    free.release(spans[tensor])
        return spans


def _lives(steps: Sequence[Op], placed: Collection[Tensor]) -> dict[Tensor, range]:
    """The steps from each variable's first write to its last use."""
    lives: dict[Tensor, range] = {}
    overlapping: int | None = None  # where the loop began, if its turns overlap
    for index, op in enumerate(steps):
        for tensor in (*op.reads, *op.writes):
            if tensor.data is None and tensor not in placed:
                lives[tensor] = range(lives[tensor].start if tensor in lives else index, index + 1)
        # What a loop gathers keeps its place throughout, so the next turn's can load early.
        if isinstance(op, Begin | End):
            if overlapping is not None:
                turn = range(overlapping, index + 1)
                gathers = (steps[k] for k in turn if isinstance(steps[k], ops.Gather))
                for tensor in (y for gather in gathers for y in gather.writes if y in lives):
                    lives[tensor] = range(min(lives[tensor].start, turn.start), turn.stop)
            overlapping = index if isinstance(op, Begin) and op.overlaps else None
    return lives


def _reread(steps: Sequence[Op], inputs: set[Tensor]) -> dict[Tensor, range]:
    """The inputs that are never written but read whole again and again, and for which steps."""
    inputs = inputs - {tensor for op in steps for tensor in op.writes}
    lives: dict[Tensor, range] = {}
    elements: Counter[Tensor] = Counter()
    loops: list[int] = []
    for index, op in enumerate(steps):
        if isinstance(op, Begin):
            loops.append(index)
        # A loop's end reads all that its turns do, so what those read counts twice.
        for tensor, view in set(op.inputs):
            if tensor in inputs:
                first = lives[tensor].start if tensor in lives else min(loops, default=index)
                lives[tensor] = range(first, index + 1)
                elements[tensor] += view.pick(view.moving).size
        if isinstance(op, End):
            loops.pop()
    return {tensor: life for tensor, life in lives.items() if elements[tensor] >= 2 * tensor.size}


def _needed_outside(op: Op) -> list[Tensor]:
    """Only the DMA takes addresses that are found at run time, and int8 weights come by the bus."""
    match op:
        case TiledProduct():
            return [op.inputs[1].tensor]
        case ops.Gather() | ops.Update():
            return [op.inputs[0].tensor]
        case ops.Collective() | ops.Exchange():  # They use the buffer in their own way.
            return [*op.reads, *op.writes]
    return []
