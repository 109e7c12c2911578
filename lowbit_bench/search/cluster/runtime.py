"""Starts or joins Ray, with defaults that open nothing to the network and leave nothing behind."""

import logging
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from lowbit_bench.errors import LowbitError
from lowbit_bench.search.cluster import janitor

_LOCAL = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this is what binds loopback and skips the search for the node's address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # a worker that has no GPU sees none
}
_LONGEST_TEMP_DIR = 20  # Ray adds 70 bytes, and a socket's path may have 107


@contextmanager
def connected(address: str | None, cpus: int, gpus: int) -> Iterator[None]:
    """A Ray that the caller has started already is used, and left running."""
    with ExitStack() as stack:
        ray = _import_ray()
        from ray._private import ray_constants

        # Under `uv run`, Ray would upload the whole working folder.
        stack.enter_context(patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        if not ray.is_initialized():
            stack.enter_context(patch("ray._private.worker.print_to_stdstream", _to_log))
            for module in ("_raylet", "_private.external_storage"):
                # A model may be training in this process, and drawing from the shared generator.
                stack.enter_context(patch(f"ray.{module}.random", random.Random()))
            with _keeping_sigterm():
                if address:
                    _join(address)
                    stack.callback(ray.shutdown)
                else:
                    stack.enter_context(_local(cpus, gpus))
        yield


def _to_log(message: dict[str, Any], ignore_prefix: bool) -> None:
    """Ray prints its notes on lost workers and nodes, whatever its logging options."""
    logging.getLogger("ray").warning("\n".join(message["lines"]))


def _import_ray() -> Any:
    logger = logging.getLogger("ray")
    handlers = list(logger.handlers)
    import ray

    logger.handlers = handlers  # the import adds one for stderr
    return ray


@contextmanager
def loopback_only() -> Iterator[None]:
    """While this holds, nodes start on loopback and without the services that we do not use.

    Ray's API server runs even with the dashboard and usage statistics off, and asks the cloud
    metadata addresses which cloud it is on. No option turns it off.
    """
    from ray._private import node, ray_constants, utils

    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, _LOCAL))
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        # As if Ray's extras were missing: its agent then serves less, and starts sooner.
        stack.enter_context(patch.object(utils, "get_dashboard_dependency_error", ImportError))
        for service in ("start_api_server", "start_monitor", "start_log_monitor"):
            stack.enter_context(patch.object(node.Node, service, lambda *args, **kwargs: None))
        yield


@contextmanager
def _local(cpus: int, gpus: int) -> Iterator[None]:
    import ray

    parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    parent = parent if len(os.fsencode(parent)) <= _LONGEST_TEMP_DIR else "/tmp"
    folder = tempfile.mkdtemp(prefix="lb-", dir=parent)
    command = [sys.executable, "-P", janitor.__file__, folder]
    with (
        subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, start_new_session=True
        ) as process,
        loopback_only(),
    ):
        try:
            ray.init(
                address="local",  # or Ray would join any cluster that it finds
                num_cpus=cpus,
                num_gpus=gpus,
                resources={"TPU": 0},  # finding TPUs involves the cloud's metadata server
                include_dashboard=False,
                log_to_driver=False,
                configure_logging=False,
                _temp_dir=folder,
            )
            assert process.stdin
            process.stdin.write(b"\n")
            yield
        finally:
            ray.shutdown()


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address=address, log_to_driver=False, configure_logging=False)
    except ray.exceptions.AuthenticationError:
        raise LowbitError(
            f"The Ray cluster at {address} did not get its token. Set $RAY_AUTH_TOKEN to the "
            "content of ~/.ray/auth_token on the head node, or copy that file here."
        ) from None
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise LowbitError(
            f"Cannot join the Ray cluster at {address}: {error}. Run this on one of its nodes, "
            "or through `ray job submit`."
        ) from None


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """`ray.init` sets two handlers of its own: one exits in silence, one prints a C++ stack."""
    handler = signal.getsignal(signal.SIGTERM)
    with patch("ray._private.utils.set_sigterm_handler"):
        yield
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)
