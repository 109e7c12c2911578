"""The super-net: each block runs at a mixture of its candidate precisions."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from lowbit_bench.errors import Infeasible
from lowbit_bench.models.branches import Branch, layer_names, residual_branches
from lowbit_bench.models.dorefa import FLOAT, SKIP, DoReFaQuantizer, PACTQuantizer, Precision


@dataclass(frozen=True)
class Block:
    """Layers that share one choice."""

    layers: list[str]
    candidates: list[Precision]

    @property
    def name(self) -> str:
        paths = zip(*(layer.split(".") for layer in self.layers), strict=False)
        shared = [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, paths)]
        return ".".join(shared) or "+".join(self.layers)


def find_blocks(
    model: fx.GraphModule, candidates: Sequence[Precision], outer: Precision | None, per_block: bool
) -> list[Block]:
    """In running order. The first and last layers have `outer` as their only candidate."""
    names = layer_names(model.graph.nodes)
    fixed = {name: [outer] for name in names[:1] + names[-1:] if outer}
    kept = [each for each in candidates if each != SKIP]
    blocks = {name: Block([name], fixed.get(name, kept)) for name in names}
    for branch in residual_branches(model) if per_block else ():
        if fixed.keys().isdisjoint(branch.layers):
            block = Block(branch.layers, list(candidates) if branch.shortcut else kept)
            blocks |= dict.fromkeys(branch.layers, block)
    if len(fixed) == len(names):
        raise Infeasible("DNAS has no layer to quantise. Pass outer=None to search the outer ones.")
    return [block for name, block in blocks.items() if name == block.layers[0]]


def temperature(start: float, decay: float, epoch: float) -> float:
    return start * math.exp(-decay * epoch)


def gumbel_softmax(theta: Tensor, tau: float) -> Tensor:
    """softmax((theta + g) / tau) in each row, with g = -ln(-ln U)."""
    uniform = torch.rand_like(theta).clamp_(min=torch.finfo(theta.dtype).tiny)
    return ((theta - (-uniform.log()).log()) / tau).softmax(-1)


class Mixture:
    """One row of architecture parameters for each block. It is no module, so the optimiser of the
    weights never sees it."""

    def __init__(self, blocks: list[Block], device: torch.device) -> None:
        counts = torch.tensor([len(block.candidates) for block in blocks], device=device)
        self.absent = torch.arange(int(counts.max()), device=device) >= counts[:, None]
        self.theta = torch.zeros(self.absent.shape, device=device, requires_grad=True)
        self.shares = self.probabilities()  # what the next forward pass mixes by

    def probabilities(self) -> Tensor:
        return self._logits().detach().softmax(1)

    def draw(self, tau: float) -> None:
        self.shares = gumbel_softmax(self._logits(), tau)

    def _logits(self) -> Tensor:
        return self.theta.masked_fill(self.absent, -math.inf)


def supernet(model: fx.GraphModule, blocks: list[Block], mixture: Mixture) -> fx.GraphModule:
    """It shares the layers of `model`, so training it trains those."""
    net = fx.GraphModule(model, copy.deepcopy(model.graph))
    branches = {branch.layers[0]: branch for branch in residual_branches(net)}
    for row, block in enumerate(blocks):
        for name in block.layers:
            net.set_submodule(name, MixedLayer(net.get_submodule(name), block, mixture, row))
        if SKIP in block.candidates:
            gate = _Gate(mixture, row, block.candidates.index(SKIP))
            _insert_gate(net, branches[block.layers[0]], f"dnas_gate{row}", gate)
    net.recompile()
    return net


class MixedLayer(nn.Module):
    """The sum of share x layer(PACT(x), DoReFa(w)) over the candidates. The layer is linear, so
    candidates that read the same activations cost one product, with their weights mixed."""

    def __init__(self, layer: Any, block: Block, mixture: Mixture, row: int) -> None:
        super().__init__()
        self.layer, self.mixture, self.row = layer, mixture, row
        self.columns = [i for i, each in enumerate(block.candidates) if each != SKIP]
        self.candidates = [block.candidates[i] for i in self.columns]
        self.weights, self.reads = (
            nn.ModuleDict({str(bits): kind(bits) for bits in widths if bits != FLOAT})
            for kind, widths in zip(
                (DoReFaQuantizer, PACTQuantizer), zip(*self.candidates, strict=True), strict=True
            )
        )

    def forward(self, x: Tensor) -> Tensor:
        shares = self.mixture.shares[self.row, self.columns]
        shares = shares / shares.sum().clamp(min=1e-12)  # given that the block is not skipped
        mixed: dict[int, Tensor] = {}
        for share, (weights, reads) in zip(shares, self.candidates, strict=True):
            term = share * _apply(self.weights, weights, self.layer.weight)
            mixed[reads] = mixed[reads] + term if reads in mixed else term
        product = getattr(self.layer, "_conv_forward", functional.linear)
        first, *others = (
            product(_apply(self.reads, reads, x), weight, None if i else self.layer.bias)
            for i, (reads, weight) in enumerate(mixed.items())
        )
        return sum(others, first)


def _apply(quantizers: nn.ModuleDict, bits: int, x: Tensor) -> Tensor:
    return x if bits == FLOAT else quantizers[str(bits)](x)[0]


class _Gate(nn.Module):
    """Takes the share of skipping off a residual branch."""

    def __init__(self, mixture: Mixture, row: int, column: int) -> None:
        super().__init__()
        self.mixture, self.row, self.column = mixture, row, column

    def forward(self, x: Tensor) -> Tensor:
        return x * (1 - self.mixture.shares[self.row, self.column])


def _insert_gate(net: fx.GraphModule, branch: Branch, name: str, gate: nn.Module) -> None:
    net.add_submodule(name, gate)
    with net.graph.inserting_before(branch.sum):
        branch.sum.replace_input_with(branch.result, net.graph.call_module(name, (branch.result,)))
