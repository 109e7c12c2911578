"""Refuses a model that is too large while it is being built, before its weights fill the memory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from lowbit_bench.errors import Infeasible, is_out_of_memory

MAX_WEIGHTS = 200_000_000  # in float32, about what a database can hold in one value


class TooLarge(Infeasible):
    """The model cannot even be built."""


@contextmanager
def size_limit() -> Iterator[None]:
    """A layer registers a weight before it first writes to it, when it takes no memory yet."""
    sizes: dict[tuple[nn.Module, str], int] = {}
    thread, total = threading.get_ident(), 0

    def count(layer: nn.Module, name: str, weight: Any) -> None:
        nonlocal total
        if threading.get_ident() == thread and not nn.parameter.is_lazy(weight):
            total += weight.numel() - sizes.get((layer, name), 0)
            sizes[layer, name] = weight.numel()
            if total > MAX_WEIGHTS:
                raise TooLarge(f"The model has over {MAX_WEIGHTS:,} weights, which is the limit.")

    try:
        with register_module_parameter_registration_hook(count):
            yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise TooLarge("The model's weights do not fit in memory.") from None
