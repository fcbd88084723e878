"""Jobs return the same results on threads as on Ray workers."""

import subprocess
import sys

SCRIPT = """
import os
from veilmatch_pipelines.execution.executor import get_executor
from veilmatch_pipelines.params.schema import ResourceSettings
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
get_executor().start(ResourceSettings(gpus=0))
import torch
from veilmatch.errors import DataError
from veilmatch_pipelines.execution.parallel import run_jobs
from veilmatch_pipelines.execution.resources import Resources

def task(seed):
    import torch
    assert os.environ["OMP_WAIT_POLICY"] == "PASSIVE"
    if seed < 0:
        raise DataError("no such seed")
    values = torch.randn(40, 2**14, generator=torch.Generator().manual_seed(seed))
    return os.getpid(), torch.get_num_threads(), (values @ values.T).sum().item()

thread_count, resources = torch.get_num_threads(), Resources(2, 0, 1, ())
jobs = [(seed,) for seed in range(5)]
on_threads, on_ray = (run_jobs(task, jobs, resources, limit) for limit in (5, 4))
assert {result[0] for result in on_threads} == {os.getpid()}
assert os.getpid() not in {result[0] for result in on_ray}
assert [result[1:] for result in on_threads] == [result[1:] for result in on_ray]
assert len({result[2] for result in on_threads}) == 5
try:
    run_jobs(task, [(0,), (-1,)], resources, 2)
except DataError as error:
    print(error, torch.get_num_threads() == thread_count)
"""


def test_threads_and_ray_preserve_order_results_and_errors():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert process.stdout.strip() == "no such seed True", process.stderr
