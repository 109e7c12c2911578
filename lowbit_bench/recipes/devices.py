"""Where training runs, and in which precision."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from lowbit_bench.errors import Infeasible, is_out_of_memory
from lowbit_bench.recipes.convolutions import allow_bfloat16, has_convolutions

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


def training_dtype(model: nn.Module, example: Tensor) -> torch.dtype:
    """The type of matrix products in training. Weights and evaluation stay in float32."""
    if example.is_cuda:
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    if not (example.is_cpu and torch.cpu.get_capabilities().get("avx512_bf16", False)):
        return torch.float32
    if has_convolutions(model):
        return torch.bfloat16 if allow_bfloat16(model, example) else torch.float32
    large = sum(p.numel() for p in model.parameters()) >= _MIN_WEIGHTS_FOR_BF16
    return torch.bfloat16 if large else torch.float32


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
