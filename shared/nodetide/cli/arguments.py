"""Parses the command line. Whatever is not a command's own option is left for the settings."""

from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from difflib import get_close_matches
from typing import NoReturn

from nodetide.cli.command_table import COMMANDS, Command
from nodetide.model.errors import BadInput
from nodetide.settings.inputs import check_argument_list, check_arguments
from nodetide.settings.parsing import FLAG_NAMES
from nodetide.settings.pasted import unpack_pasted
from nodetide.version import __version__

_COMMANDS = [command.name for command in COMMANDS]
_ABOUT_FLAGS = """\
FLAGS are Cluster Autoscaler's, such as --nodes=0:10:workers or --expander=priority,
and --dry-run, --prices and --watch-seconds. They follow any in NODETIDE_ARGS.
`nodetide config` lists them with their values."""


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message} (see `{self.prog} --help`)")


def parse_command_line(arguments: Sequence[str]) -> Namespace:
    """Returns the command's options, with its name as `command` and the other words as `flags`."""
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
    parser.set_defaults(duration=None, add_group=(), scale=(), lose_zone=())
    choices = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    for command in COMMANDS:
        description = f"{command.summary[0].upper()}{command.summary[1:]}.\n\n{command.details}"
        own = choices.add_parser(
            command.name,
            usage=command.usage + " [FLAGS]" * command.takes_flags,
            help=command.summary,
            description=description.strip(),
            epilog=_ABOUT_FLAGS if command.takes_flags else None,
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        own.set_defaults(demo=command.name == "demo")
        for option in command.options:
            own.add_argument(*option.names, **option.keywords)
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
    options = {each.name: _long_options(each) for each in COMMANDS}
    own, owners = options[command], [each for each in options if name in options[each]]
    if owners and name not in own:
        raise BadInput(f"{written} is an option of {', '.join(owners)}, not of {command}")
    nearest = get_close_matches(name, own, 1) and get_close_matches(name, (*own, *FLAG_NAMES), 1)
    if nearest and nearest[0] in own:
        if written == f"--{nearest[0]}" or written == "-o":
            raise BadInput(f"{written} must be an argument of its own, outside the list of flags")
        raise BadInput(f"unknown flag {written} (did you mean --{nearest[0]}?)")


def _long_options(command: Command) -> list[str]:
    names = (name for option in command.options for name in option.names)
    return [name.removeprefix("--") for name in names if name.startswith("--")]
