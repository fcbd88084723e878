"""Offline validation of the cloud configuration files with Ray's and botocore's parsers."""

import re
import tomllib
from pathlib import Path

import botocore.session
import pytest
import yaml
from botocore.validate import validate_parameters
from ray.autoscaler._private.kuberay.autoscaling_config import (
    _derive_autoscaling_config_from_ray_cr,
)
from ray.autoscaler._private.util import prepare_config, validate_config
from ruamel.yaml import YAML

from veilmatch_pipelines.params.schema import ResourceSettings

ROOT = Path(__file__).parents[2]
INFRA = ROOT / "infra"
DOCKERFILE = (INFRA / "Dockerfile").read_text()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


@pytest.fixture(scope="module")
def aws():
    """aws.yaml merged with Ray's defaults."""
    return prepare_config(yaml.safe_load((INFRA / "aws.yaml").read_text()))


@pytest.fixture(scope="module")
def access():
    return YAML().load(INFRA / "aws-access.yaml")


@pytest.fixture(scope="module")
def kubernetes():
    return {
        resource["kind"]: resource
        for resource in yaml.safe_load_all((INFRA / "rayjob.yaml").read_text())
    }


def get_node_configs(aws):
    return {
        name: node_type["node_config"] for name, node_type in aws["available_node_types"].items()
    }


def test_aws_config_passes_ray_and_ec2_validation(aws):
    validate_config(aws)
    run_instances = (
        botocore.session.Session().get_service_model("ec2").operation_model("RunInstances")
    )
    for node_config in get_node_configs(aws).values():
        validate_parameters(node_config | {"MinCount": 1, "MaxCount": 1}, run_instances.input_shape)


def test_aws_nodes_override_permissive_launcher_defaults(aws, access):
    profiles = {
        resource["Properties"].get("InstanceProfileName")
        for resource in access["Resources"].values()
    }
    for node_config in get_node_configs(aws).values():
        assert node_config["SecurityGroupIds"]
        assert node_config["IamInstanceProfile"]["Name"] in profiles
        assert node_config["MetadataOptions"]["HttpTokens"] == "required"
        assert all(disk["Ebs"]["Encrypted"] for disk in node_config["BlockDeviceMappings"])
    assert aws["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in aws["head_start_ray_commands"][-1]
    assert aws["head_setup_commands"] == aws["worker_setup_commands"] == []


def test_only_aws_workers_are_spot_instances(aws):
    spot_node_types = [
        name
        for name, node_config in get_node_configs(aws).items()
        if "InstanceMarketOptions" in node_config
    ]
    assert spot_node_types == ["gpu"]


def test_head_role_is_scoped_to_cluster_name(aws):
    names = re.findall(r"Tag/ray-cluster-name: (\w+)", (INFRA / "aws-access.yaml").read_text())
    assert set(names) == {aws["cluster_name"]}


def test_ssh_parameter_rejects_wide_cidr_ranges(access):
    parameter = access["Parameters"]["SshFrom"]
    allowed = ["203.0.113.7/32", "10.1.0.0/16"]
    ranges = [*allowed, "0.0.0.0/0", "0.0.0.0/1", "128.0.0.0/2", "::/0"]
    assert [cidr for cidr in ranges if re.fullmatch(parameter["AllowedPattern"], cidr)] == allowed
    assert "Default" not in parameter


def derive_kuberay_config(kubernetes):
    job = kubernetes["RayJob"]
    cluster = {"metadata": job["metadata"], "spec": job["spec"]["rayClusterSpec"]}
    return _derive_autoscaling_config_from_ray_cr(cluster)


def test_kuberay_autoscaler_config_has_resources_only_on_workers(kubernetes):
    config = derive_kuberay_config(kubernetes)
    head, workers = (config["available_node_types"][name] for name in ("headgroup", "gpu"))
    assert (head["resources"]["CPU"], head["resources"].get("GPU", 0)) == (0, 0)
    assert workers["resources"]["GPU"] == 1
    assert workers["max_workers"] > workers["min_workers"]


def test_documented_shapes_match_autoscaler_configs(aws, kubernetes):
    for name, config in (("aws.yaml", aws), ("rayjob.yaml", derive_kuberay_config(kubernetes))):
        workers = config["available_node_types"]["gpu"]
        shape = yaml.safe_load(re.search("under resources: (.*)", (INFRA / name).read_text())[1])
        assert ResourceSettings(**shape) == ResourceSettings(
            max_nodes=workers["max_workers"],
            cpus_per_node=workers["resources"]["CPU"],
            gpus_per_node=workers["resources"]["GPU"],
        )


def test_rayjob_denies_ingress_from_other_namespaces(kubernetes):
    cluster = kubernetes["RayJob"]["spec"]["rayClusterSpec"]
    assert cluster["authOptions"]["mode"] == "token"
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert len({resource["metadata"]["namespace"] for resource in kubernetes.values()}) == 1
    policy = kubernetes["NetworkPolicy"]["spec"]
    assert policy["podSelector"] == {}
    same_namespace, operator = policy["ingress"]
    assert same_namespace["from"] == [{"podSelector": {}}]
    [peer] = operator["from"]  # separate peers would be ORed
    assert peer["namespaceSelector"]["matchLabels"]
    assert peer["podSelector"]["matchLabels"]


def test_image_versions_match_project_python_and_rayjob_ray(kubernetes):
    assert f"FROM python:{(ROOT / '.python-version').read_text().strip()}-" in DOCKERFILE
    assert "--constraints constraints.txt" in DOCKERFILE
    version = re.search(r"^ray==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[1]
    assert kubernetes["RayJob"]["spec"]["rayClusterSpec"]["rayVersion"] == version


def test_docker_context_contains_only_build_inputs():
    rules = (INFRA / "Dockerfile.dockerignore").read_text().splitlines()
    packages = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert "*" in rules
    assert {rule[1:] for rule in rules if rule.startswith("!")} == {
        "constraints.txt",
        "dvc.yaml",  # the workspace template is a symlink to it
        "pyproject.toml",
        *PROJECT["project"]["license-files"],
        PROJECT["project"]["readme"],
        *packages,
    }
