"""Pre-trainings in the cache folder. One file lets a run resume, and other trials reuse it."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from lowbit_bench.data import mapped
from lowbit_bench.models.masks import clone
from lowbit_bench.paths import cache_dir, trim
from lowbit_bench.recipes.base import Job
from lowbit_bench.recipes.checkpoints import Checkpoint
from lowbit_bench.recipes.weights import weights_bytes


@contextmanager
def held(key: str) -> Iterator[Checkpoint]:
    """The checkpoint, maybe empty. Others who want it wait, and then find the work done."""
    folder = cache_dir("pretraining")
    trim(folder)
    with FileLock(folder / f"{key}.lock"):
        yield Checkpoint.read(folder / f"{key}.safetensors")


def key_for(options: object, model: nn.Module, job: Job) -> str:
    """A hash of all that decides a pre-training's result."""
    trial, calls = clone(model).eval(), _Calls()
    x = torch.zeros(2, *job.data.shape)
    with torch.no_grad(), calls:
        trial(x)
    content = hashlib.sha256(weights_bytes(model))
    for source in sorted(Path(__file__).parent.glob("*.py")):
        content.update(source.read_bytes())
    network = [repr(model), calls.seen, [p.requires_grad for p in model.parameters()]]
    setting = [repr(options), job.data.fingerprint, job.seed, job.device.type]
    versions = [version(name) for name in ("lowbit-bench", "torch", "brevitas")]
    return mapped.hash_json([content.hexdigest(), network, setting, versions])


class _Calls(TorchFunctionMode):
    """Notes what a forward() does, since equal layers and weights can be wired in many ways."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: list[list[str]] = []
        self._numbers: dict[Tensor, int] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self.seen.append([func.__name__, *map(self._name, tree_leaves([args, kwargs, result]))])
        return result

    def _name(self, value: object) -> str:
        if isinstance(value, Tensor):
            return f"tensor {self._numbers.setdefault(value, len(self._numbers))}"
        return repr(value)
