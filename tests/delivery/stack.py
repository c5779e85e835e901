"""template.yaml as CloudFormation would see it, given values for its parameters."""

import json
import re

import yaml

from tools.paths import ROOT


class _Loader(yaml.SafeLoader):
    def intrinsic(self, name, node):
        is_list = isinstance(node, yaml.SequenceNode)
        return {name: self.construct_sequence(node, deep=True) if is_list else node.value}


_Loader.add_multi_constructor("!", _Loader.intrinsic)


def load(path):
    return yaml.load(path.read_text(), _Loader)


TEMPLATE = load(ROOT / "template.yaml")
ALARMS = [
    name for name, each in TEMPLATE["Resources"].items() if each["Type"] == "AWS::CloudWatch::Alarm"
]
_ABSENT = object()


def render(partition="aws", **parameters):
    """The properties of each resource that would exist. A resource's attribute reads `<A.B>`."""
    values = {
        "AWS::AccountId": "123456789012",
        "AWS::NoValue": _ABSENT,
        "AWS::Partition": partition,
        "AWS::Region": "region-1",
        "AWS::StackName": "stack",
    }
    given = {"ClusterName": "prod", **parameters}
    for name, parameter in TEMPLATE["Parameters"].items():
        value = given.pop(name, parameter.get("Default"))
        values[name] = value.split(",") if parameter["Type"] == "CommaDelimitedList" else value
    assert not given, f"unknown parameters: {given}"

    def lookup(name):
        return values.get(name, f"<{name}>")

    def holds(condition):
        return resolve(TEMPLATE["Conditions"][condition])

    def resolve(node):
        match node:
            case {"Ref": name} | {"GetAtt": name}:
                return lookup(name)
            case {"Sub": text}:
                return re.sub(r"\$\{(.+?)\}", lambda found: lookup(found[1]), text)
            case {"If": [condition, then, otherwise]}:
                return resolve(then if holds(condition) else otherwise)
            case {"Not": [operand]}:
                return not resolve(operand)
            case {"Equals": [left, right]}:
                return resolve(left) == resolve(right)
            case {"Join": [separator, items]}:
                return separator.join(resolve(items))
            case dict():
                resolved = {key: resolve(value) for key, value in node.items()}
                return {key: value for key, value in resolved.items() if value is not _ABSENT}
            case list():
                return [item for item in map(resolve, node) if item is not _ABSENT]
        return node

    def properties(resource):
        is_function = resource["Type"] == "AWS::Serverless::Function"
        shared = TEMPLATE["Globals"]["Function"] if is_function else {}
        return resolve({**shared, **resource["Properties"]})

    return {
        name: properties(resource)
        for name, resource in TEMPLATE["Resources"].items()
        if "Condition" not in resource or holds(resource["Condition"])
    }


def product_statements(**parameters):
    """The role's statements, less the `lambda-` policies, which serve the platform."""
    documents = [
        policy["PolicyDocument"]
        for policy in render(**parameters)["Role"]["Policies"]
        if not policy["PolicyName"].startswith("lambda-")
    ]
    parsed = [json.loads(each) if isinstance(each, str) else each for each in documents]
    return [statement for document in parsed for statement in document["Statement"]]


def granted_actions():
    return {action for statement in product_statements() for action in statement["Action"]}
