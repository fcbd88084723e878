"""`start_worker.py RAY_PARAMS_JSON` starts a worker node, as `ray.cluster_utils` does, and exits.

`ray start --address` is unsuitable: it replaces a loopback address with the external address.
"""

import json
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

if __name__ == "__main__":
    Node(
        RayParams(**json.loads(sys.argv[1])), head=False, shutdown_at_exit=False, spawn_reaper=False
    )
