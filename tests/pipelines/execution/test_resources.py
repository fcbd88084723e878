import os

import pytest
import torch

from veilmatch.errors import SettingsError
from veilmatch_pipelines.execution import gpus, resources
from veilmatch_pipelines.execution.executor import ClusterExecutor, LocalExecutor, Node
from veilmatch_pipelines.params.schema import Params


@pytest.fixture
def resolve_resources(monkeypatch):
    def resolve(nodes, **settings):
        monkeypatch.setattr(LocalExecutor, "list_nodes", lambda self, params: nodes)
        values = {f"resources.{name}": value for name, value in settings.items()}
        return resources.Resources.from_params(Params().with_values(values))

    return resolve


@pytest.mark.parametrize(
    ("nodes", "actor_count", "bundle"),
    [
        ([Node(2, 0)], 2, {"CPU": 1, "GPU": 0}),
        ([Node(8, 0)] * 3, 1, {"CPU": 8, "GPU": 0}),
        ([Node(8, 0)] * 3, 4, {"CPU": 4, "GPU": 0}),
        ([Node(48, 4)] * 2, 8, {"CPU": 12, "GPU": 1}),
        ([Node(48, 4), Node(4, 1)], 5, {"CPU": 4, "GPU": 1}),
        ([Node(16, 1), Node(64, 0)], 3, {"CPU": 5, "GPU": 0.333}),
    ],
)
def test_bundle_fits_on_one_node(resolve_resources, nodes, actor_count, bundle):
    assert resolve_resources(nodes).get_bundle(actor_count) == bundle


def test_workers_divide_batch_and_infeasible_requests_raise(resolve_resources):
    assert resolve_resources([Node(8, 1)] * 6).workers == 4
    assert resolve_resources([Node(8, 1)] * 6, gpus=2).max_concurrent_tasks == 16
    with pytest.raises(SettingsError, match="is 8, but 6 GPUs are available"):
        resolve_resources([Node(8, 1)] * 6, gpus=8)


def test_cluster_shape_comes_from_settings():
    shape = {"max_nodes": 3, "cpus_per_node": 8, "gpus_per_node": 1}
    assert ClusterExecutor().list_nodes(Params(resources=shape)) == [Node(8, 1)] * 3
    with pytest.raises(SettingsError, match="set all of max_nodes, cpus_per_node and gpus_per"):
        Params().with_values({"resources.max_nodes": 3})


@pytest.mark.parametrize(
    ("settings", "added_count"),
    [({}, 0), ({"gpus": 8}, 3), ({"workers": 4}, 1), ({"workers": 16, "gpus": 0}, 1)],
)
def test_running_nodes_are_extended_to_fit_request(monkeypatch, settings, added_count):
    running = [Node(4, 0), Node(8, 2)]
    monkeypatch.setattr("veilmatch_pipelines.execution.nodes.list_running_nodes", lambda: running)
    nodes = ClusterExecutor().list_nodes(Params(resources=settings))
    assert nodes == running + [Node(8, 2)] * added_count


def test_gpu_that_only_nvml_lists_is_excluded_with_reason(monkeypatch, capsys, request):
    """With a driver that is too old, `device_count` is 1. The probe's failure is real."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")
    gpus.select_usable_gpus.cache_clear()
    request.addfinalizer(gpus.select_usable_gpus.cache_clear)
    assert resources.Resources.from_params(Params()).gpus == 0
    assert os.environ["CUDA_VISIBLE_DEVICES"] == ""
    warning = capsys.readouterr().err
    assert "CUDA cannot use GPU 99: " in warning
    assert "probe exited" not in warning
    with pytest.raises(SettingsError, match=r"0 GPUs are available.*CUDA cannot use GPU 99"):
        resources.Resources.from_params(Params(resources={"gpus": 1}))
