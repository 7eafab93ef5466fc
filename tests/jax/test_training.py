"""Training on the chip, against the same runs in float32 JAX."""

import runpy
from pathlib import Path

import jax
import numpy as np
import pytest

import tpukit
from support.cable import simulated
from support.corpus import corpus_folder
from support.jax_checks import floats, ints

BACKENDS = ["golden", pytest.param("rtl", marks=pytest.mark.signoff)]


def example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"train_{name}.py"))


def test_two_steps_on_the_rtl_equal_the_golden_model_and_follow_jax():
    mlp = example("mlp")
    batch = floats(8, 12), ints(10, 8), 0.1

    def two_steps(step):
        params, _ = step(mlp["initial"](12), *batch)
        return jax.device_get(jax.tree.leaves(step(params, *batch)))

    with tpukit.Device("train8", "golden") as golden, tpukit.Device("train8", "rtl") as rtl:
        runs = [two_steps(jit(mlp["step"])) for jit in (rtl.jit, golden.jit, jax.jit)]
        assert rtl.stats.cycles > 0
    for chip, model, reference in zip(*runs, strict=True):
        np.testing.assert_array_equal(chip, model)
        np.testing.assert_allclose(chip, reference, atol=0.02)


@pytest.mark.signoff
@pytest.mark.parametrize("backend", ["golden", "rtl"])
def test_the_mlp_ends_within_a_point_of_jax_on_mnist(backend):
    mlp = example("mlp")
    images, labels = mlp["digits"](corpus_folder() / "mnist")
    assert len(images) == 1000
    with tpukit.Device("train8", backend) as tpu:
        chip, reference = mlp["train"](tpu, images, labels)
    print(f"held-out accuracy: {chip:.1%} on the chip, {reference:.1%} in JAX")
    assert chip > 0.8
    assert abs(round(200 * chip) - round(200 * reference)) <= 2


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["cnn", "recommender"])
def test_the_loss_falls_and_follows_jax(name, backend):
    with tpukit.Device("train8", backend) as tpu:
        chip, reference = np.transpose(example(name)["train"](tpu, 20))
    np.testing.assert_allclose(chip, reference, rtol=0.02)
    assert chip[-4:].mean() < 0.7 * chip[:4].mean()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_flax_model_with_dropout_and_batch_statistics_follows_the_cpu(backend):
    # Flax uses private parts of JAX, and so can't always be imported beside the newest one.
    pytest.importorskip("flax.nnx", exc_type=ImportError)
    flax, x = example("flax"), floats(5, 16)
    with tpukit.Device("train8", backend) as tpu:
        (chip, ours), (host, theirs) = map(flax["train"], (tpu.jit, flax["nnx"].jit))
        print(f"{np.abs(np.divide(chip, host) - 1).max():.2%} off; {tpu.stats.cycles} cycles")
        np.testing.assert_allclose(chip, host, rtol=0.02)
        assert chip[-1] < 0.8 * chip[0]
        ours.eval()
        theirs.eval()
        for predict in (ours, lambda x: tpu.jit(type(ours).__call__)(ours, x)):
            np.testing.assert_allclose(predict(x), theirs(x), atol=0.05)


@pytest.mark.signoff
def test_the_mlp_trains_on_the_simulated_float_board():
    mlp = example("mlp")
    images, labels = mlp["digits"](corpus_folder() / "mnist")
    # The serial link takes most of the simulation's time, so the images shrink to 7x7.
    images = images.reshape(-1, 7, 4, 7, 4).mean(axis=(2, 4)).reshape(-1, 49)
    with simulated("ulx3s-85f-float") as board, tpukit.Device(backend=board.port) as tpu:
        chip, reference = mlp["train"](tpu, 2 * images, labels)
    print(f"held-out accuracy: {chip:.1%} on the board, {reference:.1%} in JAX")
    assert chip >= reference - 0.01 > 0.5
