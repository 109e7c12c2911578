"""One Ray node on loopback, until it is killed: `node.py FOLDER [HEAD_ADDRESS]`."""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

from lowbit_bench.search.cluster.runtime import loopback_only

folder, *head = sys.argv[1:]
quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
role = {"gcs_address": head[0]} if head else {"temp_dir": folder, "_system_config": quick}
with loopback_only():
    params = RayParams(
        num_cpus=1,
        num_gpus=1,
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
