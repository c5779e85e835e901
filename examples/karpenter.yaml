# A Node that is labelled as Karpenter's, for `nodetide doctor` to find. It runs no pods.
# See docs/how-to/run-beside-karpenter.md.
apiVersion: v1
kind: Node
metadata:
  name: karpenter
  labels: {karpenter.sh/nodepool: default}
