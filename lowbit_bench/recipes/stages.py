"""What recipes of several stages share: one curve, parts of the data, and fine-tuning."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count

from torch import nn

from lowbit_bench.data.dataset import Split
from lowbit_bench.errors import LowbitError
from lowbit_bench.recipes.base import Job
from lowbit_bench.recipes.loop import Loop
from lowbit_bench.recipes.losses import Supervised
from lowbit_bench.recipes.optimizers import adam


def unreported(job: Job) -> Job:
    return replace(job, report=lambda epoch: None)


def one_curve(job: Job) -> Job:
    """Numbers the epochs of all stages in a row."""
    numbers = count(1)
    return replace(job, report=lambda epoch: job.report(replace(epoch, epoch=next(numbers))))


def on_rows(job: Job, rows: slice) -> Job:
    """The job with a part of its training split: a view, so that data on disk stays there."""
    train = Split(job.data.train.x[rows], job.data.train.y[rows])
    return replace(job, data=replace(job.data, train=train))


def hold_out(job: Job, share: float) -> tuple[Job, Split]:
    """The job without the end of its training split, and that end. Loaders have shuffled it."""
    total = len(job.data.train)
    rest = total - max(2, round(share * total))
    if rest < 2:
        raise LowbitError(f"{total} training samples are too few to set {share:.0%} of them aside.")
    return on_rows(job, slice(rest)), on_rows(job, slice(rest, None)).data.train


def tuning(model: nn.Module, job: Job, epochs: int, lr: float, batch_size: int | None) -> Loop:
    """The shared loop, on the labels alone."""
    objective, optimizer = Supervised(job, None), partial(adam, lr=lr)
    return Loop(model.train(), job, objective, optimizer, epochs=epochs, batch_size=batch_size)


def finish(steps: Loop | Iterator[float]) -> None:
    for _ in steps:
        pass
