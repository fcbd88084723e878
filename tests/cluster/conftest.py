import pytest

from infra.local_cluster import LocalCluster
from jobs import ClusterWorkspace, create_small_workspace, require_seaweedfs, upload_path
from workspaces import link_images, run_shell


@pytest.fixture(scope="session")
def images(shared_data, tmp_path_factory):
    subjects = sorted((shared_data / "orl").glob("s*/"))
    return link_images(tmp_path_factory.mktemp("images"), subjects, 4)


@pytest.fixture(scope="module")
def cluster(images, tmp_path_factory):
    """Two workers and an S3 server, which holds the images."""
    require_seaweedfs()
    with LocalCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        upload_path(cluster, images, "images")
        yield cluster


@pytest.fixture
def workspace(cluster, tmp_path):
    """A workspace that only trains, with its own storage prefix."""
    return ClusterWorkspace(cluster, tmp_path)


@pytest.fixture(scope="session")
def reference_weights(images, tmp_path_factory):
    """The weights of the same training on one machine, with no failure."""
    directory = create_small_workspace(tmp_path_factory.mktemp("reference"), str(images))
    run_shell("dvc repro train_dgr", directory)
    return (directory / "outputs/networks/dgr.safetensors").read_bytes()
