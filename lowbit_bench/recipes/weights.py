"""Trained weights as safetensors, and back into a model."""

import operator
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import Size, Tensor, nn

from lowbit_bench.errors import LowbitError
from lowbit_bench.models.masks import adopt_masks, set_mask, weighted_layers
from lowbit_bench.models.surgery import own_tensors, replace_tensors


def weights_bytes(model: nn.Module) -> bytes:
    # Copies, because safetensors refuses tensors that share memory.
    state = {name: value.cpu().contiguous().clone() for name, value in model.state_dict().items()}
    return safetensors.torch.save(state)


def load_weights(model: nn.Module, weights: str | Path | bytes) -> nn.Module:
    """Loads exported weights into a freshly built model, whose layers shrink to the stored shapes
    and take on the stored masks. Returns that model."""
    try:
        stored = weights if isinstance(weights, bytes) else Path(weights).read_bytes()
        state = safetensors.torch.load(stored)
    except (OSError, SafetensorError) as error:
        raise LowbitError(f"Cannot read the weights: {error}") from error
    return load_state(model, state)


def load_state(model: nn.Module, state: dict[str, Tensor]) -> nn.Module:
    device = next(model.parameters()).device
    adopt_masks(model)
    layers = weighted_layers(model)
    for name, layer in model.named_modules():
        prefix = f"{name}." if name else ""
        _fit_shapes(layer, state, prefix)
        if name in layers and f"{prefix}weight_mask" in state:
            set_mask(layer, state[f"{prefix}weight_mask"])
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        raise LowbitError(f"The weights are not those of this model. {error}") from error
    return model.to(device)  # Brevitas rebuilt its quantisers on the CPU


def _fit_shapes(layer: nn.Module, state: dict[str, Tensor], prefix: str) -> None:
    own = own_tensors(layer)
    stored = {key: state[prefix + key] for key in own if prefix + key in state and own[key].ndim}
    shapes = [(value.shape, own[key].shape) for key, value in stored.items()]
    if all(_can_shrink(old, new) for new, old in shapes) and any(new != old for new, old in shapes):
        replace_tensors(layer, stored)


def _can_shrink(old: Size, new: Size) -> bool:
    """Pruning only removes channels; any other difference is left for loading to report."""
    return len(new) == len(old) and new[2:] == old[2:] and all(map(operator.le, new, old))
