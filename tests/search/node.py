"""One Ray node on loopback, until it is killed: `node.py FOLDER CPUS [HEAD_ADDRESS]`."""

import signal
import sys
from contextlib import suppress

import psutil

from lowbit_bench.search.cluster.runtime import loopback_only


def serve(folder, cpus, head=None):
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
    role = {"gcs_address": head} if head else {"temp_dir": folder, "_system_config": quick}
    with loopback_only():
        params = RayParams(
            num_cpus=int(cpus),
            num_gpus=int(cpus),
            resources={"TPU": 0},
            object_store_memory=100 * 2**20,
            include_dashboard=False,
            node_manager_port=0,
            min_worker_port=0,
            max_worker_port=0,
            dashboard_agent_listen_port=0,
            **role,
        )
        node = Node(params, head=not head)
    print(f"address {node.gcs_address}", flush=True)
    signal.pause()


def family(process):
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def end(process):
    """Kills a process that we started, and all that it started."""
    for each in family(process):
        with suppress(psutil.NoSuchProcess):
            each.kill()


if __name__ == "__main__":
    serve(*sys.argv[1:])
