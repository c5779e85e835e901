"""Well-known label, annotation and taint keys, and the names of ConfigMaps."""

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
LEGACY_ZONE = "failure-domain.beta.kubernetes.io/zone"
LEGACY_REGION = "failure-domain.beta.kubernetes.io/region"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
ARCH = "kubernetes.io/arch"
OS = "kubernetes.io/os"
EXCLUDE_FROM_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
GPU_TYPE = "k8s.amazonaws.com/accelerator"

CA_PREFIX = "cluster-autoscaler.kubernetes.io/"
OWN_PREFIX = "nodetide/"
DEVICES_TAG = OWN_PREFIX + "devices"
MAX_NODE_AGE_TAG = OWN_PREFIX + "max-node-age"
PAUSED_TAG = OWN_PREFIX + "paused"

SAFE_TO_EVICT = CA_PREFIX + "safe-to-evict"
SAFE_LOCAL_VOLUMES = CA_PREFIX + "safe-to-evict-local-volumes"
EVICT_DAEMON = CA_PREFIX + "enable-ds-eviction"
ACTS_AS_DAEMON = CA_PREFIX + "daemonset-pod"
SCALE_UP_DELAY = CA_PREFIX + "pod-scale-up-delay"
PASSIVE = OWN_PREFIX + "passive"
SURGE = OWN_PREFIX + "surge"
RELEASED = OWN_PREFIX + "released"
RELEASED_HASH = OWN_PREFIX + "released-hash"
TEMPLATE_HASH = "pod-template-hash"
MIRROR = "kubernetes.io/config.mirror"

SAME_GROUP = OWN_PREFIX + "same-group"
TOPOLOGY_KEY = OWN_PREFIX + "topology-key"
NODE_GROUP = OWN_PREFIX + "node-group"
"""A label that only simulated nodes have, while a ProvisioningRequest asks for one group."""

SCALE_DOWN_DISABLED = CA_PREFIX + "scale-down-disabled"
DELAY_DELETION_PREFIX = "delay-deletion." + CA_PREFIX
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
DO_NOT_EVICT = "karpenter.sh/do-not-evict"
DO_NOT_CONSOLIDATE = "karpenter.sh/do-not-consolidate"
DRAIN = OWN_PREFIX + "drain"
FORCED_DRAIN = OWN_PREFIX + "doomed"
"""The annotation of a node under a forced drain, with its cause and deadline."""
MAINTENANCE = OWN_PREFIX + "maintenance"
OWNED = OWN_PREFIX + "owned"
BACKUP = OWN_PREFIX + "backup"
HOLD_CORDON = OWN_PREFIX + "hold-cordon"

DELETION_TAINT = "ToBeDeletedByClusterAutoscaler"
CANDIDATE_TAINT = "DeletionCandidateOfClusterAutoscaler"
FORCED_DRAIN_TAINT = FORCED_DRAIN
HOLD_TAINT = f"status-taint.{CA_PREFIX}nodetide-hold"
"""Cluster Autoscaler copies no taint with this prefix into its templates."""
CORDON_TAINT = "node.kubernetes.io/unschedulable"
OUT_OF_SERVICE_TAINT = "node.kubernetes.io/out-of-service"
ZONAL_SHIFT_TAINT = "eks-arc-zonal-shift/impaired-zone"

STATE_CONFIG_MAP = "nodetide-state"
STATUS_CONFIG_MAP = "nodetide-status"
HISTORY_CONFIG_MAP = "nodetide-history"
PAUSE_CONFIG_MAP = "nodetide-pause"
WAKE_CONFIG_MAP = "nodetide-wake"
ROOT_CA_CONFIG_MAP = "kube-root-ca.crt"
PRIORITY_CONFIG_MAP = "cluster-autoscaler-priority-expander"

OCI_INSTANCE = "oci.oraclecloud.com/instance-id"
OCI_INSTANCE_HALVES = ("instance-id_prefix", "instance-id_suffix")
"""Labels, since an OCID is too long for one."""
OCI_VIRTUAL_POOL = "oci.oraclecloud.com/virtual-node-pool-id"

_PER_NODE_LABELS = frozenset(
    {
        HOSTNAME,
        "alpha.eksctl.io/instance-id",
        *OCI_INSTANCE_HALVES,
        "displayName",
        "hostname",
        "internal_addr",
        "oci.oraclecloud.com/fault-domain",
    }
)
_PER_NODE_LABEL_PREFIXES = ("topology.k8s.aws/network-node-", "oci.oraclecloud.com/host.")

# Only these annotations are read. Others can hold secrets, as last-applied-configuration does.
KEPT_ANNOTATION_PREFIXES = (
    CA_PREFIX,
    OWN_PREFIX,
    DELAY_DELETION_PREFIX,
    MIRROR,
    OCI_INSTANCE,
    OCI_VIRTUAL_POOL,
    "autoscaling.x-k8s.io/",
    "karpenter.sh/do",
    "batch.kubernetes.io/job-index-failure-count",
)


def is_per_node_label(key: str) -> bool:
    return key in _PER_NODE_LABELS or key.startswith(_PER_NODE_LABEL_PREFIXES)
