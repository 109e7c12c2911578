"""A training step as a CUDA graph. Without one, a GPU mostly waits for Python to launch kernels."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lowbit_bench.recipes.batches import Batch

Step = Callable[[Batch], Tensor]

_KNOWN_CODE = ("torch.nn.modules.", "torch.fx.", "brevitas.", "lowbit_bench.")


def is_known(part: Any) -> bool:
    """Whether a model or function holds none of a user's code. A replay runs no Python, so it
    would freeze whatever such code varies."""
    if not isinstance(part, nn.Module):
        return getattr(getattr(part, "func", part), "__module__", "").startswith(_KNOWN_CODE)
    hooks = (part._forward_pre_hooks, part._forward_hooks, part._backward_hooks)
    inner = [part.forward, *part.children(), *(hook for some in hooks for hook in some.values())]
    if isinstance(part, torch.fx.GraphModule):
        del inner[0]  # generated from the graph
    return (
        type(part).__module__.startswith(_KNOWN_CODE)
        and not isinstance(part, torch.jit.ScriptModule)  # which hides its counters
        and all(map(is_known, inner))
    )


class Replayed:
    """Calls `step` until it has settled, and from then on replays its kernels, with equal results.

    The tensors that it reads must stay where they are, and be changed only in place.
    """

    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self._model, self._optimizer = model, optimizer
        self._pool = torch.cuda.graph_pool_handle()
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Batch, Tensor]] = {}  # by batch size
        self._settled: set[int] = set()
        self._started = self._waits = False

    def __call__(self, step: Step, batch: Batch) -> Tensor:
        size = len(batch.rows)
        if self._waits or not self._started:  # libraries set themselves up in the first step
            self._started = True
            return step(batch)
        if size not in self._settled:
            return self._watched(step, batch)
        if size not in self._graphs:
            self._graphs[size] = self._capture(step, batch)
        graph, inputs, loss = self._graphs[size]
        for place, values in zip(inputs, batch, strict=True):
            place.copy_(values)
        graph.replay()
        return loss.clone()

    def _watched(self, step: Step, batch: Batch) -> Tensor:
        """A graph can neither count in Python, as Brevitas does while it collects statistics, nor
        wait for a value."""
        before, mode = self._numbers(), torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True, action="always") as seen:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                loss = step(batch)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        if self._numbers() == before:
            self._settled.add(len(batch.rows))
            self._waits = any("called a synchronizing" in str(each.message) for each in seen)
        return loss

    def _numbers(self) -> list[float]:
        values = (value for module in self._model.modules() for value in vars(module).values())
        return [value for value in values if isinstance(value, int | float)]

    def _capture(self, step: Step, batch: Batch) -> tuple[torch.cuda.CUDAGraph, Batch, Tensor]:
        graph, inputs = torch.cuda.CUDAGraph(), Batch(*(each.clone() for each in batch))
        stream = torch.cuda.current_stream()
        self._set_capturable(True)  # Adam insists on it here, and warns of it elsewhere
        with torch.cuda.graph(graph, self._pool, stream, capture_error_mode="thread_local"):
            loss = step(inputs)
        self._set_capturable(False)
        return graph, inputs, loss

    def _set_capturable(self, capturable: bool) -> None:
        for group in self._optimizer.param_groups:
            group["capturable"] = capturable
