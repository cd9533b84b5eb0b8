"""The steps of `verify`, and its printed summary."""

from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import bayes_prior as bp
from bayes_prior.cli.inputs import OUTPUT_FILE_OPTIONS, Inputs, list_input_names
from bayes_prior.cli.options import Options
from bayes_prior.cli.outputs import format_json, print_text
from bayes_prior.cli.runners import compute_result
from bayes_prior.cli.verification.comparison import Comparison, compare_results
from bayes_prior.cli.verification.recorded_files import (
    FileCheck,
    check_file,
    list_directories,
    parse_recorded_command,
)
from bayes_prior.cli.verification.refitting import refit_result
from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import format_names
from bayes_prior.printing import format_count
from bayes_prior.results.base import Result
from bayes_prior.results.formatting import to_json_types
from bayes_prior.results.provenance import get_versions

_MAX_PRINTED_DIFFERENCES = 20


@dataclass
class Verification:
    """What `verify` found. `comparison` is None if the result could not be recomputed."""

    inputs: list[FileCheck] = field(default_factory=list)
    outputs: list[FileCheck] = field(default_factory=list)
    comparison: Comparison | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def has_same_inputs(self) -> bool:
        return all(check.status == "unchanged" for check in self.inputs)

    @property
    def passed(self) -> bool:
        """Whether all inputs and recomputed values match, and no output has changed.

        An output may be missing, because an archive need not keep outputs.
        """
        return (
            self.has_same_inputs
            and all(check.status != "changed" for check in self.outputs)
            and self.comparison is not None
            and not self.comparison.differences
        )


def run_verify(options: Options) -> int:
    """Verify a saved result, print the findings and return the exit status."""
    path, overrides = Path(options.result), dict(options.file or ())
    saved, verification = bp.load(path), Verification()
    if saved.audit.command.startswith("bayes-prior "):
        recorded = parse_recorded_command(saved.audit.command)
        _check_files(verification, saved, recorded, path, overrides)
        paths = {check.role: check.path for check in verification.inputs}
        recompute = partial(_recompute_from_files, saved, paths)
    elif overrides:
        raise InputError(f"{path} was saved from Python, and names no file. Leave out --file.")
    else:
        recompute = partial(refit_result, saved)
        verification.notes.append(
            "The result was saved from Python and names no input file, so only what follows from "
            "the counts stored in it was recomputed."
        )
    if missing := [check.role for check in verification.inputs if check.status == "missing"]:
        verification.notes.append(
            f"The result was not recomputed. Give each missing input as --file '{missing[0]}=PATH'."
        )
    else:
        # Only a random computation on unchanged inputs may differ by Monte Carlo error.
        should_replicate = saved.audit.seed is not None and verification.has_same_inputs
        try:
            verification.comparison = compare_results(
                saved, recompute(None), recompute if should_replicate else None
            )
        except InputError as error:
            verification.notes.append(f"The result could not be recomputed. {error}")
    if changes := [
        f"{name} {saved.audit.versions[name]} is now {version}"
        for name, version in get_versions().items()
        if saved.audit.versions.get(name, version) != version
    ]:
        verification.notes.append(f"Versions differ: {', '.join(changes)}.")
    if not saved.passed:
        failed = format_names(name for name, check in saved.checks.items() if not check.passed)
        verification.notes.append(f"The result itself records failed checks: {failed}.")
    if options.json:
        findings = {"verified": verification.passed, **asdict(verification)}
        print_text(format_json(to_json_types(findings)))
    else:
        print_text(_format_summary(verification, options.result))
    return int(not verification.passed)


def _check_files(
    verification: Verification,
    saved: Result,
    recorded: Options,
    path: Path,
    overrides: dict[str, str],
) -> None:
    """Add the checks of the recorded inputs and outputs to `verification`."""
    audit, directories = saved.audit, list_directories(path, recorded.save)
    inputs = list_input_names(recorded)
    outputs = {
        role: name
        for role in OUTPUT_FILE_OPTIONS
        if role in audit.outputs and (name := getattr(recorded, role))
    }
    names = inputs | outputs
    if unknown := overrides.keys() - {*names, *names.values()}:
        raise InputError(
            f"--file names {format_names(sorted(unknown))}, which the result does not record. "
            f"Choose from {format_names(map(repr, names))}."
        )
    verification.inputs = [
        check_file(role, name, audit.inputs.get(role), directories, overrides)
        for role, name in inputs.items()
    ]
    verification.outputs = [
        check_file(role, name, audit.outputs.get(role), directories, overrides)
        for role, name in outputs.items()
    ]


def _recompute_from_files(saved: Result, paths: dict[str, str], seed: int | None) -> Result:
    """Compute the result from the files at `paths`, with `seed` or else the recorded one."""
    options = parse_recorded_command(saved.audit.command)
    vars(options).update(dict.fromkeys(OUTPUT_FILE_OPTIONS))
    if seed is not None:
        options.seed = seed
    with ExitStack() as stack:
        result, *_ = compute_result(Inputs(options, stack, paths, is_quiet=True))
    return result


def _format_summary(verification: Verification, name: str) -> str:
    comparison = verification.comparison
    lines = [f"{name} is {'verified' if verification.passed else 'NOT verified'}.", ""]
    lines.append(f"Saved file: {name} matches its checksum.")
    for kind, checks in ("Input", verification.inputs), ("Output", verification.outputs):
        lines += [f"{kind} ({check.role}): {check.path} is {check.status}." for check in checks]
    if comparison is not None:
        differences, tolerated_count = comparison.differences, comparison.tolerated_count
        equal_count = comparison.value_count - tolerated_count - len(differences)
        counts = {"equal": equal_count, "within Monte Carlo error": tolerated_count}
        counts["different"] = len(differences)
        listed = ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)
        if equal_count == comparison.value_count:
            lines.append("Recomputed: every value is equal.")
        else:
            lines.append(
                f"Recomputed: of {format_count(comparison.value_count, 'value')}, {listed}."
            )
        lines += [
            f"  {difference.name}: saved {_format_value(difference.saved)}, "
            f"recomputed {_format_value(difference.recomputed)}"
            for difference in differences[:_MAX_PRINTED_DIFFERENCES]
        ]
        if differences[_MAX_PRINTED_DIFFERENCES:]:
            lines.append("  --json lists the other differences.")
    # Text from the file must not control the terminal, or add a line to the summary.
    return "\n".join(
        "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
        for line in lines + verification.notes
    )


def _format_value(value: object) -> str:
    if value is None:
        return "nothing"
    return f"{value:.8g}" if isinstance(value, float) else f"{value!s:.200}"
