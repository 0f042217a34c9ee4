import os

import pytest

from tests.kubernetes.cluster import SWITCH, Cluster

HAS_CLUSTER = SWITCH in os.environ


@pytest.fixture(scope="session")
def running_cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    """The test runs on the cluster's network."""
    with running_cluster.inside():
        running_cluster.replenish()
        yield running_cluster
        running_cluster.kubectl("delete", "pods,pvc", "--selector=app.kubernetes.io/managed-by=innkeep", "--wait=false")
