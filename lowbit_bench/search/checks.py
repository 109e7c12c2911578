"""`lowbit-bench check`: tries each part for real, on a small trained model."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import joblib
import numpy as np
import torch

import lowbit_bench as lb
from lowbit_bench import units
from lowbit_bench.errors import LowbitError
from lowbit_bench.graph import Graph, reference
from lowbit_bench.search import session
from lowbit_bench.search.cluster import runtime
from lowbit_bench.search.failures import Failure, attempt
from lowbit_bench.search.trial import train
from lowbit_bench.store import Reader, engines
from lowbit_bench.store.database import NoDatabase
from lowbit_bench.sweep import Sweep
from lowbit_bench.targets import Target, resolve

_SAMPLES = 64


@dataclass(frozen=True)
class Finding:
    subject: str
    works: bool | None  # None: optional, and not set up here
    text: str


def check_machine(db: engines.Db) -> Iterator[Finding]:
    """Leaves out `fhe`, whose first use downloads an environment, and boards."""
    yield _finding("training", _training)
    yield _finding("database", partial(_database, db))
    yield _finding("workers", _workers)
    yield from map(check_target, ("cpu", "onnxruntime"))
    for name in ("cuda", "qemu:aarch64", "qemu:armv7"):
        ready = attempt(lambda name=name: resolve(name).prepare())  # type: ignore[misc]
        yield (
            Finding(name, None, ready.reason) if isinstance(ready, Failure) else check_target(name)
        )
    yield Finding("fhe, boards", None, "not tried; name one, as in `lowbit-bench check fhe`.")


def check_target(name: str | Target) -> Finding:
    """The target must give the reference's answers."""
    target = resolve(name)

    def run() -> str:
        with closing(target):
            description = target.prepare()
            graph, x = _model()
            target.show(x)
            scores, expected = target.scores(graph, x), reference.run(graph, x)
            if not np.allclose(scores, expected, rtol=1e-4, atol=1e-4):
                raise LowbitError(f"{description}: its scores differ from the reference's.")
            (timings,) = target.time_quietly([graph], x)
        if not timings:
            raise LowbitError(f"{description}: the model could not be timed.")
        time = units.seconds(float(np.median(timings[0].samples_s)))
        time += " (emulated)" * timings[0].emulated
        return f"{description}. A small model matches the reference and takes {time}."

    return _finding(target.name, run)


def _finding(subject: str, probe: Callable[[], str]) -> Finding:
    with session.logging_to_file("check"):
        result = attempt(probe)
    if isinstance(result, Failure):
        return Finding(subject, False, result.reason)
    return Finding(subject, True, result)


@cache
def _model() -> tuple[Graph, np.ndarray]:
    """Trained where a sweep would train: on the GPU, with mixed precision, if there is one."""
    x = np.random.default_rng(0).integers(0, 256, (2_000, 8), np.uint8)
    sweep = Sweep(
        data=lb.data.arrays(x, x[:, 0] > 127),
        space={},
        model=lambda p: lb.models.mlp(8, [8], 2, weight_bits=2, act_bits=2),
        recipe=lambda p: lb.recipes.QAT(epochs=4, lr=0.03),
    )
    outcome = train(sweep, {}, seed=0)
    if not isinstance(outcome.artifact, Graph):
        raise LowbitError(outcome.reason)
    if (outcome.trained_accuracy or 0) < 0.75:
        raise LowbitError(f"An easy task was learnt to only {outcome.trained_accuracy:.0%}.")
    return outcome.artifact, sweep.data.val.x[:_SAMPLES]


def _training() -> str:
    _model()
    gpu = torch.cuda.is_available()
    return f"PyTorch {torch.__version__} on {torch.cuda.get_device_name() if gpu else 'the CPU'}."


def _database(db: engines.Db) -> str:
    place = engines.locate(db)
    if isinstance(place, Path):
        nearest = next(path for path in (place, *place.parents) if path.exists())
        if not os.access(nearest, os.W_OK):
            raise LowbitError(f"{nearest} is read-only. Give another --db.")
    try:
        with Reader(db) as reader:
            return f"{reader.label}, with {len(reader.changes())} sweeps."
    except NoDatabase:
        return f"{engines.label(place)} is set up by the first sweep."


def _workers() -> str:
    with runtime.connected(None, cpus=1, gpus=0):
        import ray

        ray.get(ray.remote(lambda: None).remote(), timeout=60)
    return f"Ray {ray.__version__} starts on loopback; {joblib.cpu_count()} CPUs may be used."
