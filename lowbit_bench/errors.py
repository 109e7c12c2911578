"""Errors that a user can act on. The CLI prints these without a traceback."""


class LowbitError(Exception):
    """Bad input or a missing resource. The message names the cause and, if known, the fix."""


class Infeasible(LowbitError):
    """This setting cannot work (it diverges, or passes a cap). The search learns from it."""


class Unsupported(Infeasible):
    """The model holds an operation that the integer graph or a target cannot express."""


class TargetUnavailable(LowbitError):
    """A device cannot be reached now. The model is kept and can be measured later."""


def is_out_of_memory(error: Exception) -> bool:
    """PyTorch's CPU allocator and CUDA's libraries have no exception class of their own."""
    signs = ("can't allocate memory", "out of memory", "_ALLOC_FAILED")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)
