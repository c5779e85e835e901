"""EKS clusters with a real endpoint and authority, where moto would make them up."""

import base64

from moto.eks.models import eks_backends


def describe_as(aws, name, server, ca_pem):
    role = "arn:aws:iam::123456789012:role/cluster"
    made = aws.call("eks", "CreateCluster", name=name, roleArn=role, resourcesVpcConfig={})
    cluster = eks_backends[made["cluster"]["arn"].split(":")[4]][aws.region].clusters[name]
    cluster.endpoint = server
    cluster.certificate_authority = {"data": base64.b64encode(ca_pem.encode()).decode()}
