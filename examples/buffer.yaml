# Spare capacity for half as many pods again as web.yaml has, and for at least two.
# See docs/how-to/keep-spare-capacity.md.
apiVersion: autoscaling.x-k8s.io/v1beta1
kind: CapacityBuffer
metadata: {name: web}
spec:
  scalableRef: {apiGroup: apps, kind: Deployment, name: web}
  percentage: 50
  replicas: 2
