# Three GPU nodes in one zone, or none, and the Job that they are for.
# Kueue would make the request, and start the Job once it is provisioned.
# See docs/reference/scale-up.md.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: training}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpu.nvidia.com}
---
apiVersion: v1
kind: PodTemplate
metadata: {name: training}
template:
  metadata:
    labels: {app: training}
  spec:
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists}
    resourceClaims:
      - {name: gpu, resourceClaimTemplateName: training}
    containers:
      - name: main
        image: pause
        resources:
          requests: {cpu: "2", memory: 8Gi}
          claims: [{name: gpu}]
---
apiVersion: autoscaling.x-k8s.io/v1
kind: ProvisioningRequest
metadata: {name: training}
spec:
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
  parameters: {nodetide/topology-key: topology.kubernetes.io/zone}
  podSets:
    - {podTemplateRef: {name: training}, count: 3}
---
apiVersion: batch/v1
kind: Job
metadata: {name: training}
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      labels: {app: training}
      annotations:
        autoscaling.x-k8s.io/consume-provisioning-request: training
        autoscaling.x-k8s.io/provisioning-class-name: best-effort-atomic-scale-up.autoscaling.x-k8s.io
    spec:
      restartPolicy: Never
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: topology.kubernetes.io/zone
              labelSelector:
                matchLabels: {app: training}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: training}
      containers:
        - name: main
          image: pause
          resources:
            requests: {cpu: "2", memory: 8Gi}
            claims: [{name: gpu}]
