"""A Ray cluster and an S3 server on this Linux machine, for testing jobs and fault recovery."""

import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import count
from pathlib import Path
from typing import Any, Self

import click
import psutil

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from infra.local.cloud import LocalCloud
from infra.local.machine import Machine
from infra.local.network import Bridge, Host, can_create_namespaces
from infra.local.ray_nodes import RayNodes
from infra.local.s3 import BUCKET, S3Server
from infra.local.scratch import ScratchDirectory

type Command = Sequence[str | Path]


class LocalCluster:
    """A context manager that runs a cluster in a temporary subdirectory of `parent_directory`.

    `isolated` is true if each machine has its own network and mount namespaces, which needs
    privileges and `loopback=False`. Entering raises RuntimeError if a service does not start.

    With `max_workers`, Ray's autoscaler adds up to that many workers, which are in `cloud`.
    """

    bucket = BUCKET

    def __init__(
        self,
        parent_directory: str | Path,
        workers: int = 2,
        *,
        head_cpus: int = 0,
        loopback: bool = False,
        max_workers: int = 0,
        idle_timeout_seconds: float = 60,
    ) -> None:
        if max_workers and (workers or head_cpus):
            raise ValueError("max_workers requires workers=0 and head_cpus=0.")
        self.cloud: LocalCloud | None = None
        self._max_workers, self._idle_timeout_seconds = max_workers, idle_timeout_seconds
        self.isolated = not loopback and can_create_namespaces()
        self.workers: list[Machine] = []
        self._parent_directory = Path(parent_directory)
        self._initial_worker_count, self._head_cpus = workers, head_cpus
        self._worker_names = (f"worker-{number}" for number in count(1))
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        if not shutil.which("weed"):
            raise RuntimeError("SeaweedFS's `weed` is not on PATH. conda-forge has it: seaweedfs.")
        try:
            self._start()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def secrets(self) -> tuple[str, str]:
        """The S3 access key and secret key."""
        return self._s3.access_key, self._s3.secret_key

    @property
    def environment(self) -> dict[str, str]:
        """The workstation's variables. If `isolated`, their addresses work only through `run`."""
        return self.workstation.environment | self._client_variables

    def run(
        self, args: Command, *, env: Mapping[str, str] | None = None, **options: Any
    ) -> subprocess.CompletedProcess[Any]:
        """`subprocess.run` on the workstation."""
        command = [*self.workstation.host.command_prefix, *args]
        return subprocess.run(command, env=self.environment if env is None else env, **options)

    def popen(
        self, args: Command, *, env: Mapping[str, str] | None = None, **options: Any
    ) -> subprocess.Popen[Any]:
        """`subprocess.Popen` on the workstation. The process is killed when the cluster exits."""
        command = [*self.workstation.host.command_prefix, *args]
        process = subprocess.Popen(command, env=self.environment if env is None else env, **options)
        self._cleanup.callback(_kill_process_tree, process)
        return process

    def add_worker(self) -> Machine:
        worker = self._create_machine(next(self._worker_names))
        self._ray.start_workers(worker)
        self.workers.append(worker)
        return worker

    def lose(self, node: Machine) -> None:
        """Simulate a node failure: kill its processes and delete its directory."""
        node.destroy()
        self.workers = [worker for worker in self.workers if worker is not node]

    def stop_s3(self) -> None:
        self._s3.machine.kill()

    def start_s3(self) -> None:
        """Restart S3 with the same address and data, and wait until it accepts writes."""
        self._s3.start()
        self._s3.wait_until_ready()

    def write_launcher(self) -> Path:
        """Write a shell script equivalent to `run`, so that no credential has to be printed."""
        variables = self.workstation.variables | self._client_variables
        lines = [
            "#!/bin/sh",
            *(
                f"unset {name}"
                for name in self.workstation.excluded_variables
                if name.isidentifier()
            ),
            *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
            f'exec {shlex.join(self.workstation.host.command_prefix)} "$@"\n',
        ]
        script = self.workstation.folder / "run"
        script.touch(0o700)
        script.write_text("\n".join(lines))
        return script

    @property
    def _client_variables(self) -> dict[str, str]:
        return self._ray.variables | {"RAY_ADDRESS": self._ray.url}

    def _start(self) -> None:
        self._scratch = self._cleanup.enter_context(
            closing(ScratchDirectory(self._parent_directory))
        )
        self._bridge = self._cleanup.enter_context(closing(Bridge())) if self.isolated else None
        self.workstation = self._create_machine("workstation")
        self._s3 = S3Server(self._create_machine("s3"))
        self._s3.start()
        self.head = self._create_machine("head")
        self._ray = RayNodes(self.head, self._s3.variables)
        if self._max_workers:
            cloud = self.cloud = LocalCloud(
                self.head, self._max_workers, self._idle_timeout_seconds
            )
            self._ray.start_head(self._head_cpus, cloud.config_file, cloud.head_variables)
            self._cleanup.enter_context(closing(cloud)).start(self._ray, self._build_machine)
        else:
            self._ray.start_head(self._head_cpus, None, {})
        self.workers = [
            self._create_machine(next(self._worker_names))
            for _ in range(self._initial_worker_count)
        ]
        self._ray.start_workers(*self.workers)
        self._s3.wait_until_ready()

    def _build_machine(self, name: str) -> Machine:
        return Machine(name, self._scratch, self._bridge.add_host() if self._bridge else Host())

    def _create_machine(self, name: str) -> Machine:
        machine = self._build_machine(name)
        self._cleanup.callback(machine.destroy)
        return machine


def _kill_process_tree(process: subprocess.Popen[Any]) -> None:
    if process.poll() is None:
        for member in [process, *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


@click.command(help=__doc__)
@click.option("--workers", type=click.IntRange(0, 64), default=2, show_default=True)
@click.option("--autoscale", is_flag=True, help="Start workers on demand, up to --workers.")
@click.option("--head-cpus", type=click.IntRange(0), default=0, help="CPUs for tasks on the head.")
@click.option("--loopback", is_flag=True, help="Use no namespaces, even where they are allowed.")
@click.option(
    "--folder",
    "parent_directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=tempfile.gettempdir,
    help="Parent directory of the cluster's temporary files.",
)
def main(
    workers: int, autoscale: bool, head_cpus: int, loopback: bool, parent_directory: Path
) -> None:
    if autoscale and (head_cpus or not workers):
        raise click.UsageError("--autoscale requires --head-cpus 0 and --workers 1 or more.")
    workers, max_workers = (0, workers) if autoscale else (workers, 0)
    click.echo("Starting SeaweedFS and Ray.")
    try:
        with (
            suppress(KeyboardInterrupt),
            LocalCluster(
                parent_directory,
                workers,
                head_cpus=head_cpus,
                loopback=loopback,
                max_workers=max_workers,
            ) as cluster,
        ):
            launcher = shlex.quote(str(cluster.write_launcher()))
            network_mode = "in network namespaces" if cluster.isolated else "on loopback"
            click.echo(
                f"The cluster is up, {network_mode}. In a workspace, set resources.storage to "
                f"s3://{cluster.bucket}/study, then:\n\n"
                f"  {launcher} ray job submit --working-dir . -- veilmatch job\n"
                f"  {launcher} veilmatch pull\n\n"
                "Ctrl-C stops the cluster and deletes its data."
            )
            while True:
                signal.pause()
    except (RuntimeError, OSError) as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
