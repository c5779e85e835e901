# Two pods that each claim a GPU from a DRA driver. See docs/how-to/add-a-gpu-group.md.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: inference}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
            selectors:
              - cel:
                  expression: device.capacity['gpu.nvidia.com'].memory.isGreaterThan(quantity('16Gi'))
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: inference}
spec:
  replicas: 2
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels: {app: inference}
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: inference}
      containers:
        - name: main
          image: pause
          resources:
            requests: {cpu: "1", memory: 4Gi}
            claims: [{name: gpu}]
