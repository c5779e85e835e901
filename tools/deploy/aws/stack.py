"""Finds a cluster's stack, and makes sure that it is that cluster's."""

import argparse
import re
from dataclasses import dataclass
from typing import Self

import boto3
from botocore.exceptions import ClientError

from nodetide.clouds.aws.api.clients import new_session
from nodetide.model.errors import BadInput


@dataclass(frozen=True)
class Deployed:
    parameters: dict[str, str]
    outputs: dict[str, str]
    status: str


@dataclass(frozen=True)
class Stack:
    cluster: str
    name: str
    session: boto3.Session

    @classmethod
    def from_options(cls, options: argparse.Namespace) -> Self:
        if not options.cluster:
            raise BadInput("name the EKS cluster after make: CLUSTER=name")
        if not re.fullmatch(r"[0-9A-Za-z][0-9A-Za-z_-]{0,99}", options.cluster):
            raise BadInput(f"CLUSTER must be the name of an EKS cluster, not {options.cluster!r}")
        session = boto3.Session(botocore_session=new_session())
        if not session.region_name:
            raise BadInput("no AWS region: set AWS_REGION, or an AWS_PROFILE that names one")
        name = options.stack or f"nodetide-{options.cluster.replace('_', '-')}"
        return cls(options.cluster, name, session)

    def deployed(self) -> Deployed | None:
        try:
            reply = self.session.client("cloudformation").describe_stacks(StackName=self.name)
        except ClientError as error:
            if "does not exist" in str(error):
                return None
            raise
        stack = reply["Stacks"][0]
        # What a first deployment leaves when its change set was never run.
        if stack["StackStatus"] == "REVIEW_IN_PROGRESS":
            return None
        parameters = {p["ParameterKey"]: p["ParameterValue"] for p in stack.get("Parameters", [])}
        if parameters.get("ClusterName") != self.cluster:
            raise BadInput(
                f"the stack {self.name} is not nodetide's for {self.cluster}: "
                "choose another with STACK=name"
            )
        outputs = {o["OutputKey"]: o["OutputValue"] for o in stack.get("Outputs", [])}
        return Deployed(parameters, outputs, stack["StackStatus"])
