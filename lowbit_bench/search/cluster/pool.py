"""A pool of Ray actors that grows with the cluster and replaces the workers that it loses."""

import logging
import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import Any

import joblib
import torch

from lowbit_bench.data import mapped
from lowbit_bench.errors import LowbitError
from lowbit_bench.search.cluster import runtime, shipping
from lowbit_bench.search.cluster.demand import Demand
from lowbit_bench.search.failures import Failure, attempt
from lowbit_bench.search.plan import Plan
from lowbit_bench.search.pools import Done, Events, Pool, Task
from lowbit_bench.search.progress import Progress
from lowbit_bench.search.user_code import is_users_file
from lowbit_bench.targets import Target

_CENSUS_S = 1.0
_CRASHES = 3  # a task that has ended this many workers has failed
_LOSSES = 12  # the same, counting the times when the whole node went
log = logging.getLogger(__name__)


@dataclass
class _Job:
    task: bytes
    done: Done
    timing: bool
    crashes: int = 0
    losses: int = 0


@dataclass(eq=False)
class _Member:
    actor: Any
    node: str | None = None
    machine: object = None  # its CPU and GPU
    ready: bool = False
    job: _Job | None = None


class RayPool(Pool):
    """Ray starts when there is first something to do. All Ray calls are made by the main thread."""

    def __init__(
        self, plan: Plan, demand: Demand, address: str | None, events: Events, progress: Progress
    ) -> None:
        self._plan, self._demand, self._address = plan, demand, address
        self._events, self._progress = events, progress
        self._sources = shipping.user_modules()
        self._shared = shipping.pieces_of(plan.sweep.data)
        self._sweep = self._pickled(replace(plan.sweep, sampler=None, space={}))
        self._shared.append(plan.sweep)
        self._members: list[_Member] = []
        self._orphans: deque[_Job] = deque()
        self._chunks: dict[str, list[Any]] = {}
        self._timing_machine: object = None
        self._false_starts = 0
        self._stack = ExitStack()
        self._ray: Any = None
        self.size = 1
        if not address and demand.workers:
            self.threads = max(1, joblib.cpu_count() // demand.workers)

    def has_room(self, timing: bool = False) -> bool:
        if self._ray is None:
            self._start()
        return self._idle(timing) is not None

    def submit(self, task: Task, done: Done, timing: bool = False) -> None:
        self._assign(_Job(self._pickled(task), done, timing))

    def close(self) -> None:
        with self._stack:
            for member in self._members:
                self._ray.kill(member.actor)
            self._members, self._data, self._chunks = [], None, {}

    def _pickled(self, value: object) -> bytes:
        content = attempt(lambda: shipping.dumps(value, self._shared))
        if isinstance(content, Failure):
            raise LowbitError(
                f"The sweep cannot be sent to workers. {content.reason}. Make that object inside "
                "the function that uses it, or run with --workers 0."
            )
        return content

    def _start(self) -> None:
        cpus = joblib.cpu_count()  # which heeds taskset and a container's limit
        gpus = 0 if self._address else torch.cuda.device_count()
        local = self._demand.share(cpus, gpus).workers
        self._stack.enter_context(runtime.connected(self._address, local, gpus))
        self._ray = sys.modules["ray"]
        self._demand.require_gpus(int(self._ray.cluster_resources().get("GPU", 0)))
        # Without the augmentation, which may be the user's code and travels with the sweep.
        self._data = self._ray.put(replace(self._plan.sweep.data, augment=None))
        self._census()
        self._events.every(_CENSUS_S, self._census)
        self._progress.say(f"Starting {self.size} worker{'s' * (self.size > 1)}.")

    def _census(self) -> None:
        """Asks for as many workers as the cluster now has room for. Ray places them when it can."""
        from lowbit_bench.search.cluster.worker import Worker

        resources = self._ray.cluster_resources()
        share = self._demand.share(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))
        files = self._plan.sweep.data.mapped_keys
        while len(self._members) < share.workers:
            actor = self._ray.remote(num_cpus=1, num_gpus=share.gpus)(Worker).remote()
            self._members.append(member := _Member(actor))
            self._then(member, actor.greet.remote(files), self._greeted)
        self.size = max(share.workers, sum(member.ready for member in self._members))

    def _then(self, member: _Member, call: Any, handle: Callable[[_Member, Any], None]) -> None:
        def answered(future: Future[Any]) -> None:
            if error := future.exception():
                self._lose(member, error)
            else:
                handle(member, future.result())

        call.future().add_done_callback(lambda f: self._events.post(partial(answered, f)))

    def _greeted(self, member: _Member, facts: dict[str, Any]) -> None:
        if facts["version"] != version("lowbit-bench"):
            raise LowbitError(
                f"A node has lowbit-bench {facts['version']}, and this machine "
                f"{version('lowbit-bench')}. Install one version on all of them."
            )
        member.node, member.machine = facts["node"], facts["machine"]
        self._supply(facts["lacks"], member, None)

    def _supply(self, lacks: list[str], member: _Member, _: None) -> None:
        """Sends the files that the node lacks, one by one, and then the sweep."""
        if not lacks:
            path = [folder for folder in sys.path if is_users_file(folder)]
            parts = (self._sources, path, self._data, self._sweep, self.threads)
            self._then(member, member.actor.set_up.remote(*parts), self._set_up)
            return
        key, x = lacks[0], mapped.load(lacks[0])
        if key not in self._chunks:
            self._chunks[key] = [self._ray.put(chunk) for chunk in mapped.chunks(x)]
        call = member.actor.receive.remote(key, x.shape, x.dtype, self._chunks[key])
        self._then(member, call, partial(self._supply, lacks[1:]))

    def _set_up(self, member: _Member, failure: Failure | None) -> None:
        if failure:
            raise LowbitError(f"A worker cannot load the sweep. {failure.reason}")
        targets = [target for target in self._plan.targets if target.on_workers]
        task = self._pickled(partial(_prepare, targets))
        self._then(member, member.actor.run.remote(task), self._prepared)

    def _prepared(self, member: _Member, answer: tuple[Any, str]) -> None:
        if isinstance(answer[0], Failure):
            raise LowbitError(f"A worker cannot use its targets. {answer[0].reason}")
        log.info("A worker is ready on node %s: %s", member.node, answer[0])
        member.ready, self._false_starts = True, 0
        self._adopt_orphans()

    def _idle(self, timing: bool) -> _Member | None:
        """All timing is done on one kind of machine, so that the sweep has one front."""
        ready = [member for member in self._members if member.ready]
        if timing:
            ready = [m for m in ready if m.machine == self._timing_machine] or ready
        return next((member for member in ready if not member.job), None)

    def _assign(self, job: _Job) -> None:
        member = self._idle(job.timing)
        assert member
        member.job = job
        if job.timing:
            self._timing_machine = member.machine
        self._then(member, member.actor.run.remote(job.task), self._finished)

    def _finished(self, member: _Member, answer: tuple[Any, str]) -> None:
        job, member.job = member.job, None
        assert job
        if answer[1]:
            log.info("A worker printed:\n%s", answer[1])
        self._adopt_orphans()
        job.done(answer[0])

    def _adopt_orphans(self) -> None:
        while self._orphans and self._idle(self._orphans[0].timing):
            self._assign(self._orphans.popleft())

    def _lose(self, member: _Member, error: BaseException) -> None:
        log.warning("A worker is lost: %s", error)
        self._members.remove(member)
        self._ray.kill(member.actor)  # in case it is only out of reach, and comes back
        if not (job := member.job):
            self._false_starts += 1
            if self._false_starts >= _LOSSES and not any(m.ready for m in self._members):
                raise LowbitError(f"Workers cannot start. Is lowbit-bench on every node?\n{error}")
            return
        alive = any(node["Alive"] and node["NodeID"] == member.node for node in self._ray.nodes())
        job.losses += 1
        job.crashes += alive and not isinstance(error, self._ray.exceptions.ActorUnavailableError)
        if job.crashes < _CRASHES and job.losses < _LOSSES:
            self._progress.warn("A worker was lost. Its task runs again.")
            self._orphans.append(job)
            self._adopt_orphans()
        else:
            job.done(Failure("failed", f"Its worker died {job.losses} times. Is memory short?"))


def _prepare(targets: list[Target]) -> list[str]:
    return [target.prepare() for target in targets]
