"""Real keys and ciphertexts."""

import json
import os
import signal
import subprocess
import threading
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import lowbit_bench as lb
from lowbit_bench.errors import Infeasible, LowbitError, TargetUnavailable
from lowbit_bench.export import fhe as export
from lowbit_bench.graph import reference
from lowbit_bench.graph.ops import BIPOLAR, Grid
from lowbit_bench.search import trial
from lowbit_bench.targets import resolve
from lowbit_bench.targets.fhe import FHE, client, latency, runs
from lowbit_bench.targets.fhe.child import Child
from tests.fhe.small_graphs import cnn, inputs_for, mlp

pytestmark = pytest.mark.usefixtures("concrete")

FOLDED = mlp(1, 12, (2,), first=Grid(0, 1))
SQUEEZED = mlp(0, 12, (2, 2), Grid(-3, 3), acts=BIPOLAR, first=Grid(0, 7))


@pytest.fixture(scope="module")
def encrypted(concrete):
    """Like FHE.run, but one server process serves all, which saves its start."""
    with Child(concrete) as server:

        def scores(target, graph, x):
            circuit, ours = target.circuit(graph), target.device.client
            compiled = runs.compile_circuit(ours, circuit, target.p_error)
            run = runs.run_encrypted(ours, server, compiled, client.run(circuit.encoding, x), 60)
            return client.run(circuit.decoding, run.outputs), run.columns

        yield scores


@pytest.mark.parametrize(
    "graph",
    [SQUEEZED, cnn(0), mlp(0, 16, ()), mlp(0, 300, (2,), density=0.02, first=Grid(0, 1))],
    ids=["squeezed", "cnn", "linear", "gathered"],
)
def test_encrypted_scores_equal_the_reference(encrypted, graph):
    x = inputs_for(graph, 1)
    np.testing.assert_array_equal(encrypted(FHE(), graph, x)[0], reference.run(graph, x))


def test_exact_rounding_equals_its_simulation(encrypted):
    graph, target = mlp(0, 16, (2,), Grid(-7, 7), first=Grid(0, 15)), FHE(rounding_bits=4)
    x = inputs_for(graph, 3)
    np.testing.assert_array_equal(encrypted(target, graph, x)[0], target.scores(graph, x))


def test_keys_are_reused_and_their_cache_is_bounded(encrypted, monkeypatch):
    def reused(graph):
        return encrypted(FHE(), graph, inputs_for(graph, 0)[:1])[1]["keys_reused"]

    one, other = mlp(0, 16, ()), mlp(0, 3, (2,), BIPOLAR, acts=BIPOLAR)
    reused(one), reused(other)
    assert reused(one)
    monkeypatch.setattr(runs, "KEY_CACHE_BYTES", 0)
    assert reused(other)
    assert not reused(one)


def test_an_estimate_is_marked_and_a_run_is_recorded():
    target, x = FHE(encrypted_samples=3), inputs_for(FOLDED, 10)
    (estimate,), ((real,),) = target.time(FOLDED, x), target.time_quietly([FOLDED], x)
    assert estimate.estimated and "encrypted_agreement" not in estimate.columns
    assert not real.estimated and len(real.samples_s) == real.columns["encrypted_samples"] == 3
    assert real.columns["encrypted_agreement"] == 1
    assert (real.columns["ranges"], real.columns["lookups"]) == ("proven", 2)
    assert 0 < real.columns["p_error"] <= 2**-40
    assert estimate.columns["key_bytes"] == pytest.approx(real.columns["key_bytes"], rel=0.01)
    for name in ("keygen_s", "encrypt_s", "decrypt_s", "compile_s", "peak_memory_bytes"):
        assert real.columns[name] > 0


@pytest.mark.parametrize("terms", [2, 50], ids=["gathered", "dense"])
def test_concrete_counts_the_noise_of_the_worst_sum(terms):
    circuit = latency.probe(2, 100, 8, 4)

    def work(row, weight):
        weights = np.zeros((10, 108), np.int64)
        weights[:, -terms:] = 1
        weights[row, -1] = weight
        outputs = replace(circuit.outputs, weights=sparse.csr_array(weights))
        compiled = runs.compile_circuit(
            FHE().device.client, replace(circuit, outputs=outputs), 1e-12
        )
        return compiled.feedback["complexity"]

    assert work(0, 4097) == work(9, -4097) > 1.2 * work(0, 1)


