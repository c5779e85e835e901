# Two pods on the sandbox's spot or preemptible group, which may be evicted one at a time.
# On OCI the replacement comes only once the instance is terminated.
# See docs/reference/failures.md.
apiVersion: apps/v1
kind: Deployment
metadata: {name: worker}
spec:
  replicas: 2
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      nodeSelector: {pool: spot}
      tolerations:
        - {key: spot, operator: Exists}
        - {key: oci.oraclecloud.com/oke-is-preemptible, operator: Exists}
      containers:
        - name: main
          image: pause
          resources:
            requests: {cpu: "1", memory: 1Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: worker}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: worker}
