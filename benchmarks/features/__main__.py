"""Times each feature from Python and as a command, on a small input and on ten times as much.

python -m benchmarks.features [loaders] [sweeps] [models] [records]

Python's times are in a process that has its imports behind it; a command's include them.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, redirect_stderr
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import optuna
from PIL import Image

import lowbit_bench as lb
from benchmarks import queries
from benchmarks.features import sweeps
from lowbit_bench import export, report
from lowbit_bench.analysis import formats
from lowbit_bench.paths import cache_dir
from lowbit_bench.store import Reader, Store
from tests.servers import browser
from tests.servers.sshd import Network

Call = Callable[[], Any]
Case = tuple[str, Call | None, str | Call | None]  # a name, then the ways that the feature has


def loaders(scale: int) -> Iterator[Case]:
    x, y = sweeps.images(scale)
    np.savetxt("table.csv", np.column_stack([x.reshape(len(x), -1), y]), "%d", ",")
    for number, (image, label) in enumerate(zip(x[:, 0], y, strict=True)):
        files = {f"classes/{label}": image, "masked/images": image, "masked/masks": image // 128}
        for folder, pixels in files.items():
            Path(folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(f"{folder}/{number}.png")
    yield "data.arrays", partial(lb.data.arrays, x, y), None
    yield "data.from_torch", partial(lb.data.from_torch, list(zip(x, y, strict=True))), None
    yield "data.csv", partial(lb.data.csv, "table.csv", -1), None
    yield "data.image_folder", partial(lb.data.image_folder, "classes"), None
    yield "data.segmentation_folder", partial(lb.data.segmentation_folder, "masked"), None


def recipes(scale: int) -> Iterator[Case]:
    for name in [name for name in sweeps.RECIPES if name != "mlp"]:
        os.environ |= {"FEATURE": name, "SCALE": str(scale)}
        call = partial(lb.run, sweeps.__file__, workers=0)
        yield f"sweep, {name}", call, f"sweep {sweeps.__file__} --workers 0"


def models(scale: int) -> Iterator[Case]:
    def exported(format: str) -> None:
        with Reader() as store:
            export.save(export.files(store, "mlp", 1, format), format)

    def predict() -> None:
        lb.load("mlp", 1).predict(x)

    os.environ |= {"FEATURE": "mlp", "SCALE": str(scale)}
    x, _ = sweeps.images(scale)
    yield "sweep, on Ray", partial(lb.run, sweeps.__file__), f"sweep {sweeps.__file__}"
    yield "load and predict", predict, None
    for target in ("onnxruntime", "qemu:aarch64", "fhe"):
        call = partial(lb.measure, "mlp", [target])
        yield f"measure, {target}", call, f"measure mlp --target {target}"
    with board() as url:
        yield "measure, ssh", partial(lb.measure, "mlp", [url]), f"measure mlp --target {url}"
    for format in ("c", "onnx", "qonnx", "torch", "fhe"):
        command = f"export mlp 1 --format {format} -o {format}"
        yield f"export, {format}", partial(exported, format), command


@contextmanager
def board() -> Iterator[str]:
    """This machine, through OpenSSH on loopback."""
    network = Network(Path(tempfile.mkdtemp(dir=Path.cwd())))
    server = network.start()
    try:
        with patch.dict(os.environ, PATH=f"{network.folder / 'bin'}:{os.environ['PATH']}"):
            yield server.url
    finally:
        server.kill()


def records(scale: int) -> Iterator[Case]:
    def render() -> None:
        with Reader() as store:
            report.render(store, "big")

    def remove() -> None:
        with Store() as store:
            store.remove("big")

    def first_chart() -> None:
        with browser.dashboard(Path("command.db").absolute()) as (_, url):
            page.goto(url)
            page.wait_for_selector(".js-plotly-plot .js-line", state="attached")

    for interface in ("python", "command"):
        shutil.copy(queries.database(1000 * scale), f"{interface}.db")
    yield "results", partial(lb.results, "big"), "results big"
    yield "results, front", lambda: lb.pareto(lb.results("big")), "results big --front"
    yield "results, CSV", lambda: formats.as_csv(lb.results("big")), "results big -o big.csv"
    yield "best", partial(lb.best, "big", max_size="20kB"), "best big --max-size 20kB"
    yield "to_optuna", partial(lb.to_optuna, "big"), None
    yield "report", render, "report big"
    with browser.chromium() as chromium:
        page = chromium.new_page()
        yield "dashboard, to the first chart", None, first_chart
    yield "remove", remove, "remove big --yes"


def seconds(interface: str, call: Call) -> float:
    """Each interface has its own database and cache, so that neither does the other's work."""
    cache = Path(f"{interface}-cache").absolute()
    if not cache.exists():
        cache.mkdir()
        (cache / "fhe").symlink_to(cache_dir("fhe"))
    own = {"LOWBIT_BENCH_DB": f"{interface}.db", "LOWBIT_BENCH_CACHE": str(cache)}
    with patch.dict(os.environ, own), Path("log").open("w") as log, redirect_stderr(log):
        start = time.perf_counter()
        call()
        return time.perf_counter() - start


def command(words: str) -> None:
    line = [sys.executable, "-m", "lowbit_bench.cli", *words.split()]
    if (done := subprocess.run(line, capture_output=True, text=True)).returncode:
        raise SystemExit(done.stderr)


def main() -> None:
    parts = {"loaders": loaders, "sweeps": recipes, "models": models, "records": records}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    for name in ("run", "measure", "results", "best", "load"):
        getattr(lb, name)  # imports
    print("| Feature | Python | 10x | Command | 10x |")
    for part in parser.parse_args().parts:
        times: dict[str, list[list[str]]] = {}
        for scale in (1, 10):
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                for name, call, words in parts[part](scale):
                    python, commands = times.setdefault(name, [[], []])
                    run = partial(command, words) if isinstance(words, str) else words
                    python.append(f"{seconds('python', call):.2f}" if call else "")
                    commands.append(f"{seconds('command', run):.2f}" if run else "")
        for name, (python, commands) in times.items():
            print("|", " | ".join([name, *python, *commands]), "|", flush=True)


if __name__ == "__main__":
    main()
