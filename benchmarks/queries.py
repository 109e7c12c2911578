"""Times the reading side on made-up records, which are written once into the cache folder.

python -m benchmarks.queries [--records 100000] [--trials 10000] [queries] [optuna] [dashboard]
"""

import argparse
import statistics
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, distribution_to_json
from sqlalchemy import insert

import lowbit_bench as lb
from lowbit_bench.paths import cache_dir
from lowbit_bench.records import Epoch, Timing
from lowbit_bench.store import Store, tables
from lowbit_bench.store.goals import DEFAULT_OBJECTIVES
from lowbit_bench.store.values import Measurement, Run, SweepInfo
from lowbit_bench.store.writer import measurement_row
from tests.servers import browser

SPACE = {
    "width": CategoricalDistribution([32, 64, 128, 256, 512]),
    "weight_bits": CategoricalDistribution([1, 2, 4, 8]),
    "act_bits": CategoricalDistribution([1, 2, 4, 8]),
    "prune": FloatDistribution(0, 0.9),
    "temperature": FloatDistribution(1, 8),
}
HARDWARE = {"cpu": "Made-up CPU", "flags": ["-O2", "-march=native"] * 5, "kernel": "x" * 200}
BEST_CHANGED = """before => [...document.querySelectorAll('.js-plotly-plot .legendtext')]
    .some(label => label.textContent.startsWith('best') && label.textContent != before)"""


def made_up(rng: np.random.Generator) -> tuple[dict, dict]:
    """A trial's row and its measurement's, as large as real ones: 8 epochs, 60 samples."""
    params = {
        name: int(rng.choice(d.choices)) if hasattr(d, "choices") else rng.uniform(d.low, d.high)
        for name, d in SPACE.items()
    }
    size = int(100 * params["width"] * params["weight_bits"] * (1 - params["prune"]))
    latency = 3e-12 * size * params["act_bits"] * rng.lognormal(0, 0.1) + 4e-8
    error = 0.012 + 3 / size**0.5 / params["act_bits"] ** 0.5 * rng.lognormal(0, 0.2)
    accuracy = round(6000 * max(0.1, 1 - error)) / 6000
    samples = (latency * rng.lognormal(0, 0.02, 60)).tolist()
    timing = Timing("Made-up CPU", "c-avx512", size, samples, columns={"ram_bytes": 900})
    timing.details.update(HARDWARE)
    metrics = {"balanced_accuracy": accuracy, "test_balanced_accuracy": accuracy}
    confusion = rng.integers(0, 20, (10, 10)).tolist()
    curve = [Epoch(epoch, 1 / epoch, accuracy, 1.0, confusion) for epoch in range(1, 9)]
    record = Measurement("cpu", timing, accuracy, accuracy, metrics, agreement=1.0)
    return {"params": params, "curve": curve}, measurement_row(record)


def database(records: int) -> Path:
    path = cache_dir("benchmarks") / f"queries-{records}.db"
    if path.exists():
        return path
    space = {name: distribution_to_json(d) for name, d in SPACE.items()}
    classes = list("0123456789")
    info = SweepInfo(
        "big", "made-up", "", {}, DEFAULT_OBJECTIVES, [], space, classes, ["cpu"], records
    )
    rng, start = np.random.default_rng(0), datetime.now(UTC)
    path.with_suffix(".part").unlink(missing_ok=True)
    with Store(path.with_suffix(".part")) as store:
        run = store.start_run(info, Run(None, None, 0, {}, HARDWARE))
        for first in range(0, records, 1000):
            trials, measurements = [], []
            for n in range(first, min(records, first + 1000)):
                trial, measurement = made_up(rng)
                trial |= {"id": n + 1, "sweep_id": 1, "run_id": run, "number": n, "seed": n}
                trial |= {"baseline": False, "state": "complete", "distributions": space}
                trial |= {"started_at": start + timedelta(seconds=n), "hardware": HARDWARE}
                trials.append(trial | {"finished_at": start + timedelta(seconds=n + 1)})
                measurements.append(measurement | {"trial_id": n + 1})
            with store.writing() as connection:
                connection.execute(insert(tables.trials), trials)
                connection.execute(insert(tables.measurements), measurements)
    return path.with_suffix(".part").rename(path)


