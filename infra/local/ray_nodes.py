"""Ray nodes on simulated machines, with token authentication and no telemetry."""

import json
import secrets
import sys
from collections.abc import Mapping
from pathlib import Path

from infra.local.machine import Machine
from infra.local.network import LOOPBACK, find_free_port

OBJECT_STORE_BYTES = 256 * 2**20
HEALTH_CHECK_CONFIG = {
    "health_check_period_ms": 1000,
    "health_check_timeout_ms": 2000,
    "health_check_failure_threshold": 5,
}


class RayNodes:
    def __init__(self, head: Machine, credentials: Mapping[str, str]) -> None:
        self._head = head
        self._port, self._jobs_port, self._agent_port = (
            find_free_port(),
            find_free_port(),
            find_free_port(),
        )
        self.url = f"http://{head.host.address}:{self._jobs_port}"
        self.variables = {
            **credentials,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",  # otherwise the head sends an opt-out report
            "RAY_worker_niceness": "0",  # at the default of 15, a busy host starves workers
            # Despite its name, 0 keeps Ray on loopback on Linux too.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0" if head.host.address == LOOPBACK else "1",
        }

    def start_head(
        self, cpu_count: int, autoscaling_config: Path | None, variables: Mapping[str, str]
    ) -> None:
        head = self._head
        # Without this file in its home directory, the head queries cloud metadata endpoints.
        (head.folder / "home/ray_bootstrap_config.yaml").write_text("{}")
        options = _build_node_options(head, cpu_count) | {
            "port": self._port,
            "include_dashboard": "true",
            "dashboard_host": head.host.address,
            "dashboard_port": self._jobs_port,
            "dashboard_agent_listen_port": self._agent_port,
            "ray_client_server_port": find_free_port(),
            "system_config": json.dumps(HEALTH_CHECK_CONFIG),
        }
        if autoscaling_config:
            options["autoscaling_config"] = autoscaling_config
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        metric_ports = {
            f"{component}_METRIC_PORT": str(find_free_port())
            for component in ("DASHBOARD", "AUTOSCALER")
        }
        head.start(
            ["ray", "start", "--head", *flags], self.variables | metric_ports | dict(variables)
        )
        head.wait_until(lambda: head.has_succeeded() and head.is_listening(self._agent_port))

    def launch_worker(self, worker: Machine, variables: Mapping[str, str]) -> None:
        """Start a node with one CPU, without waiting for it."""
        options = _build_node_options(worker, cpu_count=1) | {
            "gcs_address": f"{self._head.host.address}:{self._port}",
            "dashboard_agent_listen_port": find_free_port(),
        }
        script = Path(__file__).with_name("start_worker.py")
        command = [sys.executable, "-P", str(script), json.dumps(options)]
        worker.start(command, self.variables | dict(variables))

    def start_workers(self, *workers: Machine) -> None:
        for worker in workers:
            self.launch_worker(worker, {})
        for worker in workers:
            worker.wait_until(worker.has_succeeded)


def _build_node_options(machine: Machine, cpu_count: int) -> dict[str, object]:
    return {
        "node_ip_address": machine.host.address,
        "node_name": machine.name,
        "num_cpus": cpu_count,
        "num_gpus": 0,
        "object_store_memory": OBJECT_STORE_BYTES,
        "temp_dir": str(machine.temporary_directory / "ray"),
        "min_worker_port": 0,  # any free port
        "max_worker_port": 0,
    }
