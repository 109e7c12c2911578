"""Made-up sweeps, written through the store, for the tests of everything that reads one."""

from dataclasses import replace

import numpy as np
from optuna.distributions import CategoricalDistribution, distribution_to_json

from lowbit_bench.data import Split
from lowbit_bench.records import Epoch, Timing
from lowbit_bench.store import Store
from lowbit_bench.store.goals import DEFAULT_OBJECTIVES
from lowbit_bench.store.values import Measurement, Outcome, Run, SweepInfo
from tests.graphs import random_graph, random_inputs

SECRET = "token-in-the-source"
MARKUP = '=<img src=x onerror="document.title=1"></script> **[b](c)** \x1b[2J'
RUN = Run(f"KEY = '{SECRET}'", "my sweep.py", 7, {"torch": "2.13.0"}, {"cpu": "Test CPU"})
GRAPH = random_graph(3, dense=True)
CLASSES = [f"class {i}" for i in range(GRAPH.output_shape[0])]


def choices(*values):
    return distribution_to_json(CategoricalDistribution(values))


def info(name="demo", **changes):
    space = {"weight_bits": choices(1, 2, 4, 8), "act_bits": choices(1, 2, 4, 8)}
    default = SweepInfo(
        name, "digits", "abc", {"model": "123"}, DEFAULT_OBJECTIVES, [], space, CLASSES, ["cpu"], 9
    )
    return replace(default, **changes)


def measured(accuracy=0.9, latency_s=1e-6, size_bytes=1000, target="cpu", test=None, **timing):
    timing = {"device": "Test CPU", "runtime": "c-portable", "columns": {"ram_bytes": 512}} | timing
    samples_s = [latency_s * factor for factor in (0.99, 1, 1, 1, 1.02)]
    timed = Timing(size_bytes=size_bytes, samples_s=samples_s, **timing)
    return Measurement(target, timed, accuracy, accuracy - 0.002 if test is None else test)


def add(store, run, params, *measurements, sweep="demo", baseline=False, **outcome):
    number = store.start_trial(run, params, seed=1, baseline=baseline)
    outcome = Outcome(**{"state": "complete", "measurements": list(measurements)} | outcome)
    assert store.finish_trial(sweep, number, outcome)
    return number


# Trials 1 to 8. On the front are 1, 2, 3, 5 and 6.
MODELS = [  # weight bits, activation bits, accuracy, microseconds, bytes
    (1, 1, 0.930, 1.0, 10_000),
    (2, 2, 0.973, 2.5, 20_000),
    (4, 4, 0.981, 8.0, 40_000),
    (8, 8, 0.980, 12.0, 80_000),
    (1, 2, 0.950, 1.6, 10_000),
    (2, 1, 0.971, 1.8, 19_000),
    (4, 1, 0.940, 5.0, 40_000),
    (8, 2, 0.960, 9.0, 80_000),
]


def write_demo(db, name="demo"):
    """The baseline, `MODELS`, and trial 9, which failed with markup in its reason."""
    x = random_inputs(GRAPH, 2000)
    split = Split(x, np.arange(len(x)) % len(CLASSES))
    confusion = np.eye(len(CLASSES), dtype=int).tolist()
    curve = [Epoch(epoch, 1 / epoch, 1 - 0.2 / epoch, 0.5, confusion) for epoch in (1, 2, 3)]
    common = {"sweep": name, "artifact": GRAPH, "curve": curve, "weights": b"weights"}
    with Store(db) as store:
        run = store.start_run(info(name), RUN)
        store.save_splits(name, split, split)
        peer = measured(0.985, 100e-6, 621_000, "onnxruntime", runtime="onnxruntime")
        add(store, run, {}, measured(0.985, 150e-6, 620_000), peer, baseline=True, **common)
        for weight_bits, act_bits, accuracy, microseconds, size in MODELS:
            params = {"weight_bits": weight_bits, "act_bits": act_bits}
            add(store, run, params, measured(accuracy, microseconds / 1e6, size), **common)
        failure = {"state": "failed", "reason": MARKUP, "notes": {"traceback": SECRET}}
        add(store, run, {"weight_bits": 8, "act_bits": 4}, sweep=name, **failure)
    return db
