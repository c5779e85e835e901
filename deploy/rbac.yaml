# All that nodetide may do in a cluster. The function's role joins the group `nodetide` through
# an EKS access entry or aws-auth. `make deploy` applies this, with the namespace and the names
# that AutoscalerArgs asks for.
#
# Generated from shared/nodetide/cluster/permissions.py by `python -m tools.rbac`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodetide
rules:
  # Reading the cluster.
  - apiGroups: ['']
    resources: [limitranges, namespaces, nodes, persistentvolumeclaims, persistentvolumes,
      pods, replicationcontrollers]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  # Resource claims and their devices.
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [list, watch]
  # A drain: taint the node, then evict its pods.
  - apiGroups: ['']
    resources: [nodes]
    verbs: [get, patch]
  - apiGroups: ['']
    resources: [pods/eviction]
    verbs: [create]
  # Events.
  - apiGroups: ['']
    resources: [events]
    verbs: [create]
  # Used only with --sleep-after, for which `make deploy` also adds `delete` on pods.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list, watch]
  - apiGroups: ['']
    resources: [services]
    verbs: [list, watch]
  # Used only with --enable-provisioning-requests.
  - apiGroups: ['']
    resources: [podtemplates]
    verbs: [list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [list, watch, delete]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests/status]
    verbs: [patch]
  # Used only with a --capacity-buffer flag.
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacitybuffers]
    verbs: [list, watch]
  - apiGroups: ['']
    resources: [podtemplates, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacitybuffers/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodetide
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodetide
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: nodetide
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodetide
  namespace: kube-system
rules:
  # The Lease. RBAC cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cluster-autoscaler]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  # The state, the status and the history.
  - apiGroups: ['']
    resources: [configmaps]
    resourceNames: [nodetide-state]
    verbs: [get, update]
  - apiGroups: ['']
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [get, patch]
  - apiGroups: ['']
    resources: [configmaps]
    resourceNames: [nodetide-status]
    verbs: [get, patch]
  - apiGroups: ['']
    resources: [configmaps]
    resourceNames: [nodetide-history]
    verbs: [get, patch]
  - apiGroups: ['']
    resources: [configmaps]
    verbs: [create]
  # Knowing the cluster behind a proxy.
  - apiGroups: ['']
    resources: [configmaps]
    resourceNames: [kube-root-ca.crt]
    verbs: [get]
  # Pausing.
  - apiGroups: ['']
    resources: [configmaps]
    resourceNames: [nodetide-pause]
    verbs: [get]
  # The priority expander.
  - apiGroups: ['']
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-priority-expander]
    verbs: [get]
  # Used only with --prices.
  - apiGroups: ['']
    resources: [configmaps]
    resourceNames: [nodetide-prices]
    verbs: [get]
  # Used only with --sleep-after, for which `make deploy` also adds `delete` on pods.
  - apiGroups: ['']
    resources: [configmaps]
    resourceNames: [nodetide-wake]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodetide
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodetide
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: nodetide
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodetide-patch-pods
# Revokes the right to patch pods.
rules: []
---
# Without these, a busy API server queues nodetide in global-default, Lease and all.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: nodetide-leader-election}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 210
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - kind: Group
      group: {name: nodetide}
    resourceRules:
    - verbs: ['*']
      apiGroups: [coordination.k8s.io]
      resources: [leases]
      namespaces: [kube-system]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: nodetide}
spec:
  priorityLevelConfiguration: {name: workload-high}
  matchingPrecedence: 910
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - kind: Group
      group: {name: nodetide}
    resourceRules:
    - verbs: ['*']
      apiGroups: ['*']
      resources: ['*']
      namespaces: ['*']
      clusterScope: true
