"""The command line. Whatever is not a command's own option is left for the settings."""

from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from difflib import get_close_matches
from typing import NoReturn

from nodetide.model.errors import BadInput
from nodetide.settings.inputs import check_argument_list, check_arguments
from nodetide.settings.parsing import FLAG_NAMES
from nodetide.settings.pasted import unpack_pasted
from nodetide.version import __version__

_COMMANDS = {
    "demo": (
        "[--cloud-provider aws|oci]",
        "watch a simulated week of a small cluster; needs no account or cluster",
    ),
    "run": ("[--once] [FLAGS]", "scale a cluster from this machine, until interrupted"),
    "status": ("[-o json] [FLAGS]", "show whether nodetide is working, and on what"),
    "history": (
        "[node/NAME | --group NAME] [--since DURATION] [-o json] [FLAGS]",
        "show which nodes were added and removed, when and why",
    ),
    "pause": (
        "[--group NAME] [--for DURATION] [--reason TEXT] [--timeout DURATION] [-o json] [FLAGS]",
        "stop the changes that nodetide makes by choice",
    ),
    "resume": ("[--group NAME] [--timeout DURATION] [-o json] [FLAGS]", "end every pause, or one"),
    "wake": (
        "[--for DURATION] [--timeout DURATION] [-o json] [FLAGS]",
        "wake a sleeping cluster, and hold it awake",
    ),
    "sleep": ("[--timeout DURATION] [-o json] [FLAGS]", "end that hold, and the idle timer"),
    "plan": (
        "[-o json|html] [--snapshot FILE] [WHAT-IF OPTIONS] [FLAGS]",
        "show what a pass would do and why",
    ),
    "savings": (
        "[-o json|html] [--snapshot FILE] [WHAT-IF OPTIONS] [FLAGS]",
        "show what the nodes cost, what they could, and how; changes nothing",
    ),
    "explain": (
        "pod|node|provreq|buffer/NAME [-n NAMESPACE] [-o json] [--snapshot FILE] [FLAGS]",
        "show why a pod, a request or a buffer waits, or a node stays",
    ),
    "snapshot": ("[-o FILE] [FLAGS]", "save what a pass reads, to plan from later"),
    "invoke": (
        "reconcile|lifecycle EVENT.json [--demo] [FLAGS]",
        "run a function as its platform would",
    ),
    "doctor": (
        "[-o json] [--role ARN] [FLAGS]",
        "check access, permissions and groups, and say how to mend each fault",
    ),
    "import": (
        "[-o FILE] [--from FILE] [--deployment NAME] [--autoscaler-version VERSION] [FLAGS]",
        "write the parameters of make deploy from Cluster Autoscaler's flags",
    ),
    "uninstall": ("[FLAGS]", "remove our hooks, protection, taints, cordons and state"),
    "config": ("[-o json] [FLAGS]", "show the effective settings; needs no cluster"),
}
_CONTROLS = ("pause", "resume", "wake", "sleep")
_WHAT_IF = {
    "add-group": ("NAME=TYPE[,like=GROUP[,min=0]]", "what if there were this group too"),
    "scale": ("deploy/NAME=N", "what if it had N replicas; also sts/NAME, deploy/NAMESPACE/NAME"),
    "lose-zone": ("ZONE", "what if this zone's nodes were gone, and none could be launched there"),
}
_OPTIONS = {
    "once": ("run",),
    "snapshot": ("plan", "savings", "explain"),
    **dict.fromkeys(_WHAT_IF, ("plan", "savings")),
    "demo": ("invoke",),
    "output": (
        "plan",
        "explain",
        "snapshot",
        "doctor",
        "import",
        "config",
        "status",
        "history",
        "savings",
        *_CONTROLS,
    ),
    "group": ("history", "pause", "resume"),
    "for": ("pause", "wake"),
    "reason": ("pause",),
    "timeout": _CONTROLS,
    "since": ("history",),
    "role": ("doctor",),
    "from": ("import",),
    "deployment": ("import",),
    "autoscaler-version": ("import",),
}
_FORMATS = {
    "status": ("json",),
    "history": ("json",),
    **dict.fromkeys(_CONTROLS, ("json",)),
    "plan": ("json", "html"),
    "savings": ("json", "html"),
    "explain": ("json",),
    "doctor": ("json",),
    "config": ("json",),
}
_ABOUT_FLAGS = """\
FLAGS are Cluster Autoscaler's, such as --nodes=0:10:workers or --expander=priority,
and --dry-run, --prices and --watch-seconds. They follow any in NODETIDE_ARGS.
`nodetide config` lists them with their values."""


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message} (see `{self.prog} --help`)")


def parse_command_line(arguments: Sequence[str]) -> Namespace:
    """The command's options, with its name as `command` and the settings' words as `flags`."""
    check_argument_list(arguments)
    if not arguments or arguments[0] not in (*_COMMANDS, "-h", "--help", "--version"):
        raise BadInput(_no_command(arguments))
    options, rest = _parser().parse_known_args(arguments)
    if options.command == "demo" and rest:
        raise BadInput(f"demo takes only --cloud-provider, but got {rest[0]!r}")
    options.flags = unpack_pasted(rest)
    check_arguments(options.flags)
    for word in options.flags:
        _refuse_stray_option(word, options.command)
    return options


