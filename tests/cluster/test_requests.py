import json

import msgspec
import pytest

from nodetide.cluster.kinds import POD_TEMPLATES, REQUESTS
from nodetide.cluster.operations.statuses import request_patch
from nodetide.cluster.redaction import redacted
from nodetide.model.errors import BadInput
from nodetide.model.requests import Condition
from tests.cluster.objects import view
from tests.support.provisioning import CHECK, request, template


def test_a_templates_pod_is_as_admission_would_leave_it():
    volumes = [
        {"name": "data", "persistentVolumeClaim": {"claimName": "shared"}},
        {"name": "scratch", "ephemeral": {}},
    ]
    source = template("pod", limits={"nvidia.com/gpu": "2"}, volumes=volumes)
    defaults = {"type": "Container", "defaultRequest": {"ephemeral-storage": "1k"}}
    limit_range = {"metadata": {"name": "usual"}, "spec": {"limits": [defaults]}}

    pod = view(podtemplates=[source], limitranges=[limit_range]).pod_templates["default/pod"]

    assert pod.shape.requests["nvidia.com/gpu"] == 2
    assert pod.shape.requests["ephemeral-storage"] == 1000
    assert (pod.claims, pod.shape.tolerations) == (("shared",), ())


@pytest.mark.parametrize(("text", "final"), [("true", True), ("True", False), ("false", False)])
def test_only_exactly_true_forbids_a_retry(text, final):
    source = request("a", CHECK, parameters={"noRetry": text, "other": "x"}, pod=1)

    assert view(provisioningrequests=[source]).requests[0].no_retry is final


@pytest.mark.parametrize(("counts", "field"), [({"pod": 0}, "count"), ({}, "podSets")])
def test_a_request_for_nothing_is_refused_by_name(counts, field):
    with pytest.raises(BadInput, match=f"default/a.*{field}"):
        view(provisioningrequests=[request("a", **counts)])


def test_a_write_keeps_the_conditions_of_others():
    theirs = {
        "type": "example.com/Seen",
        "status": "Unknown",
        "reason": "Looking",
        "message": "hello",
        "lastTransitionTime": "2026-01-02T03:04:05Z",
        "observedGeneration": 1,
    }
    source = request("a", pod=1) | {"status": {"conditions": [theirs]}}
    (read,) = view(provisioningrequests=[source]).requests

    patch = request_patch(read.with_conditions((Condition("Accepted", "True", "Accepted", "", 0),)))

    kept, ours = patch["status"]["conditions"]
    assert (kept, ours["lastTransitionTime"]) == (theirs, "1970-01-01T00:00:00Z")


def test_only_the_parameters_that_are_read_are_kept():
    ours = {"nodetide/same-group": "true"}
    source = request("a", parameters=ours | {"example.com/token": "hunter2"}, pod=1)

    kept = redacted(msgspec.convert(source, REQUESTS.form))

    assert kept["spec"]["parameters"] == ours
    assert view(provisioningrequests=[source]).requests[0].parameters == ours


def test_a_snapshot_keeps_no_command_of_a_template():
    source = template("pod")
    source["template"]["spec"]["containers"][0] |= {"args": ["--token=hunter2"]}

    assert "hunter2" not in json.dumps(redacted(msgspec.convert(source, POD_TEMPLATES.form)))


def test_a_jobs_template_gets_back_the_label_that_kueue_takes_off():
    own = {"topologyKey": "zone", "labelSelector": {}, "matchLabelKeys": ["job-name"]}
    rule = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [own]}}
    source = template("pod", affinity=rule)
    source["template"]["metadata"]["labels"] = {"batch.kubernetes.io/job-name": "train"}

    shape = view(podtemplates=[source]).pod_templates["default/pod"].shape

    assert shape.labels["job-name"] == "train"
    assert shape.affinity[0].selector.matches(shape.labels)
    assert not shape.affinity[0].selector.matches({"job-name": "other"})
