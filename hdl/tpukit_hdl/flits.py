"""The format of the inter-chip links (ICI).

A link carries one *phit* of ``link_bits`` in each cycle of the link clock, and never rests. The
phits make *flits*: a header, up to ``FLIT_WORDS`` words of the unified buffer's width, and the
CRC-32 of both. Each part goes from its lowest bits up, and a header or CRC that is narrower than a
phit is filled out with zeros.
"""

LINKS = 4  # to the neighbours at x + 1, x - 1, y + 1 and y - 1; link k is cabled to link k ^ 1
ALL_LINKS = (1 << LINKS) - 1
LINK_WORDS = 128  # that each end holds, in each direction
FLIT_WORDS = 16
FRAME_BITS = 32  # of the header, and of the CRC
LINK_TIMEOUT = 1 << 14  # cycles of the link clock without an answer, after which a link is down


def header_fields(window: int = LINK_WORDS, flit_words: int = FLIT_WORDS) -> dict[str, int]:
    """The widths of a header's parts, from bit 0 up. Words are numbered modulo ``2 * window``."""
    number = window.bit_length()
    return {
        "count": flit_words.bit_length(),  # the words in this flit
        "epoch": 1,  # the latest `wanted` that this end has acted on
        "wanted": 1,  # changes to ask for the words from `accepted` on again
        "hears": 1,  # flits from the other end have been arriving
        "first": number,  # the number of the first word or, with none, of the next
        "accepted": number,  # the words that have arrived here intact and in order
        "consumed": number,  # those that have left this end's buffer, which is the credit
    }
