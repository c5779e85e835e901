"""Declares every command and its options. The parser, `--help` and the manual all read this.

A command's code is the module of its name in `commands/`. After a change, run `make docs`.
"""

from typing import Any, NamedTuple


class Option:
    """The arguments of argparse's `add_argument`."""

    def __init__(self, *names: str, **keywords: Any) -> None:
        self.names, self.keywords = names, keywords

    @property
    def usage(self) -> str:
        name = self.names[0]
        value: str = self.keywords.get("metavar") or "|".join(self.keywords.get("choices", ()))
        return f"[{f'{name} {value}'.strip()}]" if name.startswith("-") else value


class Command(NamedTuple):
    name: str
    summary: str
    options: tuple[Option, ...] = ()
    details: str = ""
    """Paragraphs for the command's `--help`, which prints them as they are."""
    takes_flags: bool = True
    subject: str = ""
    """An optional word that the command itself takes out of the flags."""

    @property
    def usage(self) -> str:
        parts = ("nodetide", self.name, self.subject, *(option.usage for option in self.options))
        return " ".join(filter(None, parts))


def _format(*formats: str) -> Option:
    return Option("-o", "--output", choices=("text", *formats), default="text", help="the format")


def _what_if(name: str, metavar: str, purpose: str) -> Option:
    return Option(name, action="append", default=[], metavar=metavar, help=f"what if {purpose}")


_JSON = _format("json")
_OUTPUT_FILE = Option(
    "-o", "--output", metavar="FILE", default="-", help="write here, not to standard output"
)
_SNAPSHOT = Option(
    "--snapshot", metavar="FILE", help="work offline from this snapshot; - is standard input"
)
_GROUP = Option("--group", metavar="NAME", help="only this node group")
_FOR = Option(
    "--for", dest="duration", metavar="DURATION", help="such as 2h; by default there is no end"
)
_TIMEOUT = Option(
    "--timeout",
    metavar="DURATION",
    default="90s",
    help="how long to wait for a reconcile loop to see the change (90s); 0s does not wait",
)
_REPORT_OPTIONS = (
    _format("json", "html"),
    _SNAPSHOT,
    _what_if("--add-group", "NAME=TYPE[,like=GROUP[,min=0]]", "this group existed too"),
    _what_if("--scale", "deploy/NAME=N", "it had N replicas; also sts/NAME, deploy/NAMESPACE/NAME"),
    _what_if("--lose-zone", "ZONE", "this zone lost its nodes, and none could be launched there"),
)

_ABOUT_CONTROLS = """\
The change is stored in a ConfigMap, and stays there even if the command fails.
The exit status is 1 if no loop sees it in time, or if a pause keeps resume,
wake or sleep from taking effect."""
_ABOUT_WHAT_IF = """\
Each what-if option may repeat.

--add-group copies the labels, taints, zones, capacity type and bounds of GROUP.
By default it copies the largest untainted group, with a minimum of 0. Write an
OCI type as VM.Standard.E4.Flex.4o.32g. Offline, only common types and the
snapshot's own have a known size, and an unknown price is estimated from GROUP's.

--scale copies the workload's newest pod, so there must be one.

--lose-zone plans for when the zone's Nodes have been deleted. It lists the pods
that cannot come back, and those that stay pending until that deletion."""

