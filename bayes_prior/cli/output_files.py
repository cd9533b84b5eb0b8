"""Validation of output paths, and protection of existing files from being overwritten.

An existing file may be replaced if it is empty, if this program wrote exactly those bytes, or if
its content shows that it holds no labels. Any other file is rejected, including one that cannot be
parsed. The program recognizes its own output by a *marker*: an empty file in the user's cache
directory, whose name is the output's SHA-256.
"""

import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import platformdirs
from python_calamine import CalamineWorkbook

from bayes_prior.atomic import reserve_temporary_path
from bayes_prior.cli.arguments.common import DEFAULT_HEADERS
from bayes_prior.cli.files.reading import open_table
from bayes_prior.cli.files.source import Source, hash_file, open_source, translate_read_errors
from bayes_prior.cli.files.table import Column, ReadSettings, normalize_header
from bayes_prior.cli.files.writing import get_output_format
from bayes_prior.cli.inputs import OUTPUT_FILE_OPTIONS, Inputs
from bayes_prior.cli.plan_labels import KEY_HEADER
from bayes_prior.errors import InputError


def validate_output_paths(options: Namespace, inputs: Iterable[str]) -> None:
    """Reject outputs that cannot be written, or that would replace an input or one another."""
    descriptions = {_get_file_identity(name): f"the input {name}" for name in inputs}
    for option in OUTPUT_FILE_OPTIONS:
        if (name := getattr(options, option, None)) is None:
            continue
        if name in ("", "-"):
            raise InputError(f"--{option} needs the name of a file. To pipe a result, use --json.")
        with translate_write_errors(name):
            path, identity = Path(name).resolve(), _get_file_identity(name)
            if identity in descriptions:
                raise InputError(
                    f"--{option} {name} is also {descriptions[identity]}. Choose another path."
                )
            descriptions[identity] = f"--{option}"
            if not path.parent.is_dir():
                raise InputError(
                    f"The directory {path.parent} of --{option} does not exist. Create it."
                )
            if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
                raise InputError(
                    f"{name} is a directory, a device or read-only. Choose another name."
                )
            if any(
                _get_file_identity(str(directory)) in descriptions for directory in path.parents
            ):
                raise InputError(
                    f"--{option} {name} is inside an input directory. Choose another path."
                )
            # Create a file now, so that an unwritable directory fails before the computation.
            with reserve_temporary_path(path) as probe:
                probe.touch()
    if options.output is not None:
        get_output_format(options.output)


@contextmanager
def translate_write_errors(name: str) -> Iterator[None]:
    """Convert an `OSError` to an `InputError` that names `name`, not its temporary file."""
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise InputError(
            f"Cannot write {name}: {reason}. Correct that, or write elsewhere."
        ) from error


def _get_file_identity(name: str) -> object:
    """Return a key that is equal for all paths to one file, including hard and symbolic links."""
    with suppress(OSError, ValueError):
        status = os.fstat(sys.stdin.fileno()) if name == "-" else os.stat(name)
        return status.st_dev, status.st_ino
    return os.path.normcase(os.path.realpath(name))


_ADDED_HEADER_PATTERN = re.compile(
    r"(probability|low|high|margin [abc]|with margin|with floor|master grade)( .+)?"
)
_RESULT_LAYOUT = [Column("probability", ("probability",), "", "number")]


def write_file(path: str, write: Callable[[str], None]) -> str:
    """Call `write`, and return the file's SHA-256. A marker lets a later run replace the file."""
    with translate_write_errors(path):
        write(path)
        digest = hash_file(Path(path))
    with suppress(OSError):
        marker = _get_marker_path(digest)
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
    return digest


def reject_label_overwrite(inputs: Inputs) -> None:
    """Reject an --output, --report or --save that would replace a file that may hold labels."""
    for option in filter(inputs.has_option, OUTPUT_FILE_OPTIONS):
        path = Path(name := getattr(inputs.options, option))
        if not path.exists() or not path.stat().st_size or _is_unchanged_output(path):
            continue
        with suppress(InputError), open_source(name) as source, translate_read_errors(name):
            if _has_no_labels(source, inputs):
                continue
        raise InputError(
            f"{name} may hold labels, which would be lost. Choose another --{option}, or delete "
            "that file. A filled-in plan is read with --labels.",
            parameter=option,
        )


def _get_marker_path(digest: str) -> Path:
    return platformdirs.user_cache_path("bayes-prior") / "outputs" / digest


def _is_unchanged_output(path: Path) -> bool:
    with suppress(OSError):
        return _get_marker_path(hash_file(path)).exists()
    return False


def _has_no_labels(source: Source, inputs: Inputs) -> bool:
    """Return whether `source` is a saved result, a report, or a table that has no labels.

    A table qualifies if it is empty, or has no label column and resembles this command's output.
    """
    if source.kind == "result":
        with h5py.File(source.path) as file:
            return "bayes_prior" in file
    with source.path.open("rb") as file:
        # A report is recognized by its Content-Security-Policy.
        if re.match(rb"\s*<!DOCTYPE html>.*default-src 'none'", file.read(1024), re.DOTALL):
            return True
        file.seek(0)
        if source.kind == "workbook" and CalamineWorkbook.from_filelike(file).sheet_names[1:]:
            return False
    notes: list[str] = []
    options = vars(inputs.options)
    settings = ReadSettings(encoding=options["encoding"])
    table = open_table(source, [_RESULT_LAYOUT], settings, notes.append)
    # Reading every line raises `InputError` if a cell has no header.
    row_count = sum(len(batch.lines) for batch in table.read_batches([0], lambda _: None))
    header = {normalize_header(name) for name in table.stored_header}
    if not row_count and len(header) == 1 and not notes:
        return True
    label_names = [KEY_HEADER, *DEFAULT_HEADERS["label"]]
    label_names += [*(options.get("label_column") or ()), *(options.get("rater_columns") or ())]
    if inputs.has_option("audit_labels"):
        label_names.append(options["audit_labels"])
    # A note means that rows were skipped, and they may hold labels.
    if notes or header & set(map(normalize_header, label_names)):
        return False
    if "population" not in inputs.sources:  # `forecast` and `validate` write tables of counts.
        return bool(header & {"obligors", "realised"})
    layouts = [[inputs.get_column("score")], [inputs.get_column("grade")]]
    input_header = {
        normalize_header(name) for name in inputs.open_table("population", layouts).stored_header
    }
    return bool(header - input_header) and all(
        map(_ADDED_HEADER_PATTERN.fullmatch, header - input_header)
    )
