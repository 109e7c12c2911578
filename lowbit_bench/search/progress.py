"""What a running sweep tells its user. The command line builds a live view on this."""

import sys

from lowbit_bench import units
from lowbit_bench.search.ledger import Ledger, records_on
from lowbit_bench.store.values import Trial, columns
from lowbit_bench.sweep import Params


class Progress:
    """Plain lines on stderr."""

    ledger: Ledger | None = None
    left_s: float | None = None

    def say(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def warn(self, text: str) -> None:
        self.say(f"Warning: {text}")

    def begin(self, ledger: Ledger) -> None:
        """The sweep is open; `ledger` follows it from here on."""
        self.ledger = ledger

    def count(self, done: int, total: int, running: int, left_s: float | None) -> None:
        """Called several times a second while trials run."""
        self.left_s = left_s

    def ended(self, trial: Trial) -> None:
        """A trial has left no model to measure."""
        self.say(f"{_title(trial)}: {trial.state}. {trial.reason}")

    def skipped(self, params: Params, reason: str) -> None:
        self.say(f"Not trained ({_setting(params)}): {reason}")

    def measured(self, trial: Trial, target: str) -> None:
        record = next(iter(records_on(trial, target)), None)
        if not record or not record.timing:
            self.say(f"{_title(trial)} on {target}: {(record or trial).reason}")
            return
        found = columns(trial, record)
        names = self.ledger.info.objectives if self.ledger else ()
        shown = [f"{n} {units.show(n, found[n])}" for n in names if found.get(n) is not None]
        shown += ["estimated"] * record.timing.estimated + ["emulated"] * record.timing.emulated
        verdict = f". Infeasible: {trial.reason}" if trial.state == "infeasible" else ""
        left = f" [{duration(self.left_s)} left]" if self.left_s else ""
        self.say(f"{_title(trial)} on {target}: {', '.join(shown)}{verdict}{left}")
        if record.disagrees:
            self.warn(
                f"On {target}, trial {trial.number} agrees with its PyTorch model on only "
                f"{record.agreement:.2%} of the validation samples. Its record is marked."
            )


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _title(trial: Trial) -> str:
    return "Baseline" if trial.baseline else f"Trial {trial.number} ({_setting(trial.params)})"


def _setting(params: Params) -> str:
    return " ".join(f"{name}={units.show('params_', value)}" for name, value in params.items())
