"""The two ways to find the filters to remove. Each prunes by magnitude too, on equal training."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from lowbit_bench.models.masks import clone
from lowbit_bench.recipes.base import Job
from lowbit_bench.recipes.optimizers import warm_cosine
from lowbit_bench.recipes.stages import finish, on_rows, tuning
from lowbit_bench.recipes.try_and_learn.agent import (
    Agent,
    draw_masks,
    points_at_stake,
    policy_loss,
    reward,
)
from lowbit_bench.recipes.try_and_learn.filters import Filters, Gates, Group
from lowbit_bench.recipes.try_and_learn.judge import Judge

if TYPE_CHECKING:
    from lowbit_bench.recipes.try_and_learn.recipe import TryAndLearn

_TRIES = 3  # of a layer's cut, each removing half as many filters as the one before
_WEIGHT_STEPS = 4  # between two updates of the agents in the joint search
_IDLE = 0.1  # the share of the joint search that passes before the agents start
_NEWEST = 0.2  # the last batch's share in a running mean
_PACE = 0.15  # the largest share of the filters that is on its way out at one time
_DECIDED = 5.0  # no logit is pushed beyond this, so that an agent can still change its mind
_GONE, _NEVER = -2.0, 20.0  # logits


@dataclass
class Search(ABC):
    options: "TryAndLearn"
    job: Job
    judge: Judge
    example: Tensor
    groups: list[Group]
    batch_size: int
    history: list[dict[str, float | str]] = field(default_factory=list)

    @abstractmethod
    def learn(self, model: nn.Module) -> None:
        """Removes filters from the model and fine-tunes it."""

    @abstractmethod
    def by_magnitude(self, model: nn.Module, counts: dict[Group, int]) -> None:
        """Cuts the unpruned model to `counts` by L1 norm, and trains it as long as `learn` did."""

    def _train(self, model: nn.Module, epochs: int) -> None:
        finish(tuning(model, self.job, epochs, self.options.lr, self.batch_size))

    def _note(self, layer: str, logits: Tensor, drops: Tensor, rewards: Tensor) -> None:
        figures = {"keep": logits.sigmoid(), "drop": drops, "reward": rewards}
        means = {name: round(value.mean().item(), 4) for name, value in figures.items()}
        self.history.append({"layer": layer, **means})


class Sequential(Search):
    """The paper's search: layer by layer, each mask tried on a pruned and fine-tuned copy."""

    def learn(self, model: nn.Module) -> None:
        for group in self.groups:
            filters = Filters(model, self.example)
            self._cut(filters, group, self._teach_agent(filters, group))
        self._train(model, self.options.epochs)

    def by_magnitude(self, model: nn.Module, counts: dict[Group, int]) -> None:
        for group, kept in counts.items():
            filters = Filters(model, self.example)
            if kept < len(filters.groups[group]):
                filters.remove_by_magnitude({group: kept})
                self._tune(model, self.options.layer_steps, self._some_rows())
        self._train(model, self.options.epochs)

    def _teach_agent(self, filters: Filters, group: Group) -> Tensor:
        options, matrix = self.options, filters.matrix(group)
        agent = Agent(matrix, keep=0.5)
        optimizer = torch.optim.Adam(agent.parameters(), options.agent_lr or 0.01)
        for step in range(options.agent_steps):
            logits, rows = agent(matrix), self._some_rows()
            masks, found = draw_masks(logits, options.masks), []
            for mask in masks:  # on the same batches, so that only the masks differ
                copy = clone(filters.model)
                filters.remove(copy, {group: (mask, int(mask.sum()))})
                self._tune(copy, options.try_steps, rows)
                with torch.no_grad():
                    found.append(self.judge.score(copy, step)[0])
            drops = torch.stack(found)
            rewards = reward(drops, options.bound, len(matrix), masks.sum(1))
            optimizer.zero_grad()
            policy_loss(logits, masks, rewards).backward()
            optimizer.step()
            self._note(group[0], logits, drops, rewards)
        return agent(matrix).detach()

    def _cut(self, filters: Filters, group: Group, logits: Tensor) -> None:
        """The agent's choice, or a milder one: the reward alone does not enforce the bound."""
        removed = len(logits) - _kept(logits)
        for count in (removed >> halvings for halvings in range(_TRIES) if removed >> halvings):
            copy, plan = clone(filters.model), {group: (logits, len(logits) - count)}
            filters.remove(copy, plan)
            self._tune(copy, self.options.layer_steps, self._some_rows())
            if self.judge.whole_drop(copy) <= self.options.bound:
                filters.remove(filters.model, plan)
                filters.model.load_state_dict(copy.state_dict())
                return

    def _some_rows(self) -> float:
        """Where in the training split a short fine-tuning starts, as a share."""
        return torch.rand(()).item()

    def _tune(self, model: nn.Module, steps: int, where: float) -> None:
        """A few steps of the shared loop, without the validation that ends an epoch."""
        if not steps:
            return
        wanted, total = steps * self.batch_size, len(self.job.data.train)
        start = int(where * max(0, total - wanted))
        job = on_rows(self.job, slice(start, start + wanted))
        job = replace(job, data=replace(job.data, val=job.data.train))  # or a GPU would be sent it
        loop = tuning(model, job, -(-wanted // total), self.options.lr, self.batch_size)
        finish(islice(loop, min(steps, loop.steps)))


class Joint(Search):
    """All layers as one task. The one model trains on under the masks that the agents draw, and
    one backward pass through the gates tells each filter's part in the drop."""

    def learn(self, model: nn.Module) -> None:
        options, filters = self.options, Filters(model, self.example)
        agents = {group: Agent(filters.matrix(group), keep=0.99) for group in self.groups}
        parameters = nn.ModuleList(agents.values()).parameters()
        optimizer = torch.optim.Adam(parameters, options.agent_lr or 0.03, (0.5, 0.99), fused=True)
        gates = Gates(filters, self.groups)
        self._drop, self._importance = gates.mask.new_zeros(()), torch.zeros_like(gates.mask)
        self._gone = torch.zeros_like(gates.mask, dtype=torch.bool)
        self._leaving = self._gone.clone()
        with gates.installed():
            loop = tuning(model, self.job, options.search_epochs, options.lr, self.batch_size)
            steps = iter(loop)
            finish(islice(steps, int(_IDLE * loop.steps)))
            # Training itself costs accuracy until its rate falls. That is not the filters' doing.
            shaken = max(0.0, self.judge.whole_drop(model))
            for turn, progress in enumerate(steps):
                if turn % _WEIGHT_STEPS == 0:
                    logits = self._settle([agent(filters.matrix(g)) for g, agent in agents.items()])
                    masks = torch.cat([draw_masks(each, _WEIGHT_STEPS + 1) for each in logits], 1)
                    self._observe(model, gates, masks[-1], shaken * warm_cosine(progress))
                    self._update(torch.cat(logits), optimizer)
                gates.mask = masks[turn % _WEIGHT_STEPS]
        plan = {g: (each, _kept(each)) for g, each in zip(self.groups, logits, strict=True)}
        filters.remove(model, plan)
        self._train(model, options.epochs)

    def by_magnitude(self, model: nn.Module, counts: dict[Group, int]) -> None:
        Filters(model, self.example).remove_by_magnitude(counts)
        self._train(model, self.options.search_epochs + self.options.epochs)

    def _settle(self, logits: list[Tensor]) -> list[Tensor]:
        """A filter that has become unlikely is gone for good. The model has learned to do without
        it, so bringing it back would cost accuracy, and the agents would answer with more."""
        whole = torch.cat(logits)
        self._gone |= self._leaving & (whole < _GONE)
        return list(whole.masked_fill(self._gone, -_NEVER).split([len(each) for each in logits]))

    def _observe(self, model: nn.Module, gates: Gates, mask: Tensor, excused: float) -> None:
        """Updates running means of the drop, and of each filter's Fisher information: the square
        of the loss's slope in its gate, with a gate for each sample, while it is there."""
        gates.mask = mask.repeat(self.judge.batch_size, 1).requires_grad_()
        drop, loss = self.judge.score(model, len(self.history))
        (slopes,) = torch.autograd.grad(loss, gates.mask)
        self._drop.lerp_(drop - excused, _NEWEST / 2)
        self._importance.lerp_(slopes.square().sum(0), _NEWEST * mask)

    def _update(self, logits: Tensor, optimizer: torch.optim.Optimizer) -> None:
        """A filter may go if the reward would stay positive without it. The drop answers late, so
        only the least useful few are discouraged at a time, and fewer still near the bound."""
        keep, bound = logits.detach().sigmoid(), self.options.bound
        points = points_at_stake(self._drop, bound, keep, self._importance)
        spare = ~self._gone & (self._drop + points < bound)
        ranks = points.masked_fill(~spare, math.inf).argsort().argsort()
        few = _PACE * (~self._gone).sum() * (1 - self._drop / bound).clamp(max=1)
        self._leaving = spare & (ranks < few)
        wish = 1 - 2 * self._leaving.float()
        undecided = logits.detach() * wish < _DECIDED
        optimizer.zero_grad()
        logits.backward(-wish * undecided)
        optimizer.step()
        self._note("all", logits, self._drop, reward(self._drop, bound, len(keep), keep.sum()))


def _kept(logits: Tensor) -> int:
    return max(1, int((logits >= 0).sum()))
