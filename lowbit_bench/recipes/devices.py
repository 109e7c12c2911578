"""Where training runs, and in which precision."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lowbit_bench.errors import Infeasible, is_out_of_memory

_MIN_WEIGHTS_FOR_BF16 = 30_000  # in smaller dense nets, a CPU's casts cost more than they save
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """By default glibc hands each step's tensors back to the kernel, and pays for new pages."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # the most that it allows
        mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)


@contextmanager
def cpu_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def pick_device() -> torch.device:
    """The CUDA GPU that this process may use, else the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def training_dtype(model: nn.Module, device: torch.device) -> torch.dtype:
    """The type of matrix products in training. Weights and evaluation stay in float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    large = sum(p.numel() for p in model.parameters()) >= _MIN_WEIGHTS_FOR_BF16
    native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native and (large or has_convolutions(model)) else torch.float32


@torch.no_grad()
def prefer_channels_last(model: nn.Module, example: Tensor) -> None:
    """Convolutions train faster in that layout, but a forward() with `.view` cannot take it."""
    if not has_convolutions(model):
        return
    with _ViewWatch() as watch:
        model.eval()(example)
    model.train()
    unsafe = watch.viewed or any(map(_overruns_in_channels_last, model.modules()))
    set_layout(model, torch.contiguous_format if unsafe else torch.channels_last)


def _overruns_in_channels_last(layer: nn.Module) -> bool:
    """oneDNN writes past a buffer for the weight gradient of a strided 1 x 1 convolution that has
    fewer inputs than a vector has lanes: https://github.com/uxlfoundation/oneDNN/issues/6035."""
    if not isinstance(layer, nn.Conv2d) or layer.weight.is_cuda:
        return False
    return layer.kernel_size == (1, 1) and layer.stride != (1, 1) and layer.weight.shape[1] < 16


class _ViewWatch(TorchFunctionMode):
    viewed = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.view, Tensor.view_as) and args[0].ndim == 4:
            self.viewed = True
        return func(*args, **kwargs or {})


def set_layout(model: nn.Module, layout: torch.memory_format) -> None:
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.to(memory_format=layout)


def has_convolutions(model: nn.Module) -> bool:
    return any(isinstance(layer, nn.Conv1d | nn.Conv2d) for layer in model.modules())


@contextmanager
def running_on(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Holds the model on `device` for a while, with repeatable convolutions in true float32."""
    home = next(model.parameters(), torch.empty(0)).device
    try:
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            model.to(device)
            yield
    except (RuntimeError, MemoryError) as error:
        if not (isinstance(error, torch.OutOfMemoryError) or is_out_of_memory(error)):
            raise
        advice = "Try a smaller model or batch_size."
        raise Infeasible(f"Out of memory on {device}. {advice}") from error
    finally:
        model.to(home)
        if home != device:
            torch.cuda.empty_cache()  # other trials may share this GPU
