"""Random nests of loops and branches, which carry, swap and update several arrays, follow JAX."""

from dataclasses import replace
from random import Random

import jax.numpy as jnp
import pytest
from jax import lax

from support.jax_checks import agree, floats
from tpukit_hdl.config import PRESETS

ROWS, ARRAYS, DEEPEST = 4, 3, 3
CONFIGS = [
    PRESETS["train8"],
    replace(PRESETS["train8"], side=4, vector_lanes=2, fir_taps=2, buffer_bytes=4096),
]


def statement(rng, depth):
    """A function from a list of arrays and a turn's number to another such list."""
    a, b, c = (rng.randrange(ARRAYS) for _ in range(3))
    order, turns = rng.sample(range(ARRAYS), ARRAYS), rng.choice((1, 2, 3, ROWS))

    def assign(value):
        return lambda xs, i: [value(xs, i) if k == a else x for k, x in enumerate(xs)]

    # The values stay small multiples of a power of two, so that each branch is JAX's own.
    plain = [
        assign(lambda xs, i: jnp.clip(xs[b] - xs[c] + 1, -9, 9)),
        assign(lambda xs, i: xs[b][::-1]),
        assign(lambda xs, i: jnp.roll(xs[a], 1, axis=0)),
        assign(lambda xs, i: jnp.full_like(xs[a], i)),
        assign(lambda xs, i: xs[a].at[i].set(xs[b][ROWS - 1 - i])),
        assign(lambda xs, i: xs[a].at[i].add(1)),
        assign(lambda xs, i: jnp.minimum(xs[a], xs[b][i]) + 1),
        assign(lambda xs, i: jnp.clip(jnp.sign(xs[b]) @ jnp.sign(xs[c]), -9, 9)),
        lambda xs, i: [xs[k] for k in order],
    ]
    if depth == DEEPEST or rng.random() < 0.25 * depth:
        return rng.choice(plain)
    body, other = block(rng, depth + 1), block(rng, DEEPEST)

    def scan(xs, i):
        def turn(ys, item):
            ys = body(assign(lambda ys, _: jnp.maximum(ys[a], item[1]))(ys, 0), item[0])
            return ys, ys[c][0]

        ys, rows = lax.scan(turn, xs, (jnp.arange(ROWS), xs[b]), reverse=turns == 1)
        return assign(lambda *_: rows)(ys, i)

    def while_loop(xs, i):
        def goes_on(state):
            return (state[0] < turns) & (state[1][b][0, 0] < 3)

        return lax.while_loop(goes_on, lambda s: (s[0] + 1, body(s[1], s[0])), (0, xs))[1]

    nests = [
        lambda xs, i: lax.fori_loop(0, turns, lambda j, ys: body(ys, j), xs),
        lambda xs, i: lax.fori_loop(0, turns, lambda j, ys: body([xs[0], *ys[1:]], i), xs),
        lambda xs, i: lax.fori_loop(0, i, lambda j, ys: body(ys, j), xs),
        lambda xs, i: lax.cond(xs[b][0, 1] > 0, body, other, xs, i),
        scan,
        while_loop,
    ]
    return rng.choice(nests)


def block(rng, depth):
    statements = [statement(rng, depth) for _ in range(rng.randint(1, 3 if depth else 1))]

    def run(xs, i):
        for each in statements:
            xs = each(xs, i)
        return xs

    return run


@pytest.mark.parametrize(
    "seeds", [range(12), pytest.param(range(12, 100), marks=pytest.mark.signoff)], ids=str
)
def test_random_nests(seeds):
    for seed in seeds:
        print("seed", seed)
        program, arrays = (
            block(Random(seed), 0),
            [floats(ROWS, ROWS, seed=k) for k in range(ARRAYS)],
        )
        agree(lambda xs, f=program: f([x + 1 for x in xs], 2), arrays, config=CONFIGS[seed % 2])


def test_an_inner_loop_overwrites_what_the_outer_one_carries():
    def inner(_, x):
        return lax.fori_loop(0, 3, lambda _, y: y / 2 + 1, x)

    agree(lambda x: lax.fori_loop(0, 2, inner, x + 1), floats(3, 5))
