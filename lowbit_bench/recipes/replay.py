"""A training step as a CUDA graph. Without one, a GPU mostly waits for Python to launch kernels."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from lowbit_bench.recipes.batches import Batch

_WARM_UP_STEPS = 2  # libraries and optimisers set themselves up on first use
# Brevitas's own quantisers are missing here, as some count their steps in Python.
_STEADY_CODE = (
    *("torch.nn.modules.", "torch.fx.", "lowbit_bench.", "brevitas.nn.", "brevitas.proxy."),
    *("brevitas.core.function_wrapper.", "brevitas.core.utils"),
)


def is_steady(part: Any) -> bool:
    """Whether a model or function is known to launch the same kernels at every call, and to read
    nothing back. A replay runs no Python, so it would freeze whatever a user's code varies."""
    if not isinstance(part, nn.Module):
        return getattr(getattr(part, "func", part), "__module__", "").startswith(_STEADY_CODE)
    hooks = (part._forward_pre_hooks, part._forward_hooks, part._backward_hooks)
    inner = [*part.children(), *(hook for some in hooks for hook in some.values())]
    return (
        type(part).__module__.startswith(_STEADY_CODE)
        and not getattr(part, "return_quant_tensor", False)
        and not (isinstance(part, _BatchNorm) and part.momentum is None)
        and all(map(is_steady, inner))
    )


class Replayed:
    """Calls `step` for the first batches of each size, and replays its kernels from then on.

    The tensors that it reads must stay where they are, and be changed only in place.
    """

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()
        self._calls: Counter[int] = Counter()
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Batch, Tensor]] = {}

    def __call__(self, step: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
        size = len(batch.rows)
        self._calls[size] += 1
        if self._calls[size] <= _WARM_UP_STEPS:
            return step(batch)
        if size not in self._graphs:
            graph, inputs = torch.cuda.CUDAGraph(), Batch(*(each.clone() for each in batch))
            stream = torch.cuda.current_stream()
            with torch.cuda.graph(graph, self._pool, stream, capture_error_mode="thread_local"):
                self._graphs[size] = graph, inputs, step(inputs)
        graph, inputs, loss = self._graphs[size]
        for place, values in zip(inputs, batch, strict=True):
            place.copy_(values)
        graph.replay()
        return loss.clone()
