"""A model that is split between cores gives the answers of one core."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tpukit
from support import random_tflite
from tpukit import tensors as t
from tpukit.api.matmul import matmul_graph
from tpukit.compiler import compile_graph
from tpukit.compiler.schedule import sharding
from tpukit.tools.export.listing import listing
from tpukit_hdl.config import PRESETS
from tpukit_tb.configs import SCALED_CORNERS

FOUR, EVERYTHING = SCALED_CORNERS["four_cores"], SCALED_CORNERS["everything"]


@pytest.fixture
def _share_every_product(monkeypatch):
    monkeypatch.setattr(sharding, "_gain", lambda op, config: np.inf)
    monkeypatch.setattr(sharding, "_shared_cycles", lambda op, config: 0)


@pytest.mark.usefixtures("_share_every_product")
@pytest.mark.parametrize(
    ("config", "backend", "seeds"),
    [
        (replace(PRESETS["edge8"], cores=2), "golden", range(15)),
        (replace(PRESETS["edge4"], cores=4, bus_bits=512), "golden", range(30, 45)),
        (EVERYTHING, "rtl", range(3)),
        pytest.param(FOUR, "rtl", range(60), marks=pytest.mark.signoff),
    ],
)
def test_random_models(config, backend, seeds, tmp_path):
    with tpukit.Device(config, backend) as team:
        for seed in seeds:
            data, inputs = random_tflite.random_model(seed)
            (tmp_path / "model.tflite").write_bytes(data)
            devices = team, tpukit.Device("edge8", "golden")
            np.testing.assert_equal(*(d.load(tmp_path / "model.tflite")(inputs) for d in devices))


@pytest.mark.usefixtures("_share_every_product")
@pytest.mark.parametrize("backend", ["golden", "rtl"])
def test_float_products_in_a_loop(backend):
    def function(x, w):
        return jax.lax.fori_loop(0, 3, lambda _, y: jnp.maximum(y @ w, 0) - x, x)

    x, w = np.split(np.float32(np.random.default_rng(0).normal(size=(29, 9))), [20])
    with (
        tpukit.Device(EVERYTHING, backend) as team,
        tpukit.Device(replace(EVERYTHING, cores=1), "golden") as one,
    ):
        np.testing.assert_array_equal(team.jit(function)(x, w), one.jit(function)(x, w))


def test_only_a_large_product_is_shared():
    config = replace(PRESETS["edge8"], cores=2)
    small, large = (
        compile_graph(matmul_graph(n, np.ones((n, n), np.int8)), config) for n in (8, 128)
    )
    assert "fork" not in listing(small)
    assert "fork" in listing(large)
    assert tpukit.assemble(listing(large), config) == large.data[: large.program_bytes]


@pytest.mark.usefixtures("_share_every_product")
@pytest.mark.parametrize("dependent", [False, True])
def test_only_a_product_that_depends_on_the_last_waits_for_a_sync(dependent):
    builder = t.Builder()
    x = builder.input("x", (16, 16), np.float32)
    weights = [builder.array(np.full((16, 16), k, np.float32)) for k in (2, 3)]
    first = t.matmul(x, weights[0])
    second = t.matmul(first if dependent else x, weights[1])
    outputs = [builder.port("first", first), builder.port("second", second)]
    graph = builder.finish([builder.port("x", x)], outputs)
    # Each core also has a sync before its halt.
    assert listing(compile_graph(graph, EVERYTHING)).count("sync") == 2 * (1 + dependent)


def test_a_missing_sync_is_reported():
    program = """
            fork
            beq r0, r0, first
            beq r0, r0, second
    first:  start load bytes=4
            wait store, load
            start store memory=4 bytes=4
            sync
            halt
    second: SYNC
            start load memory=4 bytes=4
            wait store, load
            start store memory=8 bytes=4
            halt
    """
    for backend in ("rtl", "golden"):
        with tpukit.Device(EVERYTHING, backend) as tpu:
            assert tpu.execute(program, b"tpu!" + bytes(8)) == b"tpu!" * 3
            if backend == "golden":
                with pytest.raises(tpukit.DeviceError, match="core 1 may race with core 0"):
                    tpu.execute(program.replace("SYNC", ""), bytes(12))


@pytest.mark.parametrize(("text", "need"), [("sync", "cores = 2"), ("wait load, send", "links")])
def test_the_assembler_names_a_missing_option(text, need):
    with pytest.raises(tpukit.InputError, match=f"line 1: .* needs a config with {need}"):
        tpukit.assemble(text, PRESETS["edge8"])
