"""A stored trial as files. The command and the dashboard both export through here."""

import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lowbit_bench.data.dataset import Dataset
from lowbit_bench.errors import LowbitError
from lowbit_bench.graph import Graph
from lowbit_bench.graph.onnx_model import OnnxModel
from lowbit_bench.store.reader import Reader
from lowbit_bench.store.values import Measurement, Trial

if TYPE_CHECKING:
    from lowbit_bench.codegen import Isa
    from lowbit_bench.targets.base import Target

FORMATS = ("c", "onnx", "qonnx", "torch", "fhe")

_LOADING = """\
# Trained weights

Build the model as the sweep did, then load the weights. Pruned layers shrink to fit.

```python
import json
from pathlib import Path

import lowbit_bench as lb

from my_sweep import sweep  # your sweep file

trial = json.loads(Path("trial.json").read_text())
model = lb.recipes.load_weights({build}, "weights.safetensors")
```

The model takes `sweep.data.normalize(x)`, not raw samples.
"""
_BUILD = 'sweep.model(trial["params"])'
_OWN_BASELINE = "\nIf the sweep's `baseline` is a module of yours, load the weights into that.\n"


def available(store: Reader, sweep: str, trial: int) -> list[str]:
    """The formats that suit a trial. `fhe` is among them only if it was measured there."""
    found = store.trial(sweep, trial)
    lowered = store.file(sweep, trial, "graph") is not None
    suits = {
        "c": lowered,
        "onnx": found.has_artifact,
        "qonnx": lowered,
        "torch": store.file(sweep, trial, "weights") is not None,
        "fhe": any(m.timing and m.target.startswith("fhe") for m in found.measurements),
    }
    return [format for format in FORMATS if suits[format]]


def files(
    store: Reader,
    sweep: str,
    trial: int,
    format: str,
    *,
    target: str | None = None,
    prefix: str | None = None,
    data: Dataset | None = None,
) -> dict[str, bytes]:
    """File name -> content. `data` is needed only if the splits were too large to store."""
    if format not in FORMATS:
        raise LowbitError(f"There is no format {format!r}. Choose from {', '.join(FORMATS)}.")
    if prefix is not None and format != "c":
        raise LowbitError("Only the c format takes a prefix.")
    if target is not None and format not in ("c", "fhe"):
        raise LowbitError(f"The {format} export is the same for every target. Leave that out.")
    found = store.trial(sweep, trial)
    if format == "torch":
        return _weights(store, sweep, found)
    artifact = store.artifact(sweep, trial)
    if isinstance(artifact, OnnxModel):
        if format != "onnx":
            raise LowbitError(f"Trial {trial} has no integer graph. Export it as onnx or torch.")
        return {"model.onnx": artifact.data}
    if format in ("onnx", "qonnx"):
        return _onnx(artifact, format)

    x, measured = _samples(store, sweep, data), _measurements(store, sweep, found, target)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if format == "c":
            from lowbit_bench.export import c

            c.write(
                artifact, folder, x, _isa(measured, target), "model" if prefix is None else prefix
            )
        else:
            from lowbit_bench.export import fhe

            fhe.write(artifact, folder, x, _fhe_target(measured, target))
        written = sorted(path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in written}


def _onnx(graph: Graph, format: str) -> dict[str, bytes]:
    from lowbit_bench.export.onnx import to_onnx
    from lowbit_bench.export.qonnx import to_qonnx

    if format == "onnx":
        return {"model.onnx": to_onnx(graph).SerializeToString()}
    return {"model.qonnx.onnx": to_qonnx(graph).SerializeToString()}


def _weights(store: Reader, sweep: str, trial: Trial) -> dict[str, bytes]:
    weights = store.file(sweep, trial.number, "weights")
    if weights is None:
        raise LowbitError(f"Trial {trial.number} of {sweep!r} has no weights ({trial.state}).")
    facts = {
        "sweep": sweep,
        "trial": trial.number,
        "params": trial.params,
        "classes": store.sweep(sweep).classes,
    }
    if trial.baseline:
        note = _LOADING.format(build=f"lb.models.float_twin({_BUILD})") + _OWN_BASELINE
    elif bits := trial.notes.get("bits"):  # DNAS chose the quantisers
        facts["bits"] = bits
        note = _LOADING.format(build=f'lb.models.with_precisions({_BUILD}, trial["bits"])')
    else:
        note = _LOADING.format(build=_BUILD)
    return {
        "weights.safetensors": weights,
        "trial.json": json.dumps(facts, indent=2).encode() + b"\n",
        "loading.md": note.encode(),
    }


def _samples(store: Reader, sweep: str, data: Dataset | None) -> np.ndarray:
    if data is not None:
        if data.fingerprint != store.sweep(sweep).data_fingerprint:
            raise LowbitError(f"This is not the data that {sweep!r} was trained on.")
        return data.val.x
    if splits := store.splits(sweep):
        return splits[0].x
    raise LowbitError(
        f"The data of {sweep!r} was too large to store. Give its sweep file with --file."
    )


def _measurements(store: Reader, sweep: str, trial: Trial, target: str | None) -> list[Measurement]:
    """The trial's timed measurements on `target`, or on any, in the order of the sweep's list."""
    order = {name: place for place, name in enumerate(store.sweep(sweep).targets)}
    timed = [m for m in reversed(trial.measurements) if m.timing and target in (None, m.target)]
    return sorted(timed, key=lambda m: order.get(m.target, len(order)))


def _isa(measured: list[Measurement], target: str | None) -> "Isa":
    """The kernels that were measured, which spares reaching the device. Else the target's."""
    from lowbit_bench.codegen.isa import choose
    from lowbit_bench.targets import resolve
    from lowbit_bench.targets.native import NativeTarget

    for measurement in measured:
        if measurement.timing and "isa" in (details := measurement.timing.details):
            return choose(details["arch"], name=details["isa"])
    device = resolve(target or "cpu")
    if not isinstance(device, NativeTarget):
        raise LowbitError(f"{device.name} runs no C. Choose cpu, a board or qemu.")
    return device.isa


def _fhe_target(measured: list[Measurement], target: str | None) -> "Target":
    from lowbit_bench.targets import resolve

    if target is not None and not target.startswith("fhe"):
        raise LowbitError("The fhe format needs an fhe target.")
    for measurement in measured:
        if measurement.timing and measurement.target.startswith("fhe"):
            return resolve(measurement.target, measurement.timing.details.get("options"))
    return resolve(target or "fhe")
