"""Records as people read them. All of it is plain text: whoever shows it must escape it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import pandas as pd

from lowbit_bench import units

_TITLES = {
    "ram_bytes": "RAM",
    "weight_bytes": "Weight size",
    "activation_bytes": "Activation size",
    "key_bytes": "Key size",
    "input_bytes": "Input size",
    "output_bytes": "Output size",
    "lookups": "Look-ups",
    "lookup_bits": "Look-up bits",
    "p_error": "Error chance, one look-up",
    "global_p_error": "Error chance, whole run",
    "pruning_s": "Pruning time",
    "flops_saved": "FLOPs saved",
    "mean_iou": "Mean IoU",
    "test_mean_iou": "Test mean IoU",
    "macs": "MACs",
    "bit_ops": "Bit-operations",
    "latency_p90_s": "Latency p90",
    "trained_accuracy": "PyTorch accuracy",
}
MARKS = {
    "baseline": "the float model",
    "emulated": "timed under emulation, which says nothing of real speed",
    "estimated": "the time is an estimate, not a measurement",
    "provisional": "timed while other trials trained",
    "disagrees": "its predictions differ from the PyTorch model's on more than 0.1% of samples",
}
_NOTED = ["target", "variant", "parent", *MARKS]
Record: TypeAlias = pd.Series | Mapping[Any, Any]


def title(column: str) -> str:
    """A column's heading. Values carry their unit, so the heading drops it."""
    if column.startswith("params_"):
        return column.removeprefix("params_")
    words = column.removesuffix("_bytes" if column.endswith("_bytes") else "_s").replace("_", " ")
    return _TITLES.get(column, words[:1].upper() + words[1:])


def marks(record: Record) -> list[str]:
    found = [name for name in MARKS if record[name]]
    return [name for name in found if name != "provisional" or "estimated" not in found]


def cautions(record: Record) -> list[str]:
    return [f"Marked {mark}: {MARKS[mark]}." for mark in marks(record) if mark != "baseline"]


def param_columns(frame: pd.DataFrame) -> list[str]:
    return [c for c in map(str, frame) if c.startswith("params_") and frame[c].notna().any()]


def without_baseline_params(rows: pd.DataFrame) -> pd.DataFrame:
    """The baseline is built from a setting with its quantisers off, so its bits would mislead."""
    return rows.assign(**{name: rows[name].mask(rows["baseline"]) for name in param_columns(rows)})


def setting(record: Record) -> str:
    """Such as `width=64 weight_bits=1`."""
    shown = {c: units.show(c, v) for c, v in record.items() if str(c).startswith("params_")}
    text = " ".join(f"{title(str(c))}={v}" for c, v in shown.items() if v != units.MISSING)
    return f"{text}, with the quantisers off" if text and record["baseline"] else text


def with_test(columns: Iterable[str], frame: pd.DataFrame) -> list[str]:
    """Each column, followed by its figure on the test split where there is one."""
    return [name for column in columns for name in (column, f"test_{column}") if name in frame]


def values(rows: pd.DataFrame, columns: Iterable[str]) -> pd.DataFrame:
    """Trial numbers, `columns`, parameters and marks, under their headings."""
    return _headed(rows, columns, lambda name, column: column.array)


def table(rows: pd.DataFrame, columns: Iterable[str]) -> pd.DataFrame:
    """`values` as text in human units."""
    return _headed(
        rows, columns, lambda name, column: [units.show(name, v) for v in column.tolist()]
    )


def _headed(
    rows: pd.DataFrame, columns: Iterable[str], cells_of: Callable[[str, pd.Series], Any]
) -> pd.DataFrame:
    rows = without_baseline_params(rows)
    names = dict.fromkeys(["trial", *columns, *param_columns(rows)])
    cells, headings = [cells_of(name, rows[name]) for name in names], [title(n) for n in names]
    notes = [_note(record) for record in rows.filter(_NOTED).to_dict("records")]
    if any(notes):
        cells, headings = [*cells, notes], [*headings, "Note"]
    # A parameter or a metric may be named as one of our own headings.
    headings = [name + " " * headings[:place].count(name) for place, name in enumerate(headings)]
    return pd.DataFrame(dict(zip(headings, cells, strict=True)))


def differences(record: Record, baseline: Record) -> dict[str, str]:
    """Such as "31x smaller", for each figure that both records have."""
    found = {}
    for column, less, more in (
        ("size_bytes", "smaller", "larger"),
        ("latency_s", "faster", "slower"),
    ):
        ours, theirs = record.get(column), baseline.get(column)
        if pd.notna(ours) and pd.notna(theirs) and ours and theirs:
            ratio = max(ours, theirs) / min(ours, theirs)
            times = f"{ratio:,.{0 if ratio >= 9.95 else 1 if ratio >= 1.095 else 2}f}x"
            found[column] = f"{times} {less if ours <= theirs else more}"
    if pd.notna(record["accuracy"]) and pd.notna(baseline["accuracy"]):
        gain = 100 * (record["accuracy"] - baseline["accuracy"])
        points = f"{abs(gain):.{1 if abs(gain) >= 0.095 else 2}f} points"
        way = "higher" if gain > 0 else "lower"
        found["accuracy"] = f"{points} {way}" if gain else "0 points lower"
    return found


def _note(record: Record) -> str:
    notes = [f"float on {record['target']}" if m == "baseline" else m for m in marks(record)]
    if isinstance(variant := record.get("variant"), str):
        notes.insert(0, f"{variant} of trial {record['parent']}")
    return ", ".join(notes)
