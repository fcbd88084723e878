"""The local cluster's machines, with shell commands in place of Ray and SeaweedFS."""

import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest

from infra.local.machine import Machine
from infra.local.network import Bridge, Host, can_create_namespaces
from infra.local.scratch import ScratchDirectory
from infra.local_cluster import LocalCluster

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the local cluster needs Linux")
DAEMON_COMMAND = ["sh", "-c", "setsid sleep 600 &"]
PARENT_SCRIPT = f"""
import sys
from pathlib import Path
from infra.local.machine import Host, Machine, ScratchDirectory
machine = Machine("first", ScratchDirectory(Path(sys.argv[1])), Host())
machine.start({DAEMON_COMMAND}, {{}})
machine.wait_until(machine.has_succeeded)
print(machine.processes()[0].pid, machine.temporary_directory.parent, flush=True)
input()
"""


@pytest.fixture
def create_machine(tmp_path):
    with ExitStack() as stack:
        scratch = stack.enter_context(closing(ScratchDirectory(tmp_path / "a b")))

        def create(name="first", host=None):
            machine = Machine(name, scratch, host or Host())
            stack.callback(machine.destroy)
            return machine

        yield create


def run_command(machine, *command):
    machine.start(command, {})
    machine.wait_until(machine.has_succeeded)
    return machine.log_path.read_text()


def test_destroy_kills_daemons_and_removes_directory(create_machine):
    first, second = create_machine(), create_machine("second")
    run_command(first, *DAEMON_COMMAND)
    run_command(second, *DAEMON_COMMAND)
    [daemon] = first.processes()
    first.destroy()
    assert not daemon.is_running()
    assert not first.folder.exists()
    assert len(second.processes()) == 1


def test_killed_parent_leaves_no_processes_or_files(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", PARENT_SCRIPT, tmp_path],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as parent:
        pid, link_directory = parent.stdout.readline().split()
        daemon = psutil.Process(int(pid))
        assert any(tmp_path.iterdir())
        parent.kill()
    deadline = time.monotonic() + 30
    while any(tmp_path.iterdir()) or Path(link_directory).exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert not daemon.is_running()


def test_start_failure_includes_log_tail(create_machine):
    with pytest.raises(RuntimeError, match=r"(?s)first did not start.*disk full"):
        run_command(create_machine(), "sh", "-c", "echo disk full; exit 3")


def test_caller_credentials_are_not_inherited(create_machine, monkeypatch):
    for name in ("AWS_SESSION_TOKEN", "RAY_ADDRESS", "https_proxy", "HOME"):
        monkeypatch.setenv(name, "caller-value")
    assert "caller-value" not in run_command(create_machine(), "env")


def test_isolated_machines_share_network_but_not_directories(create_machine):
    if not can_create_namespaces():
        pytest.skip("this user cannot create network and mount namespaces")
    interfaces = socket.if_nameindex()
    with closing(Bridge()) as bridge:
        first, second = (
            create_machine("first", bridge.add_host()),
            create_machine("second", bridge.add_host()),
        )
        assert run_command(first, "ls", first.folder.parent).split() == ["first"]
        with second.host.call(lambda: socket.create_server((second.host.address, 0))) as server:
            first.host.call(lambda: socket.create_connection(server.getsockname(), 10)).close()
        assert socket.if_nameindex() == interfaces


def test_missing_seaweedfs_raises(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RuntimeError, match="`weed` is not on PATH"), LocalCluster(tmp_path):
        pass
