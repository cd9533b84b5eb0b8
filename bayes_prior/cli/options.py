"""The command line parser. The package `arguments` defines most options and their help texts."""

from argparse import Action, ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

import bayes_prior
from bayes_prior.cli.arguments.common import add_printing_options
from bayes_prior.cli.arguments.prevalence import (
    add_estimate_options,
    add_plan_options,
    add_recalibrate_options,
)
from bayes_prior.cli.arguments.ratings import (
    add_calibrate_options,
    add_forecast_options,
    add_validate_options,
)
from bayes_prior.cli.arguments.value_types import parse_file_override

_EPILOG = (
    "Proportions may be written 0.04 or 4%. Exit status: 0 success, 1 a check failed under "
    "--strict, 2 invalid input, 3 internal error, 130 interrupted, 141 closed pipe."
)


class _VersionAction(Action):
    """Prints the version, which is looked up lazily to keep startup fast."""

    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> None:
        print(f"bayes-prior {bayes_prior.__version__}")
        parser.exit()


class Options(Namespace):
    """Parsed options that record which of them the command has read.

    Attributes
    ----------
    file_roles
        The roles of the command's input files, except those of --labels.
    option_names
        Every option of the command, such as "--target-history", by its attribute's name.
    column_options
        The attribute names of the options whose metavar is COLUMN, such as "exposure".
    unread
        The subset of `option_names` given but not yet read. Access through `vars` is not tracked.
    """

    def __getattribute__(self, name: str) -> Any:
        super().__getattribute__("__dict__").get("unread", {}).pop(name, None)
        return super().__getattribute__(name)


def parse_options(arguments: Sequence[str]) -> Options:
    """Parse a command line. Repeating an option that takes one value is an error."""
    options = build_parser().parse_args(arguments, Options())
    command, unread = options.command_parser, {}
    # argparse has no public list of a parser's options.
    actions = {name: action for action in command._actions for name in action.option_strings}
    names = (argument.partition("=")[0] for argument in arguments)
    for name in filter(actions.__contains__, names):
        dest = actions[name].dest
        # `plan --change` is stored as a list because it takes two values, but is not repeatable.
        is_repeatable = isinstance(vars(options).get(dest), list | bool)
        if dest in unread and (not is_repeatable or (options.command, dest) == ("plan", "change")):
            command.error(f"{name} is given more than once. Give one value.")
        unread[dest] = name
    options.option_names = {action.dest: name for name, action in actions.items()} | unread
    options.column_options = [
        action.dest for action in actions.values() if action.metavar == "COLUMN"
    ]
    options.unread = unread
    return options


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="bayes-prior",
        description="Estimate how common a class is among scored rows that have no labels, and "
        "recalibrate their probabilities, by the law of total odds.",
        epilog="Start with: bayes-prior demo",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--version", action=_VersionAction, nargs=0, help="show the version and exit"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, add_options in (
        ("demo", "run two examples on bundled data", None),
        (
            "estimate",
            "estimate the prevalence in a population with few labels or none",
            add_estimate_options,
        ),
        ("plan", "choose the rows to label next", add_plan_options),
        (
            "recalibrate",
            "give each row's probability at a known prevalence",
            add_recalibrate_options,
        ),
        (
            "calibrate",
            "calibrate probabilities or a PD curve to a target mean",
            add_calibrate_options,
        ),
        (
            "forecast",
            "forecast the coming default rate from a rating history",
            add_forecast_options,
        ),
        ("validate", "test a PD curve against the defaults that followed", add_validate_options),
        ("verify", "check a saved result against its files, and recompute it", _add_verify_options),
    ):
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=_EPILOG if add_options else None,
            allow_abbrev=False,
        )
        command.set_defaults(command_parser=command)
        if add_options:
            add_options(command)
    return parser


def _add_verify_options(command: ArgumentParser) -> None:
    command.epilog = (
        "No file is written. Exit status: 0 verified, 1 something differs or could not be "
        "recomputed, 2 the file is damaged or invalid."
    )
    add = command.add_argument
    add("result", metavar="RESULT", help="a file from --save")
    add(
        "--file",
        action="append",
        type=parse_file_override,
        metavar="ROLE=PATH",
        help="the location of a file that has moved, by its role or its recorded name; repeatable",
    )
    add_printing_options(command)
