"""Running a command that reads tables, by `run_NAME` in the module `cli/NAME.py`.

Such a function writes no file. It returns the function that writes --output, so that the caller
can first reject unused options.
"""

import pkgutil
from dataclasses import replace
from typing import Any

from bayes_prior.cli.inputs import Inputs
from bayes_prior.cli.outputs import CommandResult

RESULT_COMMANDS = ("estimate", "calibrate", "forecast", "validate")
"""The commands that return a `CommandResult`, which `verify` can recompute.

The others, `plan` and `recalibrate`, return a `SummaryAndWriter`.
"""


def call_runner(inputs: Inputs) -> Any:
    """Import the command's module, and no other command's, and call its `run_NAME` function."""
    name = inputs.options.command
    return pkgutil.resolve_name(f"bayes_prior.cli.{name}:run_{name}")(inputs)


def compute_result(inputs: Inputs) -> CommandResult:
    """Run one of `RESULT_COMMANDS`, and add the names of the columns to its audit record."""
    result, write_output, summaries = call_runner(inputs)
    values, options = vars(inputs.options), dict(result.audit.options)
    for name in inputs.options.column_options:
        if headers := values[name]:
            options[name] = ",".join(headers) if isinstance(headers, list) else headers
    if "history_weights" in options:  # The library recorded the column's role, not its header.
        options["history_weights"] = values["weights"]
    audit = replace(result.audit, options=options, headers=inputs.list_headers())
    return CommandResult(replace(result, audit=audit), write_output, summaries)
