"""Trial: all about one model, and its exports."""

import io
import zipfile
from functools import partial

import pandas as pd
import streamlit as st

from dashboard import url, widgets
from dashboard.sweeps import Stored
from dashboard.views import panels
from lowbit_bench import export, units
from lowbit_bench.analysis import commands, fronts, wording
from lowbit_bench.analysis.fronts import Group
from lowbit_bench.store import Reader, frames
from lowbit_bench.store.values import Measurement, Trial

FORMATS = {"c": "C", "onnx": "ONNX", "qonnx": "QONNX", "torch": "PyTorch", "fhe": "FHE"}
TILES = ["accuracy", "test_accuracy", "latency_s", "size_bytes", "ram_bytes"]


def show(store: Reader, sweep: Stored) -> None:
    if not len(sweep.frame):
        widgets.nothing_measured(sweep)
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        number = _number(sweep)
        record = _record(sweep, sweep.frame[sweep.frame["trial"] == number])
        _downloads(store, sweep, record)
    trial = store.trial(sweep.name, number)
    measurement = next((m for m in trial.measurements if _is_behind(m, record)), None)
    _summary(sweep, record)
    panels.show(store, sweep, trial, measurement)
    _provenance(store, sweep, trial, record, measurement)


def _number(sweep: Stored) -> int:
    """By default, the best of the front."""
    last = int(sweep.frame["trial"].max())
    best = fronts.listing(sweep.frame, sweep.groups[0], 1)["trial"] if sweep.groups else []
    return url.number("Trial", "trial", last, int(next(iter(best), last)))


def _record(sweep: Stored, rows: pd.DataFrame) -> pd.Series:
    records = {_label(row): row for _, row in rows.iterrows()}
    wished = [*st.query_params.get_all("target"), *(group.label for group in sweep.groups)]
    default = next((label for label in wished if label in records), None)
    return records[url.select("Measured on", "on", list(records), default, width=380)]


def _label(record: pd.Series) -> str:
    if pd.notna(record["device"]):
        return Group.around(record.to_frame().T).label
    return record["target"] if pd.notna(record["target"]) else "not measured"


def _is_behind(measurement: Measurement, record: pd.Series) -> bool:
    timing = measurement.timing
    place = timing and (measurement.target, timing.device, timing.batch)
    return pd.notna(record["device"]) and place == tuple(record[["target", "device", "batch"]])


def _downloads(store: Reader, sweep: Stored, record: pd.Series) -> None:
    number = int(record["trial"])
    st.space("stretch")
    for format in export.available(store, sweep.name, number):
        st.download_button(
            FORMATS[format],
            partial(_zipped, store, record, format),
            file_name=f"trial-{number}-{format}.zip",
            mime="application/zip",
            icon=":material/download:",
            type="primary" if format == commands.export_format(record) else "secondary",
            on_click="ignore",
        )


def _zipped(store: Reader, record: pd.Series, format: str) -> bytes:
    """Runs when the button is pressed. The store connects again by itself."""
    own = format in ("c", "fhe") and format == commands.export_format(record)
    with store:
        contents = export.files(
            store,
            record["sweep"],
            record["trial"],
            format,
            target=record["target"] if own else None,
        )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def _summary(sweep: Stored, record: pd.Series) -> None:
    complete = record["state"] == "complete"
    what = "the float baseline" if record["baseline"] else None if complete else record["state"]
    lines = [wording.setting(record), record["reason"], *wording.cautions(record)]
    widgets.card(
        f"Trial {record['trial']}" + (f": {what}" if what else ""),
        *(line for line in lines if isinstance(line, str) and line),
        warning=not complete or bool(record["disagrees"]),
    )
    if pd.isna(record["device"]):
        return
    baseline = fronts.reference(sweep.frame, Group.around(record.to_frame().T))
    comparable = baseline is not None and not record["baseline"]
    gains = wording.differences(record, baseline) if comparable and baseline is not None else {}
    names = [name for name in TILES if pd.notna(record[name])]
    for place, name in zip(st.columns(len(TILES)), names, strict=False):
        place.metric(
            wording.title(name) + " (validation)" * (name == "accuracy"),
            units.show(name, record[name]),
            delta_description=f"{gains[name]} than float" if name in gains else None,
            border=True,
            height="stretch",
        )
    if added := [n for n in _added_columns(record) if pd.notna(record[n])]:
        third = -(-len(added) // 3)
        for start, place in zip(range(0, len(added), third), st.columns(3), strict=False):
            with place:
                widgets.figures(record, added[start : start + third])


def _added_columns(record: pd.Series) -> list[str]:
    """Our lesser figures, the user's metrics, and the target's own, such as FHE keys."""
    own = [str(n) for n in record.index if n not in frames.DTYPES and not n.startswith("params_")]
    return ["trained_accuracy", "agreement", "latency_p90_s", "macs", "bit_ops", *own]


def _provenance(
    store: Reader, sweep: Stored, trial: Trial, record: pd.Series, measurement: Measurement | None
) -> None:
    run = store.run(sweep.name, trial.number)
    widgets.heading("Reproduce")
    # The file's `repeats` then gives the setting the same further seeds.
    title = "# Train it again" + ", as a repeat of its setting" * trial.is_repeat
    lines = [title, commands.again(sweep.name, run, trial)]
    if trial.has_artifact:
        lines += ["# This model, as it was measured", commands.export(record, store.label)]
    st.code("\n".join(lines), language="bash", wrap_lines=True)
    with st.expander("Provenance"):
        left, right = st.columns(2)
        with left:
            times = {wording.title(n): record[n] for n in ("started_at", "finished_at")}
            widgets.facts(
                {"Data": sweep.info.dataset, "Data fingerprint": sweep.info.data_fingerprint}
                | {"Seed": trial.seed, "Parent": units.show("parent", trial.parent)}
                | {name: units.moment(time) for name, time in times.items() if pd.notna(time)}
                | run.versions
            )
        with right:
            details = measurement.timing.details if measurement and measurement.timing else {}
            where = {"trained on": trial.hardware or run.hardware, "measured on": details}
            st.json(where | {"notes": trial.notes}, expanded=2)
    if trace := trial.notes.get("traceback"):
        with st.expander("Traceback", expanded=True):
            st.code(trace, language=None)
    if run.source:
        with st.expander("The sweep file, as it was"):
            st.code(run.source, language="python")
