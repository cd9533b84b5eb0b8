"""Command dispatch: open the inputs, run the command and write its outputs."""

import datetime
import shlex
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from bayes_prior.cli.inputs import OUTPUT_FILE_OPTIONS, Inputs
from bayes_prior.cli.options import Options
from bayes_prior.cli.output_files import reject_label_overwrite, validate_output_paths, write_file
from bayes_prior.cli.outputs import print_result, print_summary, print_text
from bayes_prior.cli.runners import RESULT_COMMANDS, call_runner, compute_result
from bayes_prior.results.base import Result
from bayes_prior.results.provenance import Audit, resolve_seed

_REPORT_FIELDS = ("title", "portfolio", "date", "author")


def run_command(options: Options, arguments: list[str]) -> int:
    """Run the command in `options`, parsed from `arguments`, and return the exit status."""
    if options.command == "demo":
        from bayes_prior.cli.demo import run_demo

        print_text(run_demo())
        return 0
    if options.command == "verify":
        from bayes_prior.cli.verification.command import run_verify

        return run_verify(options)
    # Add the date and the seed to the recorded command, so that a rerun writes the same files.
    if getattr(options, "report", None) is not None and options.date is None:
        options.date = str(datetime.date.today())
        arguments = [arguments[0], "--date", options.date, *arguments[1:]]
    if getattr(options, "seed", 0) is None:
        options.seed = resolve_seed(None)
        arguments = [arguments[0], "--seed", str(options.seed), *arguments[1:]]
    with ExitStack() as stack:
        inputs = Inputs(options, stack)
        validate_output_paths(options, inputs.names.values())
        reject_label_overwrite(inputs)
        command = shlex.join(["bayes-prior", *arguments])
        if options.command not in RESULT_COMMANDS:
            summary, write_rows = call_runner(inputs)
            inputs.reject_unused_options()
            audit_record = Audit(
                inputs.hash_files(),
                {},
                getattr(options, "seed", None),
                command,
                outputs={"output": write_file(options.output, write_rows)} if write_rows else {},
                headers=inputs.list_headers(),
            )
            print_summary(summary, audit_record, as_json=options.json)
            return 0
        report_options = (*_REPORT_FIELDS, "positive_name")
        if options.report is None:
            inputs.reject_options("needs --report", *report_options)
        result, write_output, lazy_summaries = compute_result(inputs)
        summaries = list(lazy_summaries)
        parsed_digests = {
            f"{role}, as read": digest for role, digest in result.audit.inputs.items()
        }
        audit = replace(result.audit, inputs=inputs.hash_files() | parsed_digests, command=command)
        inputs.reject_unused_options(*report_options)
        result = _write_outputs(replace(result, audit=audit), write_output, options)
    print_result(result, summaries, as_json=options.json)
    return int(options.strict and not result.passed)


def _write_outputs(result: Result, write_output: Callable[[str], None], options: Options) -> Result:
    """Write the requested files, and return `result` with their digests in its audit record.

    The report and the saved result each record the digests of the files written before them.
    """
    report_fields = {name: getattr(options, name) for name in _REPORT_FIELDS}
    for option in OUTPUT_FILE_OPTIONS:
        writers: dict[str, Callable[[str], None]] = {
            "output": write_output,
            "report": partial(result.report, **report_fields, positive=options.positive_name),
            "save": result.save,
        }
        if (path := getattr(options, option)) is not None:
            digests = {**result.audit.outputs, option: write_file(path, writers[option])}
            result = replace(result, audit=replace(result.audit, outputs=digests))
    return result
