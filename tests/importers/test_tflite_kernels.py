"""Recurrent, streaming, 16-bit and other kernels equal their references, run after run."""

import numpy as np
import pytest

import tpukit
from support.damage import damage
from support.random_tflite_kernels import KINDS, random_kernel
from support.tflite_models import integer_graph, reference_stream, run_stream
from tpukit import tensors
from tpukit.compiler.passes import run_passes
from tpukit.compiler.passes.integer.kernels import TFLITE_KERNELS
from tpukit.compiler.passes.integer.regions import LIBRARY
from tpukit.importers.tflite import read_tflite
from tpukit.tensors.marks import whole
from tpukit_hdl.config import PRESETS
from tpukit_hdl.errors import InputError


def assert_equal(ours, theirs, seed, tolerance=1e-4):
    for tensor, expected in theirs.items():
        where = f"seed {seed}, {tensor}"
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(
                ours[tensor], expected, tolerance, tolerance, err_msg=where, strict=True
            )
        else:
            np.testing.assert_array_equal(ours[tensor], expected, where, strict=True)


@pytest.mark.signoff
@pytest.mark.parametrize("name", KINDS)
def test_a_kernel_equals_its_reference(name):
    _, dtype, reference = KINDS[name]
    config = "train8" if dtype.kind == "f" else "edge8"
    beside_a_tie = 0
    for seed in range(60):
        data, stream = random_kernel(name, seed)
        graph = read_tflite(data)
        run_passes(graph, PRESETS[config])  # refuses what the core can't run
        results = run_stream(integer_graph(graph, config), stream, config)
        for ours, theirs in zip(results, reference_stream(reference, data, stream), strict=True):
            try:
                assert_equal(ours, theirs, seed)
            except AssertionError:
                # Such a layer rounds its input, and a value beside a tie may go the other way.
                if not name.startswith("dynamic_range"):
                    raise
                assert_equal(ours, theirs, seed, tolerance=1e-2)
                beside_a_tie += 1
    assert beside_a_tie <= 5


@pytest.mark.parametrize(
    "seeds", [range(1), pytest.param(range(1, 9), marks=pytest.mark.signoff)], ids=["few", "many"]
)
@pytest.mark.parametrize("name", KINDS)
def test_so_it_does_once_compiled(name, seeds, tmp_path):
    _, dtype, reference = KINDS[name]
    for seed in seeds:
        data, stream = random_kernel(name, seed, runs=2)
        (tmp_path / "model.tflite").write_bytes(data)
        turn = seed + list(KINDS).index(name)
        config = "train8" if dtype.kind == "f" else ("edge8", "train8", "edge4", "edge16")[turn % 4]
        model = tpukit.Device(config, "golden").load(tmp_path / "model.tflite")
        for inputs, theirs in zip(stream, reference_stream(reference, data, stream), strict=True):
            ours = model(inputs)
            assert_equal(ours if len(theirs) > 1 else dict.fromkeys(theirs, ours), theirs, seed)


def test_an_index_outside_its_table_stops_the_run():
    data, (feeds,) = random_kernel("gather-int8", 0, runs=1)
    table, indices = feeds
    graph = integer_graph(read_tflite(data))
    for index in (-1, 7, -(2**31)):
        with pytest.raises(InputError, match="an index leaves its input"):
            next(run_stream(graph, [{table: feeds[table], indices: feeds[indices] * 0 + index}]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [120, pytest.param(6000, marks=pytest.mark.signoff)])
def test_a_damaged_model_is_refused_or_valid(count):
    files, accepted = [random_kernel(name, 1)[0] for name in KINDS], 0
    for seed in range(count):
        try:
            integer_graph(read_tflite(damage(files[seed % len(files)], seed)))
        except InputError:
            continue
        accepted += 1
    assert 0 < accepted < count


def test_every_kernel_has_a_marked_function():
    """Without its mark, a function of one value would quietly round as floats do."""
    marked = whole(lambda x: x).__code__
    names = TFLITE_KERNELS.keys() - {"dequantise"} | LIBRARY.keys()
    assert [name for name in names if getattr(tensors, name).__code__ is not marked] == []
