"""The recipe: search the super-net, draw architectures from it, and fine-tune each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, fx, nn

from lowbit_bench.errors import Infeasible, LowbitError
from lowbit_bench.models.dorefa import (
    FLOAT,
    SKIP,
    Precision,
    float_graph,
    precision,
    with_precisions,
)
from lowbit_bench.models.masks import weighted_layers
from lowbit_bench.recipes import stages
from lowbit_bench.recipes.base import Job, Trained
from lowbit_bench.recipes.batches import Batch, Feed
from lowbit_bench.recipes.checks import (
    require_choice,
    require_count,
    require_positive,
    require_share,
)
from lowbit_bench.recipes.dnas.costs import KINDS, Costs, cost_factor
from lowbit_bench.recipes.dnas.supernet import Block, Mixture, find_blocks, supernet, temperature
from lowbit_bench.recipes.from_baseline import FromBaseline
from lowbit_bench.recipes.loop import session

Architecture = dict[str, Precision]  # by layer

_WEIGHTS_ONLY = (0, 1, 2, 3, 4, 8, 32)
_WITH_ACTIVATIONS = (0, (1, 4), (2, 4), (3, 3), (4, 4), (8, 8), (32, 32))
_DRAWS = 100  # for each sample, in search of an architecture that is new
_COLDEST = 0.01  # below this temperature, gradients overflow


@dataclass(frozen=True, kw_only=True)
class DNAS(FromBaseline):
    """Learns a precision for each block of a float model, starting from the trained baseline."""

    cost: Literal["size", "bit_ops", "latency"] = "size"
    cost_weight: float = 0.9  # gamma, in cross-entropy x beta (ln cost)^gamma
    candidates: Sequence[Any] | None = None  # weight bits, or (weight bits, activation bits)
    per: Literal["block", "layer"] = "block"
    outer: Any = FLOAT  # the first and last layers' precision; None searches them too
    temperature: float = 5.0  # at the start
    decay: float = 0.25  # of the temperature, for each epoch
    search_epochs: int = 10
    warm_up: int = 1  # of those epochs train only the weights
    theta_share: float = 0.2  # of the training split, for the architecture parameters
    theta_lr: float = 0.05
    samples: int = 0  # further architectures to draw, each a trial of its own
    epochs: int = 5  # of fine-tuning for each architecture
    lr: float = 2e-3
    batch_size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice(self, "cost", KINDS)
        require_choice(self, "per", ("block", "layer"))
        require_positive(self, "cost_weight", "temperature", "decay", "theta_share")
        require_positive(self, "theta_lr", "lr")
        require_share(self, "theta_share")
        require_count(self, "search_epochs", "epochs")
        require_count(self, "warm_up", "samples", least=0)
        require_count(self, "batch_size", least=2)
        if self.warm_up >= self.search_epochs:
            raise LowbitError("DNAS: warm_up must be less than search_epochs, which include it.")
        if not isinstance(self.candidates, list | tuple | None):
            raise LowbitError(f"DNAS: candidates must be a list; got {self.candidates!r}.")
        if not set(self._candidates) - {SKIP} or self._outer == SKIP:
            raise LowbitError("DNAS: 0 bits can be neither the only candidate nor `outer`.")

    def fit(self, model: nn.Module, job: Job) -> Trained:
        origin = self.load_float_weights(model, job)
        plain, job = float_graph(model), stages.one_curve(job)
        blocks = find_blocks(plain, self._candidates, self._outer, self.per == "block")
        mixture, notes, epochs = Mixture(blocks, job.device), {}, self.epochs
        if any(len(block.candidates) > 1 for block in blocks):
            notes = self._search(plain, blocks, mixture, job)
        else:  # a uniform width, which gets the search's training too
            epochs += self.search_epochs
        likeliest, *drawn = _architectures(blocks, mixture.probabilities().cpu(), self.samples)
        children = {
            f"sample{number}": self._tune(plain, bits, stages.unreported(job), epochs)
            for number, bits in enumerate(drawn, 1)
        }
        tuned = self._tune(plain, likeliest, job, epochs)
        return Trained(tuned.model, tuned.notes | notes | {"float_weights": origin}, children)

    @property
    def _candidates(self) -> list[Precision]:
        default = _WEIGHTS_ONLY if self.cost == "size" else _WITH_ACTIVATIONS
        given = default if self.candidates is None else self.candidates
        return list(dict.fromkeys(map(precision, given)))

    @property
    def _outer(self) -> Precision | None:
        return None if self.outer is None else precision(self.outer)

    def _search(
        self, plain: fx.GraphModule, blocks: list[Block], mixture: Mixture, job: Job
    ) -> dict[str, Any]:
        job, held = stages.hold_out(job, self.theta_share)
        example = next(Feed(job.data, held, torch.device("cpu")).in_order()).x[:2]
        table = Costs(plain, example, job).table(self.cost, blocks).to(job.device)
        start = (mixture.probabilities() * table).sum()
        net, history = supernet(plain, blocks, mixture), _History(blocks, table)
        optimizer = torch.optim.Adam([mixture.theta], self.theta_lr)
        with session(net, job):
            loop = stages.tuning(net, job, self.search_epochs, self.lr, self.batch_size)
            batches = _endless(Feed(job.data, held, job.device), loop.batch_size)
            # Both parts of the data are gone through at the same pace.
            every = max(1, round(len(loop.train) / len(held)))
            mixed = loop.dtype == torch.bfloat16  # float16 would need the loop's loss scaling
            history.note(0.0, self.temperature, mixture)
            for step, progress in enumerate(loop, 1):
                epoch = progress * self.search_epochs
                tau = max(_COLDEST, temperature(self.temperature, self.decay, epoch))
                if epoch > self.warm_up and (step % every == 0 or step == loop.steps):
                    mixture.draw(tau)
                    with torch.autocast(job.device.type, torch.bfloat16, enabled=mixed):
                        loss = loop.objective(net, next(batches))
                    factor = cost_factor((mixture.shares * table).sum(), start, self.cost_weight)
                    optimizer.zero_grad()
                    (loss * factor).backward(inputs=[mixture.theta])
                    optimizer.step()
                with torch.no_grad():
                    mixture.draw(tau)
                if step % max(1, loop.steps // _History.POINTS) == 0 or step == loop.steps:
                    history.note(epoch, tau, mixture)
        if not mixture.theta.isfinite().all():
            raise Infeasible("The search diverged: the architecture parameters are not finite.")
        return {"dnas": history.notes | {"cost": self.cost}}

    def _tune(self, plain: nn.Module, bits: Architecture, job: Job, epochs: int) -> Trained:
        model = with_precisions(plain, bits)
        with session(model, job):
            stages.finish(stages.tuning(model, job, epochs, self.lr, self.batch_size))
        sizes = {name: weighted_layers(plain)[name].weight.numel() for name in bits}
        packed = sum(size * bits[name][0] for name, size in sizes.items())
        columns = {"compression": FLOAT * sum(sizes.values()) / max(1, packed)}
        return Trained(model, {"bits": {k: list(v) for k, v in bits.items()}, "columns": columns})


class _History:
    """The probabilities over time, as JSON."""

    POINTS = 40

    def __init__(self, blocks: list[Block], table: Tensor) -> None:
        described = [
            {
                "name": block.name,
                "layers": block.layers,
                "candidates": [list(each) for each in block.candidates],
                "costs": costs[: len(block.candidates)],
                "probabilities": [],
            }
            for block, costs in zip(blocks, table.tolist(), strict=True)
        ]
        self.notes: dict[str, Any] = {"epochs": [], "temperatures": [], "blocks": described}

    def note(self, epoch: float, tau: float, mixture: Mixture) -> None:
        self.notes["epochs"].append(round(epoch, 4))
        self.notes["temperatures"].append(round(tau, 4))
        for block, row in zip(self.notes["blocks"], mixture.probabilities().tolist(), strict=True):
            block["probabilities"].append([round(p, 4) for p in row[: len(block["candidates"])]])


def _endless(feed: Feed, size: int) -> Iterator[Batch]:
    while True:
        yield from feed.shuffled(size)


def _architectures(blocks: list[Block], probabilities: Tensor, samples: int) -> list[Architecture]:
    """The likeliest, then up to `samples` other ones that are drawn."""
    rows = [probabilities.argmax(1).tolist()]
    if samples:
        rows += torch.multinomial(probabilities, _DRAWS * samples, replacement=True).T.tolist()
    return [
        {
            layer: block.candidates[column]
            for block, column in zip(blocks, columns, strict=True)
            for layer in block.layers
        }
        for columns in list(dict.fromkeys(map(tuple, rows)))[: 1 + samples]
    ]
