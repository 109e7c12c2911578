"""Chooses the next setting: given ones first, then the sampler's, and never one twice."""

import random
from collections import deque
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

import optuna
from optuna.distributions import distribution_to_json
from optuna.samplers import TPESampler
from optuna.trial import TrialState

from lowbit_bench.search.contenders import contenders
from lowbit_bench.search.ledger import Ledger
from lowbit_bench.search.plan import Plan
from lowbit_bench.search.sampler import FrontSampler
from lowbit_bench.search.space import Setting, Space, drawn, key
from lowbit_bench.store import study
from lowbit_bench.store.values import Trial
from lowbit_bench.sweep import Params

HISTORY = 100  # trials that ours and TPE see, the front and the latest: their cost grows with it
_ASKS = 3
_NEIGHBOURS = 30


class Proposer:
    def __init__(self, plan: Plan, ledger: Ledger) -> None:
        sweep, sizes = plan.sweep, plan.corners.sizes
        self._space, self._ledger, self._first = Space(sweep), ledger, deque(plan.first)
        self._seen = {key(trial.params) for trial in ledger.settings}
        # A resume that began with the same seed would draw the same settings again.
        seed = (sweep.seed + 1_000_003 * len(self._seen)) % 2**32
        self._sampler = sweep.sampler or FrontSampler(list(sweep.objectives), seed, sizes)
        self._bounded = isinstance(self._sampler, FrontSampler | TPESampler)
        self._rng = random.Random(seed)
        self._everything = self._space.everything(self._rng)
        self._open: dict[Hashable, tuple[Setting, optuna.Trial]] = {}
        self._refused: deque[tuple[Setting, Mapping[str, float]]] = deque(maxlen=HISTORY // 2)
        self._study: optuna.Study | None = None
        self._device, self._asked = ledger.device, 0
        # An ended trial's figures stay as they are on a device, and take long to work out.
        self._figures = cache(lambda number, device: ledger.figures(ledger.trials[number]))

    def propose(self) -> Setting | None:
        """A setting that has not been tried, or None if the space is used up."""
        for setting, trial in self._candidates():
            if key(setting.params) not in self._seen:
                self._seen.add(key(setting.params))
                self._open[key(setting.params)] = (setting, trial or self._fix(setting))
                return setting
            if trial:
                self._current().tell(trial, state=TrialState.FAIL)
        return None

    def expect(self, params: Params) -> None:
        """Announces a setting from an earlier run whose figures are still to come."""
        if setting := self._space.replay(params):
            self._open[key(params)] = (setting, self._fix(setting))

    def tell(self, trial: Trial) -> None:
        self._close(trial.params, trial.state, self._ledger.figures(trial))

    def refuse(self, setting: Setting, figures: Mapping[str, float]) -> None:
        """Tells of a setting that will not be trained, as these figures break a constraint."""
        self._refused.append((setting, figures))
        self._close(setting.params, "infeasible", figures)

    def _close(self, params: Params, state: str, figures: Mapping[str, float]) -> None:
        _, asked = self._open.pop(key(params), (None, None))
        if asked and self._study:
            study.tell(self._study, asked, self._ledger.info, state, figures)

    def _candidates(self) -> Iterator[tuple[Setting, optuna.Trial | None]]:
        while self._first:
            yield self._first.popleft(), None
        for _ in range(_ASKS):
            trial = self._ask()
            setting = self._space.suggest(trial)
            yield setting, trial
        for step in range(1, _NEIGHBOURS + 1):  # ever further from the sampler's wish
            kept = {n: v for n, v in setting.chosen.items() if self._rng.random() > step / 20}
            yield self._space.near(kept, partial(drawn, rng=self._rng)), None
        for setting in self._everything:
            yield setting, None

    def _ask(self) -> optuna.Trial:
        too_long = self._asked > HISTORY and self._bounded
        if too_long or self._device != self._ledger.device:
            self._study = None
        self._asked += 1
        return self._current().ask()

    def _fix(self, setting: Setting) -> optuna.Trial:
        """A running trial of the study with just this setting."""
        self._asked += 1
        self._current().enqueue_trial(setting.chosen)
        trial = self._current().ask()
        self._space.suggest(trial)
        return trial

    def _current(self) -> optuna.Study:
        if self._study is None:
            self._study = study.rebuild(self._ledger.info, self._history(), self._sampler)
            # Grid samplers call it when they are done, which Optuna allows only in `optimize`.
            self._study.stop = lambda: None  # type: ignore[method-assign]
            for setting, figures in self._refused:
                study.tell(
                    self._study, self._fix(setting), self._ledger.info, "infeasible", figures
                )
            self._open = {k: (s, self._fix(s)) for k, (s, _) in self._open.items()}
            self._device, self._asked = self._ledger.device, 0
        return self._study

    def _history(self) -> list[Trial]:
        ledger = self._ledger
        trials = [trial for trial in ledger.settings if key(trial.params) not in self._open]
        if len(trials) > HISTORY and self._bounded:
            rows = [self._figures(trial.number, ledger.device) for trial in trials]
            front = contenders(rows, [0.0] * len(rows), ledger.info.objectives, ledger.constraints)
            kept = set(self._rng.sample(front, min(len(front), HISTORY // 2)))
            others = [position for position in range(len(trials)) if position not in kept]
            trials = [trials[i] for i in sorted([*kept, *others[len(kept) - HISTORY :]])]
        replayed = ((ledger.as_steering(t), self._space.replay(t.params)) for t in trials)
        return [replace(t, distributions=as_json(setting)) for t, setting in replayed if setting]


def as_json(setting: Setting) -> dict[str, str]:
    return {name: distribution_to_json(d) for name, d in setting.distributions.items()}