@pytest.mark.parametrize("cap", [{"max_latency_s": 1e-4}, {"max_memory_bytes": 1e6}])
def test_a_circuit_past_a_cap_is_infeasible(cap):
    with pytest.raises(Infeasible, match=f"{next(iter(cap))}.*Layer layer3 has 2 look-ups"):
        FHE(**cap).time(FOLDED, inputs_for(FOLDED, 0))


def test_too_much_noise_is_infeasible():
    graph = mlp(0, 4, (200, 2), Grid(-127, 127), acts=Grid(0, 63))
    with pytest.raises(Infeasible, match=r"Layer layer\d .* noise"):
        FHE(rounding_bits=8, p_error=2**-128).time(graph, inputs_for(graph, 0))


def test_a_hang_or_crash_costs_one_request():
    child = FHE().device.client
    child.ask("describe", 60)
    os.kill(child.process.pid, signal.SIGSTOP)
    with pytest.raises(LowbitError, match="did not `describe` in"):
        child.ask("describe", 0.1)
    threading.Timer(0.2, lambda: child.process.kill()).start()
    with pytest.raises(LowbitError, match="status -9"):
        child.ask("describe", 60)
    assert FHE().time(FOLDED, inputs_for(FOLDED, 0))[0].columns["lookups"] == 2


def test_over_ssh(sshd, monkeypatch):
    server = sshd.start(LOWBIT_BENCH_CACHE=os.environ["LOWBIT_BENCH_CACHE"])
    target, x = resolve(f"fhe+{server.url}"), inputs_for(SQUEEZED, 1)
    sent, ask = set(), Child.ask

    def spy(child, request, *arguments, **fields):
        sent.update([request] if child.connection else [])
        return ask(child, request, *arguments, **fields)

    monkeypatch.setattr(Child, "ask", spy)
    np.testing.assert_array_equal(target.run(SQUEEZED, x)[0], reference.run(SQUEEZED, x))
    assert sent == {"describe", "compile", "load_keys", "evaluate"}
    assert not list(server.tmp.iterdir())
    server.kill()
    with pytest.raises(TargetUnavailable):
        target.time_quietly([SQUEEZED], x)


def test_the_export_runs_and_keeps_weights_from_the_client(concrete, tmp_path):
    folder, x = tmp_path / "a b é", inputs_for(FOLDED, 1)
    export.write(FOLDED, folder, x)
    np.save(tmp_path / "x.npy", x)
    command = [concrete, "-B", folder / "example.py", tmp_path / "x.npy"]
    printed = subprocess.check_output(command, env=os.environ | {"TMPDIR": str(tmp_path)})
    scores = [json.loads(line)["scores"] for line in printed.splitlines()]
    np.testing.assert_array_equal(scores, reference.run(FOLDED, x))

    assert zipfile.ZipFile(folder / "client/client.zip").namelist() == ["client.specs.json"]
    assert sum(path.stat().st_size for path in (folder / "client").iterdir()) < 8000
    model = json.loads((folder / "client/model.json").read_text())
    steps = [step["op"] for step in model["encoding"] + model["decoding"]]
    assert steps == ["rescale", "to_codes", "from_codes", "rescale"]
    for bad in (x[2] / 256, x[0, :5], np.full(12, np.nan)):
        with pytest.raises(ValueError, match="raw sample"):
            client.encode(model, bad)


@pytest.mark.parametrize(("width", "bits"), [(8, 2), (40, 3)])
def test_a_trained_model_costs_more_than_its_outline_foretells(width, bits):
    sweep = lb.Sweep(
        data=lb.data.checkerboard(),
        space={},
        model=lambda p: lb.models.mlp(2, [width] * 2, 2, weight_bits=bits, act_bits=2),
        recipe=lambda p: lb.recipes.QAT(epochs=5, lr=0.02, fan_in={"dense2": 8}),
    )
    target, x = FHE(), sweep.data.val.x
    least = target.least_costs(trial.outline(sweep, {}), x)
    (timing,) = target.time(trial.train(sweep, {}, seed=1).artifact, x)
    assert least["latency_s"] < timing.samples_s[0] < 32 * least["latency_s"]
    assert least["lookups"] < timing.columns["lookups"] and least["size_bytes"] < timing.size_bytes
