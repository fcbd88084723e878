"""Networking for simulated machines: shared loopback, or one network namespace each."""

import os
import random
import socket
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

LOOPBACK = "127.0.0.1"
SUBNET = "10.213.0"  # reachable only from the cluster's own namespaces
# Below Linux's ephemeral range, so that outgoing connections cannot take a stopped server's port.
_CANDIDATE_PORTS = random.SystemRandom().sample(range(20_000, 32_000), 12_000)


def find_free_port() -> int:
    while True:
        with suppress(OSError), socket.socket() as probe:
            probe.bind((LOOPBACK, port := _CANDIDATE_PORTS.pop()))
            return port


class Host:
    """The host's loopback interface."""

    address = LOOPBACK
    interface = "lo"
    command_prefix: tuple[str, ...] = ()  # prepended to commands that run on this host

    def call[T](self, function: Callable[[], T]) -> T:
        return function()

    def close(self) -> None:
        pass


class Namespace(Host):
    """An anonymous network namespace, which the kernel removes when its last process exits."""

    interface = "eth0"

    def __init__(self, address: str = LOOPBACK) -> None:
        self.address = address
        self._process = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd="/",
            start_new_session=True,
        )
        # Until it prints a line, the process may still be in the host's namespace.
        if not (self._process.stdout and self._process.stdout.readline()):
            raise RuntimeError("`unshare --net` failed.")
        self.pid = self._process.pid
        self._path = Path(f"/proc/{self.pid}/ns/net")
        self.command_prefix = ("nsenter", f"--net={self._path}")
        self.run_ip_commands("link set dev lo up")

    def run_ip_commands(self, *commands: str) -> None:
        batch = "\n".join(commands) + "\n"
        subprocess.run(
            [*self.command_prefix, "ip", "-batch", "-"], input=batch, text=True, check=True
        )

    def call[T](self, function: Callable[[], T]) -> T:
        def call_in_namespace() -> T:  # setns affects only the calling thread
            with self._path.open("rb") as namespace:
                os.setns(namespace, os.CLONE_NEWNET)
            return function()

        executor = ThreadPoolExecutor(1)
        try:
            return executor.submit(call_in_namespace).result()
        finally:
            executor.shutdown(wait=False)

    def close(self) -> None:
        if self._process.returncode is None:
            self._process.communicate()


class Bridge(Namespace):
    """A bridge in its own namespace, with no route to the host or the internet."""

    def __init__(self) -> None:
        super().__init__()
        self._host_numbers = count(1)
        self.run_ip_commands("link add name switch type bridge", "link set dev switch up")

    def add_host(self) -> Namespace:
        number = next(self._host_numbers)
        host = Namespace(f"{SUBNET}.{number}")
        self.run_ip_commands(
            f"link add name port{number} type veth peer name eth0 netns {host.pid}",
            f"link set dev port{number} master switch up",
        )
        host.run_ip_commands(f"address add {host.address}/24 dev eth0", "link set dev eth0 up")
        return host


def can_create_namespaces() -> bool:
    script = (
        "nsenter --net=/proc/self/ns/net mount -t tmpfs none /tmp"
        " && ip link add name switch type bridge && ip link add name port type veth"
    )
    command = ["unshare", "--net", "--mount", "--uts", "sh", "-c", script]
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False
