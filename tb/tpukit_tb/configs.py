"""Configs at the corners of the generator, which take the paths that the presets don't."""

from dataclasses import replace

from tpukit_hdl.config import Config
from tpukit_hdl.flits import FLIT_WORDS

_SMALLEST = Config(
    side=2,
    buffer_bytes=2048,
    accumulator_rows=16,
    weight_fifo_rows=16,
    vector_lanes=1,
    scratch_rows=320,
    fir_taps=1,
    queue_depth=4,
    bus_bits=32,
    memory_latency=1,
)

CORNERS = {
    "smallest": _SMALLEST,
    # A weight row takes two beats, and an int32 vector four cycles.
    "narrow_bus": replace(
        _SMALLEST, side=8, vector_lanes=8, fir_taps=8, buffer_bytes=3072, memory_latency=50
    ),
    # The side is no power of two, and a beat holds four instructions.
    "wide_bus": replace(
        _SMALLEST, side=6, vector_lanes=2, fir_taps=3, buffer_bytes=9216, bus_bits=256
    ),
}

SCALED_CORNERS = {
    # A phit is a whole word, and the header a single phit.
    "four_cores": replace(_SMALLEST, cores=4, link_bits=32),
    # Every option at once, and the narrowest links.
    "everything": replace(
        _SMALLEST, side=4, vector_lanes=2, fir_taps=2, bfloat16=True, cores=2, link_bits=8
    ),
}

FLOAT_CORNERS = {
    # A bfloat16 row takes two beats, and an int32 vector two cycles.
    "small_bfloat16": replace(_SMALLEST, side=4, vector_lanes=4, fir_taps=2, bfloat16=True),
    "wide_bfloat16": replace(CORNERS["wide_bus"], bfloat16=True),
}

# The last column has no neighbour to share its multipliers with.
PACKED_CORNERS = {"packed": replace(_SMALLEST, side=5, fir_taps=2, packed_products=True)}


def short_timeout(config: Config) -> int:
    """A link's time-out that a bench soon reaches, and that a few of the longest flits fit in."""
    return max(128, 4 * FLIT_WORDS * 8 * config.buffer_width // config.link_bits)
