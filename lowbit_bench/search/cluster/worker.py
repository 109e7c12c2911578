"""The process at the far end: it holds one sweep and its data, and runs tasks on them."""

import gc
import io
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr, redirect_stdout
from importlib.metadata import version
from typing import Any

from lowbit_bench.lazy import collector_paused

with collector_paused():
    import numpy as np
    import ray
    import torch
    from filelock import FileLock

    from lowbit_bench.data import mapped
    from lowbit_bench.search.cluster import shipping
    from lowbit_bench.search.cluster.watchdog import watched
    from lowbit_bench.search.failures import attempt
    from lowbit_bench.search.trial import hardware

_OUTPUT_KEPT = 20_000  # characters of a task's prints, for the log


class Worker:
    def __init__(self) -> None:
        gc.freeze()  # the libraries' objects need never be searched for garbage

    def greet(self, files: Sequence[str]) -> dict[str, Any]:
        """Where this is, and which of the data set's files it lacks."""
        found = hardware()
        return {
            "node": ray.get_runtime_context().get_node_id(),
            "machine": (found["cpu"], found.get("gpu")),
            "version": version("lowbit-bench"),
            "lacks": [key for key in files if not mapped.path(key).exists()],
        }

    def receive(self, key: str, shape: tuple[int, ...], dtype: np.dtype, chunks: list[Any]) -> None:
        """Saves a split that is too large for memory, once for all workers of this node."""
        with FileLock(mapped.folder() / f"{key}.lock"):
            if not mapped.path(key).exists():
                mapped.save((ray.get(chunk) for chunk in chunks), shape, dtype)

    def set_up(
        self,
        sources: Mapping[str, shipping.Source],
        path: Sequence[str],
        data: Any,
        sweep: bytes,
        threads: int,
    ) -> Any:
        def load() -> None:
            torch.set_num_threads(threads)
            sys.meta_path.insert(0, shipping.Importer(sources))
            sys.path.extend(path)
            self.shared = shipping.pieces_of(data)
            self.shared.append(shipping.loads(sweep, self.shared))

        return attempt(load)

    def run(self, task: bytes) -> tuple[Any, str]:
        """The task's result, and what it printed."""
        output = io.StringIO()
        with redirect_stdout(output), redirect_stderr(output), watched():
            result = attempt(lambda: shipping.loads(task, self.shared)())
        return result, output.getvalue()[-_OUTPUT_KEPT:]