COMMANDS = (
    Command(
        "demo",
        "simulate a week of a small cluster, with no account",
        (
            Option(
                "--cloud-provider",
                choices=("aws", "oci", "oci-oke"),
                default="aws",
                help="the cloud",
            ),
        ),
        takes_flags=False,
    ),
    Command(
        "status",
        "show whether nodetide is working, and on what",
        (_JSON,),
        """\
It needs only a kubeconfig. Lists are cut to fit a screen; -o json has every
group, and the 20 oldest drains and pods. It finds the namespace by listing
ConfigMaps. If you may not list them, it tries kube-system or --namespace.""",
    ),
    Command(
        "history",
        "show which nodes were added and removed, when and why",
        (_GROUP, Option("--since", metavar="DURATION", help="such as 90m or 48h"), _JSON),
        """\
It needs only a kubeconfig. NAME may be an instance id.

Entries are written after the fact, so a killed function can lose one, but adds
no false one. An instance that the cloud terminates between two loops may have
a drain and no removal. No cloud says which scale-up launched an instance, so a
node that joins gets the reason of its group's oldest unfilled scale-up.""",
        subject="[node/NAME]",
    ),
    Command(
        "explain",
        "show why a pod, request or buffer is pending, or a node stays",
        (
            Option("subject", metavar="pod|node|provreq|buffer/NAME"),
            Option(
                "-n",
                dest="pod_namespace",
                metavar="NAMESPACE",
                help="the object's namespace; by default all are searched",
            ),
            _JSON,
            _SNAPSHOT,
        ),
        """\
A plan stops at a node's first blocker; this lists them all. A node may be named
by its instance id, and a pod as pod/NAMESPACE/NAME. --namespace is nodetide's
own namespace, and does not choose the pod's.""",
    ),
    Command(
        "plan",
        "show what a reconcile loop would do, and why",
        _REPORT_OPTIONS,
        f"""\
It writes nothing, so it is safe beside a running autoscaler. Text shows the
five most common cases of each reason, and -o json shows all. -o html is one
file that fetches nothing. A month is 730 hours.

With --snapshot, it decides as of the snapshot's time, with the snapshot's flags
and then yours. NODETIDE_ARGS does not apply, and standby is not shown. It
refuses to change a flag that chooses the cluster or the groups, that only a
running autoscaler uses, or that needs objects which the snapshot lacks.

{_ABOUT_WHAT_IF}""",
    ),
    Command(
        "savings",
        "show what the nodes cost, and how to pay less",
        _REPORT_OPTIONS,
        f"""\
It writes nothing, and needs nothing deployed. Beside Cluster Autoscaler, give
its flags too.

The settled cost leaves out sleep, steering, drift, age, ProvisioningRequests
and preferred affinity. Each suggested flag is simulated from the settled
cluster, and none overrides a protection. Up to three other instance types are
tried for the most expensive groups. Offline, their prices may be estimates, so
only a large saving shows unless --prices has the type.

A namespace's cost follows its requests, with a core worth 7.5 GiB and a GPU
worth 30 cores. Unused prepaid instances count as idle.

{_ABOUT_WHAT_IF}""",
    ),
    Command(
        "snapshot",
        "save what a loop reads, to plan from later",
        (_OUTPUT_FILE,),
        "-o replaces its file whole or not at all, and makes it readable only by you.",
    ),
    Command(
        "config",
        "check flags and show their values, without a cluster",
        (_JSON,),
        """\
It also checks a --prices file. In the JSON, `settings` has every flag that has
an effect, with a list for one that may repeat. `given` names those that you
set, and `ignored` says why some of them have no effect. `windows` has the next
times of each --schedule. `prices` and `prepaid` are null without a price file.""",
    ),
    Command(
        "doctor",
        "check access, permissions and groups, and say how to fix each fault",
        (_JSON, Option("--role", metavar="ARN", help="the IAM role to check")),
        """\
It writes nothing. Before a deployment, give it the flags that you will deploy
with. A fault gives exit status 1, and a warning does not.

checks:
  flags        doubtful flags, and the files, ConfigMaps and groups that they name
  cluster      the connection, standby, pause, the state, Karpenter, EKS Auto Mode
  rbac         each call to Kubernetes, as you and on AWS as the function's group
  cloud        your identity, the region, and each read
  discovery    the groups found, malformed tags, and groups of another cluster
  tags         groups that discovery nearly matches, and nearly right template tags
  devices      resource claims that are not simulated, and GPU groups without devices
  groups       unreadable, held, full or failing groups, and what else resizes them
  permissions  on AWS, by IAM's policy simulator; on OCI, a list of what to grant

The simulator checks --role, or else the role of the stack nodetide-<cluster>,
or else you. It is not asked about EKS, or about terminating a detached instance.""",
    ),
    Command(
        "import",
        "turn Cluster Autoscaler's flags into parameters for `make deploy`",
        (
            _OUTPUT_FILE,
            Option(
                "--from",
                dest="manifest",
                metavar="FILE",
                help="read these manifests, not the cluster; - is standard input",
            ),
            Option(
                "--deployment",
                metavar="NAME",
                help="which workload, if there are several; also NAMESPACE/NAME or KIND/NAME",
            ),
            Option(
                "--autoscaler-version",
                metavar="VERSION",
                help="such as 1.31, if neither the image's tag nor a label says",
            ),
        ),
        """\
It finds Cluster Autoscaler's workload, for which you must be allowed to list
Deployments. It writes that workload's flags, --dry-run, and those defaults of
its version (1.21 to 1.36) that differ from nodetide's. It also prints the
commands to cut over and to roll back. They take their names from the manifest,
so give `helm template` the real release name and namespace.

Variables are filled in from the container's env, never from a Secret or a
ConfigMap. Each of these changes gets a note:

  - An unknown or unsupported flag is left out, as is one that names a file or
    the cluster.
  - A variable that cannot be filled in, or a refused value, is kept, so that
    the deployment stops until you fix it.
  - `--flag false` becomes --flag=true, which is how Cluster Autoscaler reads it.
  - The grpc expander is dropped from the chain, or becomes random.""",
    ),
    Command(
        "pause",
        "stop scale-up and voluntary drains",
        (
            _GROUP,
            _FOR,
            Option("--reason", metavar="TEXT", default="", help="shown by `nodetide status`"),
            _TIMEOUT,
            _JSON,
        ),
        f"It never shortens a pause that exists: resume first.\n\n{_ABOUT_CONTROLS}",
    ),
    Command(
        "resume", "end every pause, or one group's", (_GROUP, _TIMEOUT, _JSON), _ABOUT_CONTROLS
    ),
    Command(
        "wake",
        "wake a sleeping cluster, and hold it awake",
        (_FOR, _TIMEOUT, _JSON),
        _ABOUT_CONTROLS,
    ),
    Command(
        "sleep",
        "undo `wake`, and let an idle cluster sleep now",
        (_TIMEOUT, _JSON),
        _ABOUT_CONTROLS,
    ),
    Command(
        "run",
        "scale a cluster from this machine, until interrupted",
        (
            Option(
                "--once",
                action="store_true",
                help="run one loop, or watch once if --watch-seconds is given",
            ),
        ),
        """\
It starts an invocation every minute. SIGINT or SIGTERM stops it and releases
the Lease. A temporary fault, such as throttling, is logged. A lasting one, such
as a missing permission, ends the command, unless an invocation has already
worked. With --once, any fault or failed action gives a nonzero exit status.""",
    ),
    Command(
        "invoke",
        "run a function as its platform would",
        (
            Option("function", choices=("reconcile", "lifecycle"), help="the function"),
            Option("event", metavar="EVENT.json", help="the event; - is standard input"),
            Option("--demo", action="store_true", help="use a simulated cluster and account"),
        ),
        """\
It prints the result as JSON, and logs to standard error. A failed action is
only counted in failed_actions. A failed message of an SQS batch gives exit
status 1. The time limit is 150 seconds, or 60 for lifecycle on AWS.

With --demo, a lifecycle event's instance, group and time are replaced by those
of a busy node in the simulated cluster.""",
    ),
    Command(
        "uninstall",
        "remove nodetide's hooks, scale-in protection, taints, cordons and state",
        details="""\
It needs an administrator's access. Pause nodetide or roll back first, or it
refuses while nodetide has held the Lease in the last two minutes. Delete the
function afterwards. With --dry-run, which an imported NODETIDE_ARGS holds, it
only lists its steps.

It removes:
  - nodetide's taints, cordons and annotations, except on an instance that is
    terminating. A pod that was released for surge is restored.
  - DeletionCandidateOfClusterAutoscaler taints, unless Cluster Autoscaler runs.
  - The scale-in protection that nodetide set.
  - The hooks nodetide-launch and nodetide-terminate. Instances that the latter
    holds are drained first, for up to --max-pod-eviction-time.
  - The ConfigMaps nodetide-state, -status, -history and -wake, and Cluster
    Autoscaler's status if nodetide wrote it last. A function on standby writes
    nodetide-status again.

It leaves the Lease (released), nodetide-pause, the ConfigMaps that flags name,
the RBAC and the stack. If an instance was detached for a spot notice that
proved false, it names that instance for you to terminate.

If a step fails, the others go on, the state is kept and the exit status is 1.
Run it again.""",
    ),
)