def optuna_database(trials: int) -> str:
    """The same parameters and values in Optuna's own SQLite storage."""
    path = cache_dir("benchmarks") / f"queries-optuna-{trials}.db"
    if not path.exists():
        ours = lb.to_optuna("big", database(trials))
        path.with_suffix(".part").unlink(missing_ok=True)
        storage = f"sqlite:///{path.with_suffix('.part')}"
        study = optuna.create_study(study_name="big", directions=ours.directions, storage=storage)
        for trial in ours.trials:
            bare = {name: getattr(trial, name) for name in ("params", "distributions", "values")}
            study.add_trial(optuna.trial.create_trial(**bare))
        path.with_suffix(".part").rename(path)
    return f"sqlite:///{path}"


def timed(name: str, action, repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    median = statistics.median(times)
    print(f"{name:52} {median:6.3f} s  ({min(times):.3f} to {max(times):.3f}, n={repeats})")
    return median


def queries(options: argparse.Namespace) -> None:
    db = database(options.records)
    frame = lb.results("big", db)
    timed(f"lb.results, {len(frame):,} records", lambda: lb.results("big", db))
    timed(f"lb.pareto, {len(lb.pareto(frame)):,} on the front", lambda: lb.pareto(frame))
    timed("lb.best", lambda: lb.best("big", max_size="20kB", db=db), 3)
    command = [Path(sys.executable).with_name("lowbit-bench"), "--help"]
    timed("lowbit-bench --help", lambda: subprocess.run(command, check=True, capture_output=True))


def against_optuna(options: argparse.Namespace) -> None:
    db, storage = database(options.trials), optuna_database(options.trials)
    lb.results("big", db)
    ours = timed(f"lb.results, {options.trials:,} trials", lambda: lb.results("big", db))
    theirs = timed(
        "Optuna's load_study and trials_dataframe",
        lambda: optuna.load_study(study_name="big", storage=storage).trials_dataframe(),
    )
    print(f"lb.results is {theirs / ours:.1f}x faster")


def dashboard(options: argparse.Namespace) -> None:
    """From the request, or the key press, until the browser has drawn the chart."""
    db, limits = database(options.records), iter(["1kB", "2kB", "4kB", "8kB", "16kB"])
    with browser.chromium() as chromium:
        page = chromium.new_page(viewport={"width": 1400, "height": 900})
        best = page.locator(".js-plotly-plot .legendtext", has_text="best: trial")

        def first_chart() -> None:
            page.goto(url)
            page.wait_for_selector(".js-plotly-plot .js-line", state="attached")

        def filter_change() -> None:
            page.get_by_label("Max size").fill(next(limits))
            before = best.text_content()
            page.keyboard.press("Enter")
            page.wait_for_function(BEST_CHANGED, arg=before)

        def first_chart_of_new_records() -> None:
            with Store(db) as store:
                store.set_state("big", 0, "complete")  # any write makes the server read all again
            first_chart()

        start = time.perf_counter()
        with browser.dashboard(db) as (_, url):
            print(
                f"{'server start, until it prints its URL':52} {time.perf_counter() - start:6.3f} s"
            )
            timed("first chart, in a browser that has cached nothing", first_chart, 1)
            timed(
                "first chart, of records that the server has not read", first_chart_of_new_records
            )
            timed("first chart, later visits", first_chart, 3)
            time.sleep(2)  # the rest of the page
            timed("filter change", filter_change)


if __name__ == "__main__":
    parts = {"queries": queries, "optuna": against_optuna, "dashboard": dashboard}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--trials", type=int, default=10_000)
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    for part in arguments.parts:
        parts[part](arguments)
