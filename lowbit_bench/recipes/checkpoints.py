"""A training loop's state between two epochs, as a file in the cache folder."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from lowbit_bench.recipes.loop import Loop
from lowbit_bench.recipes.weights import load_state
from lowbit_bench.records import Epoch

Modules = Mapping[str, nn.Module]


@dataclass
class Checkpoint:
    """The state after the last epoch of `curve`."""

    file: Path
    curve: list[Epoch] = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def read(cls, file: Path) -> Self:
        """Empty if the file is missing or damaged."""
        try:
            with safe_open(file, "pt") as stored:
                curve, notes = json.loads(stored.metadata()["progress"])
            tensors = safetensors.torch.load(file.read_bytes())
        except (FileNotFoundError, SafetensorError):
            return cls(file)
        file.touch()  # marks it as in use
        return cls(file, [Epoch(**epoch) for epoch in curve], notes, tensors)

    def part(self, name: str) -> dict[str, Tensor]:
        """The state that was saved under this name."""
        named = (key.partition(":") for key in self.tensors)
        return {rest: self.tensors[f"{name}:{rest}"] for part, _, rest in named if part == name}

    def save(self, loop: Loop, modules: Modules) -> None:
        parts = {name: module.state_dict() for name, module in modules.items()}
        if len(self.curve) < loop.epochs:
            parts |= _loop_state(loop, modules)
        self.tensors = {
            f"{name}:{key}": value.cpu().contiguous().clone()
            for name, state in parts.items()
            for key, value in state.items()
        }
        progress = json.dumps([[asdict(epoch) for epoch in self.curve], self.notes])
        with tempfile.TemporaryDirectory(dir=self.file.parent) as scratch:
            partial = Path(scratch, "partial")
            safetensors.torch.save_file(self.tensors, partial, {"progress": progress})
            partial.replace(self.file)

    def restore(self, loop: Loop, modules: Modules) -> None:
        """The loop then goes on exactly as it would have, pruned layers and random numbers too."""
        for name, module in modules.items():
            load_state(module, self.part(name))
        loop.restart_optimizer()
        for name, weight in _parameters(modules).items():
            for key, value in self.part(f"optimizer {name}").items():
                like = weight if value.shape == weight.shape else weight.new_empty(value.shape)
                loop.optimizer.state[weight][key] = torch.empty_like(like).copy_(value)
        if scaler := self.part("scaler"):
            loop.scaler.load_state_dict({name: value.item() for name, value in scaler.items()})
        random = self.part("random")
        torch.set_rng_state(random["cpu"])
        if loop.job.device.type == "cuda":
            torch.cuda.set_rng_state(random["cuda"], loop.job.device)


def _loop_state(loop: Loop, modules: Modules) -> dict[str, dict[str, Tensor]]:
    random = {"cpu": torch.get_rng_state()}
    if loop.job.device.type == "cuda":
        random["cuda"] = torch.cuda.get_rng_state(loop.job.device)
    scaler = {name: torch.tensor(value) for name, value in loop.scaler.state_dict().items()}
    moments = {
        f"optimizer {name}": loop.optimizer.state.get(weight, {})
        for name, weight in _parameters(modules).items()
    }
    return moments | {"random": random, "scaler": scaler}


def _parameters(modules: Modules) -> dict[str, Tensor]:
    return dict(nn.ModuleDict(modules).named_parameters())
