"""Tries a setting's untrained model on the first target, so that no time goes into training one
that is sure to break a constraint."""

from collections import deque
from collections.abc import Callable
from functools import partial

from lowbit_bench.graph import Graph, layer_costs, total_costs
from lowbit_bench.search.failures import Failure
from lowbit_bench.search.measurer import Measurer
from lowbit_bench.search.measuring import Exam
from lowbit_bench.search.plan import Plan
from lowbit_bench.search.space import Setting, key
from lowbit_bench.search.trial import outline
from lowbit_bench.store.goals import breaches
from lowbit_bench.targets import Target

Figures = dict[str, float]
_FORETOLD = ("latency_s", "size_bytes", "ram_bytes", "lookups", "macs", "bit_ops")


class Screen:
    """Whatever cannot be foretold, for any reason, passes."""

    def __init__(
        self,
        plan: Plan,
        measurer: Measurer,
        on_passed: Callable[[Setting], None],
        on_refused: Callable[[Setting, Figures], None],
    ) -> None:
        self._sweep, self._measurer = plan.sweep, measurer
        self._on_passed, self._on_refused = on_passed, on_refused
        constraints = measurer.ledger.constraints
        self._limits = [c for c in constraints if c.name in _FORETOLD and "<" in c.comparison]
        self._wished = {key(setting.params) for setting in plan.first[: len(plan.sweep.first)]}
        self._outlines: deque[tuple[Setting, Graph]] = deque()
        self._target = plan.targets[0]
        self.running = self.refused = self.refused_in_a_row = 0

    def applies_to(self, setting: Setting) -> bool:
        return bool(self._limits) and key(setting.params) not in self._wished

    def start(self, setting: Setting) -> None:
        """To be called when a worker has room."""
        self.running += 1
        task = partial(outline, self._sweep, setting.params)
        self._measurer.workers.submit(task, partial(self._outlined, setting))

    def dispatch(self) -> None:
        lane = self._measurer.lane(self._target)
        while self._outlines and lane.pool.has_room(True):
            setting, graph = self._outlines.popleft()
            target = self._sweep.targets_for(setting.params)[0]
            task = partial(_least, self._measurer.exam, target, graph)
            lane.pool.submit(task, partial(self._judge, setting), timing=True)

    def _outlined(self, setting: Setting, graph: Graph | Failure | None) -> None:
        is_away = self._measurer.lane(self._target).away_since is not None
        if isinstance(graph, Graph) and not is_away:
            self._outlines.append((setting, graph))
        else:
            self._judge(setting, {})

    def _judge(self, setting: Setting, least: Figures | Failure) -> None:
        self.running -= 1
        least = {} if isinstance(least, Failure) else least
        if broken := breaches(self._limits, least, "would be at least"):
            self.refused, self.refused_in_a_row = self.refused + 1, self.refused_in_a_row + 1
            self._measurer.progress.skipped(setting.params, broken)
            self._on_refused(setting, least)
        else:
            self.refused_in_a_row = 0
            self._on_passed(setting)


def _least(exam: Exam, target: Target, graph: Graph) -> Figures:
    target.show(exam.val.x)
    return total_costs(layer_costs(graph)) | target.least_costs(graph, exam.val.x)
