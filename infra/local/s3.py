"""SeaweedFS as an S3 server with random keys and one bucket."""

import json
import secrets
from contextlib import closing, suppress
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from infra.local.machine import Machine
from infra.local.network import LOOPBACK, find_free_port

BUCKET = "veilmatch"
REGION = "us-east-1"
SERVICES = ("master", "volume", "filer", "s3")


class S3Server:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.access_key, self.secret_key = secrets.token_hex(10).upper(), secrets.token_hex(20)
        self._ports = {
            f"{service}.{port_option}": find_free_port()
            for service in SERVICES
            for port_option in ("port", "port.grpc")
        }
        for service in SERVICES:  # these socket paths are not configurable
            port = self._ports[f"{service}.port.grpc"]
            machine.scratch.register_for_cleanup(Path(f"/tmp/seaweedfs-{service}-grpc-{port}.sock"))
        self.url = f"http://{machine.host.address}:{self._ports['s3.port']}"
        self.variables = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start(self) -> None:
        directory = self.machine.folder
        keys = {"accessKey": self.access_key, "secretKey": self.secret_key}
        user = {"name": "owner", "credentials": [keys], "actions": ["Admin"]}
        (directory / "s3.json").write_text(json.dumps({"identities": [user]}))
        options = self._ports | {
            "dir": directory / "work",
            "ip": LOOPBACK,  # only S3 authenticates, so other services stay on loopback
            "ip.bind": LOOPBACK,
            "master.telemetry": "false",
            "master.electionTimeout": "1s",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 1000,
            "filer.localSocket": self.machine.temporary_directory / "filer.sock",
            "s3": "true",
            "s3.config": directory / "s3.json",
            "s3.ip.bind": self.machine.host.address,
            "s3.localSocket": self.machine.temporary_directory / "s3.sock",
            "s3.iam": "false",
            "s3.port.iceberg": 0,
        }
        flags = [f"-{name}={value}" for name, value in options.items()]
        self.machine.start(["weed", "-logtostderr", "server", *flags], {})

    def wait_until_ready(self) -> None:
        self.machine.wait_until(
            lambda: (
                self.machine.is_listening(self._ports["s3.port"])
                and self.machine.host.call(self._is_writable)
            )
        )

    def _is_writable(self) -> bool:
        """Try a write: the port opens several seconds before a volume is writable."""
        client = boto3.Session(self.access_key, self.secret_key, region_name=REGION).client(
            "s3",
            endpoint_url=self.url,
            config=Config(
                proxies={}, read_timeout=10, retries={"max_attempts": 0}, defaults_mode="legacy"
            ),
        )
        with closing(client), suppress(BotoCoreError, ClientError):
            if not client.list_buckets().get("Buckets"):
                client.create_bucket(Bucket=BUCKET)
            client.put_object(Bucket=BUCKET, Key=".ready", Body=bytes(4096))
            client.delete_object(Bucket=BUCKET, Key=".ready")
            return True
        return False