def _parser() -> ArgumentParser:
    parser = _Parser(
        prog="nodetide",
        description="A Kubernetes node autoscaler that runs as cloud functions.",
        epilog=_ABOUT_FLAGS,
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"nodetide {__version__}")
    parser.set_defaults(demo=False, duration=None, add_group=(), scale=(), lose_zone=())
    choices = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    commands = {
        name: choices.add_parser(
            name,
            usage=f"nodetide {name} {usage}",
            help=purpose,
            description=f"{purpose[0].upper()}{purpose[1:]}.",
            epilog=_ABOUT_FLAGS if "FLAGS" in usage else None,
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        for name, (usage, purpose) in _COMMANDS.items()
    }
    commands["demo"].set_defaults(demo=True)
    commands["demo"].add_argument(
        "--cloud-provider", choices=("aws", "oci", "oci-oke"), default="aws", help="the cloud"
    )
    commands["run"].add_argument(
        "--once", action="store_true", help="make one pass, or watch once for --watch-seconds"
    )
    for name, formats in _FORMATS.items():
        commands[name].add_argument(
            "-o", "--output", choices=("text", *formats), default="text", help="the format"
        )
    for name in _OPTIONS["snapshot"]:
        commands[name].add_argument(
            "--snapshot", metavar="FILE", help="work offline from this one; - is standard input"
        )
    for option, (metavar, purpose) in _WHAT_IF.items():
        for name in _OPTIONS[option]:
            commands[name].add_argument(
                f"--{option}", action="append", default=[], metavar=metavar, help=purpose
            )
    for name in _OPTIONS["group"]:
        commands[name].add_argument("--group", metavar="NAME", help="only this node group")
    for name in _OPTIONS["for"]:
        commands[name].add_argument(
            "--for",
            dest="duration",
            metavar="DURATION",
            help="such as 2h; with no end if not given",
        )
    for name in _CONTROLS:
        commands[name].add_argument(
            "--timeout",
            metavar="DURATION",
            default="90s",
            help="the wait for a pass to see it (90s)",
        )
    commands["pause"].add_argument("--reason", metavar="TEXT", default="", help="for others to see")
    commands["history"].add_argument("--since", metavar="DURATION", help="such as 90m or 48h")
    commands["explain"].add_argument("subject", metavar="pod/NAME|node/NAME|provreq/NAME")
    commands["explain"].add_argument(
        "-n",
        dest="pod_namespace",
        metavar="NAMESPACE",
        help="the pod's, request's or buffer's; any, if not given",
    )
    for name in ("snapshot", "import"):
        commands[name].add_argument(
            "-o", "--output", metavar="FILE", default="-", help="write here, not to standard output"
        )
    commands["doctor"].add_argument(
        "--role", metavar="ARN", help="judge this IAM role, not the stack's or our own"
    )
    commands["import"].add_argument(
        "--from", dest="manifest", metavar="FILE", help="read these manifests, not the cluster"
    )
    commands["import"].add_argument(
        "--deployment", metavar="NAME", help="which workload, if there are several"
    )
    commands["import"].add_argument(
        "--autoscaler-version", metavar="VERSION", help="such as 1.31, if the image does not say"
    )
    commands["invoke"].add_argument(
        "function", choices=("reconcile", "lifecycle"), help="the function"
    )
    commands["invoke"].add_argument(
        "event", metavar="EVENT.json", help="the event; - is standard input"
    )
    commands["invoke"].add_argument(
        "--demo", action="store_true", help="use a simulated cluster and account"
    )
    return parser


def _no_command(arguments: Sequence[str]) -> str:
    choose = f"choose from {', '.join(_COMMANDS)} (see `nodetide --help`)"
    if not arguments:
        return f"a command is needed: {choose}"
    word = arguments[0]
    if nearest := get_close_matches(word.lower(), (*_COMMANDS, "--help", "--version"), 1, 0.7):
        return f"unknown command {word!r} (did you mean {nearest[0]}?)"
    problem = "the command comes first" if word.startswith("-") else f"unknown command {word!r}"
    return f"{problem}: {choose}"


def _refuse_stray_option(word: str, command: str) -> None:
    """The settings know nothing of the commands' options, and would suggest a flag instead."""
    written = word.partition("=")[0]
    name = "output" if written == "-o" else written.lstrip("-").replace("_", "-")
    if not written.startswith("-") or name in FLAG_NAMES:
        return
    if name in _OPTIONS and command not in _OPTIONS[name]:
        raise BadInput(f"{written} is an option of {', '.join(_OPTIONS[name])}, not of {command}")
    own = [option for option, commands in _OPTIONS.items() if command in commands]
    nearest = get_close_matches(name, own, 1) and get_close_matches(name, (*own, *FLAG_NAMES), 1)
    if nearest and nearest[0] in own:
        if written == f"--{nearest[0]}" or written == "-o":
            raise BadInput(f"{written} must be an argument of its own, outside the list of flags")
        raise BadInput(f"unknown flag {written} (did you mean --{nearest[0]}?)")
