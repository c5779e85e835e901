# Spare room for half as many pods again as web has, and for at least two.
# See docs/reference/scale-up.md.
apiVersion: autoscaling.x-k8s.io/v1beta1
kind: CapacityBuffer
metadata: {name: web}
spec:
  scalableRef: {apiGroup: apps, kind: Deployment, name: web}
  percentage: 50
  replicas: 2
