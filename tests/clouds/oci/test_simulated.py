"""The simulated tenancy must be as unforgiving as OCI, or the other tests prove little."""

import pytest

from nodetide.clouds.oci.cloud import OciCloud
from nodetide.model.errors import Refused
from nodetide.sandbox.kubelets import Kubelets
from nodetide.sandbox.memory.api import MemoryApi
from nodetide.sandbox.oci.oke_nodes import virtual_node
from nodetide.sandbox.oci.pools import OciError
from tools.sandbox import oci_server as server_module


def test_instances_become_nodes_and_take_them_away_again(tenancy, kind):
    api, pool = MemoryApi(tenancy.clock), tenancy.add_pool("a", kind=kind)
    kubelets, cloud = Kubelets(api, tenancy.instances, tenancy.clock), tenancy.cloud()
    api.create("nodes", virtual_node("virtual"))

    def ready_after(seconds):
        tenancy.clock.sleep(seconds)
        kubelets.step()
        return {node.instance_id for node in api.store.view().nodes if node.ready}

    virtual = ready_after(0)
    cloud.grow(pool.id, 1)
    (instance,) = ready_after(60) - virtual
    assert [each.id for each in cloud.read_size(pool.id).instances] == [instance]

    cloud.terminate(pool.id, instance)

    assert ready_after(60) == virtual
    assert [node.name for node in api.store.view().nodes] == ["virtual"]


def test_a_lower_size_takes_the_oldest_instance(tenancy, kind):
    pool = tenancy.add_pool("a", (0, 2, 3), kind=kind)
    oldest = pool.members[0].id

    pool.resize(1)
    tenancy.clock.sleep(10)

    assert [(each.instance_id, each.cause) for each in pool.terminations] == [(oldest, "scale-in")]


@pytest.mark.parametrize("overlap", [False, True])
def test_a_write_during_another_conflicts(tenancy, kind, overlap):
    tenancy.quirks.deletions_overlap = overlap
    pool = tenancy.add_pool("a", (0, 2, 3), kind=kind)
    first, second = pool.members
    pool.remove(first.id, decrement=True)

    with pytest.raises(OciError, match="409"):
        pool.resize(3)
    if overlap:
        pool.remove(second.id, decrement=True)
    else:
        with pytest.raises(OciError, match="409"):
            pool.remove(second.id, decrement=True)
    assert pool.desired == 1 - overlap


def test_a_wrong_signature_is_refused(tenancy, server, monkeypatch):
    pool = tenancy.add_pool("a")
    genuine = server_module.is_signed
    monkeypatch.setattr(server_module, "is_signed", lambda _, *rest: genuine("PUT", *rest))

    with pytest.raises(Refused, match=r"NotAuthenticated.*check the credentials"):
        OciCloud(tenancy.settings(), tenancy.clock).read_size(pool.id)
