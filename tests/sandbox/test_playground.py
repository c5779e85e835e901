import json
from types import SimpleNamespace

import pytest

from nodetide.clouds.oci.events import parse_event as parse_oci_event
from nodetide.model.errors import BadInput
from nodetide.runtime.entrypoints import sqs
from nodetide.sandbox.clock import SimulatedClock
from tools.sandbox import live
from tools.sandbox.playground import AwsPlayground, OciPlayground


def parse_aws_batch(event):
    return [notice for each in sqs.read_batch(event)[0].values() for notice in each]


@pytest.mark.parametrize(
    ("playground", "parse"), [(AwsPlayground, parse_aws_batch), (OciPlayground, parse_oci_event)]
)
def test_the_cloud_terminates_an_interrupted_instance_on_time(playground, parse, monkeypatch):
    clock = SimulatedClock(lambda: world.account.step())
    monkeypatch.setattr(live, "SystemClock", lambda: clock)
    monkeypatch.setattr(OciPlayground, "add_virtual_nodes", lambda *_: [])
    world = playground(SimpleNamespace(admin=None))
    try:
        with pytest.raises(BadInput, match=r"node named 'early': apply examples/spot\.yaml"):
            world.interrupt("early")
        group = world.account.groups["spot"]
        group.desired = 2
        group.fill(3600)
        staying, leaving = group.instances

        notice = parse(json.loads(world.interrupt(leaving.node_name)))[-1]

        assert (notice.kind, notice.instance) == ("interruption", leaving.id)
        clock.sleep(notice.deadline - clock.now() - 2)
        assert leaving.powered
        clock.sleep(5)
        assert (staying.powered, leaving.powered) == (True, False)
        with pytest.raises(BadInput, match=f"choose from {staying.node_name}"):
            world.interrupt(leaving.node_name)
    finally:
        if playground is AwsPlayground:
            world.aws.close()
