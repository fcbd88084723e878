"""The node provider that Ray's autoscaler loads on the head of a local cluster.

An instance is a file of its tags in the provider's `directory`. `LocalCloud` runs a machine for
each worker's file.
"""

import json
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from ray.autoscaler.node_provider import NodeProvider

from infra.local.network import LOOPBACK


class FileNodeProvider(NodeProvider):
    def __init__(self, provider_config: dict[str, Any], cluster_name: str) -> None:
        super().__init__(provider_config, cluster_name)
        self.directory = Path(provider_config["directory"])

    def non_terminated_nodes(self, tag_filters: dict[str, str]) -> list[str]:
        node_ids = (file.stem for file in self.directory.glob("*.json"))
        return [each for each in node_ids if tag_filters.items() <= self.node_tags(each).items()]

    def node_tags(self, node_id: str) -> dict[str, str]:
        with suppress(FileNotFoundError):
            return json.loads(self._get_file(node_id).read_bytes())
        return {}

    def is_running(self, node_id: str) -> bool:
        return self._get_file(node_id).exists()

    def is_terminated(self, node_id: str) -> bool:
        return not self.is_running(node_id)

    def internal_ip(self, node_id: str) -> str:
        return LOOPBACK

    def create_node(self, node_config: dict[str, Any], tags: dict[str, str], count: int) -> None:
        for _ in range(count):
            file = self._get_file(f"worker-{uuid.uuid4().hex[:8]}")
            file.with_suffix(".tmp").write_text(json.dumps(tags))
            file.with_suffix(".tmp").rename(file)

    def terminate_node(self, node_id: str) -> None:
        self._get_file(node_id).unlink(missing_ok=True)

    def _get_file(self, node_id: str) -> Path:
        return self.directory / f"{node_id}.json"
