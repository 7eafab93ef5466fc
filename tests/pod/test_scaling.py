"""The figures that a pod, and a chip with two cores, must reach. Cycle counts are deterministic."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tpukit
from support.corpus import corpus_folder
from tpukit_hdl.config import PRESETS

pytestmark = pytest.mark.signoff
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("one_in", [0, 1000])
def test_an_all_reduce_of_1_mib_keeps_all_four_links_busy(one_in):
    words = np.random.default_rng(0).integers(-(1 << 31), 1 << 31, (4, 1 << 18), np.int32)
    with tpukit.Pod("train8", (2, 2)) as pod:
        pod.corrupt(one_in)
        for result in pod.all_reduce(words):
            np.testing.assert_array_equal(result, words.sum(axis=0, dtype=np.int32))
    bound = 2 * 3 / 4 * words[0].nbytes / (4 * pod.config.link_bits / 8)
    print(f"{bound / pod.stats.cycles:.1%} of the bound; {pod.stats.counters}")
    assert bound / pod.stats.cycles >= 0.85
    assert (pod.stats.counters["link_replays"] > 10) == bool(one_in)


def test_a_matmul_is_36_tenths_as_fast_on_four_chips():
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 512, 512), np.int8)
    with tpukit.Pod("train8", (2, 2)) as pod, tpukit.Device("train8") as tpu:
        for machine in (pod, tpu):
            np.testing.assert_array_equal(machine.matmul(a, b), a.astype(float) @ b)
    print(tpu.stats.cycles, pod.stats.cycles)
    assert tpu.stats.cycles >= 3.6 * pod.stats.cycles


@pytest.mark.parametrize(("backend", "steps"), [("rtl", 4), ("golden", 20)])
def test_training_on_four_chips_follows_one_chip(backend, steps, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    example = runpy.run_path(str(EXAMPLES / "train_pod.py"))
    batch = [x[:800] for x in example["digits"](corpus_folder() / "mnist")]
    with tpukit.Pod("train8", (2, 2), backend) as pod, tpukit.Device("train8", backend) as tpu:
        together, alone = (
            example["on_pod"](pod, *batch, steps),
            example["on_chip"](tpu, *batch, steps),
        )
    print(together, alone, tpu.stats.cycles, pod.stats.cycles)
    np.testing.assert_allclose(together, alone, rtol=0.01)
    assert together[-1] < 0.9 * together[0]
    assert backend == "golden" or tpu.stats.cycles >= 3.2 * pod.stats.cycles


@pytest.mark.parametrize(
    ("name", "share"), [("mlperf_resnet8", 0.6), ("coral_mnv1_uint8", 0.8), ("mlperf_vww", 1)]
)
def test_two_cores_take_a_share_of_the_cycles_of_one(name, share):
    folder = corpus_folder() / "models" / name
    inputs, expected = (np.load(folder / f"{name}.npy") for name in ("inputs", "expected"))
    cycles = []
    for cores, count in ((1, 1), (2, len(inputs))):
        with tpukit.Device(replace(PRESETS["edge8"], cores=cores)) as tpu:
            np.testing.assert_array_equal(
                tpu.load(folder / "model.tflite")(inputs[:count]), expected[:count]
            )
        cycles.append(tpu.stats.cycles // count)
    print(cycles)
    assert cycles[1] <= share * cycles[0]
