# A pod that fits none of the sandbox's groups. See docs/how-to/pod-will-not-start.md.
apiVersion: v1
kind: Pod
metadata: {name: report}
spec:
  containers:
    - name: main
      image: pause
      resources:
        requests: {cpu: "1", memory: 24Gi}
