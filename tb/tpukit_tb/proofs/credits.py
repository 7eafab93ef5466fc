# amaranth: UnusedElaboratable=no
"""A link's credits never let its receiver overflow, whichever flits are lost."""

from itertools import pairwise
from typing import Any

from amaranth import Signal, Value

from tpukit_hdl.flits import LINK_TIMEOUT
from tpukit_hdl.rtl.ici import flow_control

from .harness import Bug, Harness, Proof

_FLITS_ON_CABLE = 2
_WINDOW, _FLIT_WORDS = 8, 4  # Z3 is too slow for the real sizes


def _cable(h: Harness, sender: Any, receiver: Any) -> list[tuple[Any, Any]]:
    """The flits on their way, oldest first. They move at any pace, and any may be lost."""
    h.loosen(sender.take)
    slots = [(Signal(), Signal(sender.header.shape())) for _ in range(_FLITS_ON_CABLE)]
    leaves: Value = h.free()
    h.m.d.comb += [
        receiver.good.eq(slots[0][0] & leaves & h.free()),
        receiver.received.eq(slots[0][1]),
    ]
    for (full, flit), (coming, following) in pairwise([*slots, (sender.take, sender.header)]):
        moves = coming if following is sender.header else coming & h.free()
        with h.m.If(moves):
            h.m.d.sync += [full.eq(1), flit.eq(following)]
        with h.m.Elif(leaves):
            h.m.d.sync += full.eq(0)
        leaves = moves
    return slots


def _credits(h: Harness, module: Any) -> None:
    """Words go from ``a`` to ``b``. Each count is measured from the credit that ``a`` has seen."""
    a, b = (
        module.FlowControl(timeout=LINK_TIMEOUT, window=_WINDOW, flit_words=_FLIT_WORDS)
        for _ in range(2)
    )
    sender, wanted = h.add(a), h.add(b)["wanted"]
    words, answers = _cable(h, a, b), _cable(h, b, a)
    h.loosen(a.written, a.consumed, b.written)

    def far(count: Value) -> Value:
        return (count - sender["freed"])[: len(a.written)]

    consumed, chosen = Signal.like(b.consumed), h.free(len(b.consumed))
    h.assume(far(consumed) <= far(chosen), far(chosen) <= far(b.accepted))
    h.m.d.sync += consumed.eq(chosen)
    h.m.d.comb += b.consumed.eq(consumed)

    h.require((b.accepted - consumed)[: len(consumed)] <= _WINDOW)
    expected = b.good & (b.received.epoch == wanted) & (b.received.first == b.accepted)
    h.require(b.received.count <= b.room, when=expected)
    h.require(far(a.acknowledged) <= far(b.accepted))  # No word is forgotten before it arrives.
    rewound = Signal()
    h.m.d.sync += rewound.eq(rewound | sender["epoch"])
    h.cover(b.room == 0, rewound & expected & b.received.count.any())

    # The rest makes the induction go through. A change of `wanted` travels round the loop.
    h.require(far(consumed) <= far(b.accepted), far(b.accepted) <= _WINDOW)
    loop = [(full, flit.epoch) for full, flit in words]
    loop += [(1, sender["epoch"]), (1, sender["asked"])]
    loop += [(full, flit.wanted) for full, flit in answers]
    for k, (full, bit) in enumerate(loop):
        for other_full, other in loop[k + 1 :]:
            h.require(other == wanted, when=full & other_full & (bit == wanted))

    replaying = sender["epoch"] != wanted
    h.require(a.acknowledged == b.accepted, when=replaying & (sender["asked"] == wanted))
    h.require(far(b.accepted) <= far(sender["following"]), when=~replaying)
    h.require(far(sender["following"]) <= _WINDOW, when=~replaying)
    for k, (full, flit) in enumerate(words):
        current, end = full & (flit.epoch == wanted), far(flit.first) + flit.count
        h.require(far(b.accepted) <= far(flit.first), end <= far(sender["following"]), when=current)
        for later_full, later in words[k + 1 :]:
            h.require(end <= far(later.first), when=current & later_full)
    for k, (full, flit) in enumerate(answers):
        h.require(far(flit.consumed) <= far(flit.accepted), when=full)
        h.require(
            far(flit.consumed) <= far(consumed), far(flit.accepted) <= far(b.accepted), when=full
        )
        h.require(flit.accepted == b.accepted, when=full & replaying & (flit.wanted == wanted))
        for later_full, later in answers[k + 1 :]:
            h.require(far(flit.consumed) <= far(later.consumed), when=full & later_full)


PROOFS = (
    Proof(
        name="credits",
        claim="A link's receiver never overflows, and its sender forgets no word that has not "
        "arrived, with two flits on the cable each way and any of them lost (8 words)",
        module=flow_control,
        build=_credits,
        bug=Bug("(freed + self._window - first)", "(freed + self._window + 1 - first)"),
        depth=13,
        unbounded=True,
    ),
)
