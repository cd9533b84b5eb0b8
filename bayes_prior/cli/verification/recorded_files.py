"""The command line in a saved result, and the files that it names.

A saved file is untrusted. Its command line is only parsed, and the files that it names are only
read, and only if they are regular files or directories.
"""

import io
import shlex
from collections.abc import Mapping
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from bayes_prior.cli.files.source import open_source
from bayes_prior.cli.options import Options, parse_options
from bayes_prior.cli.runners import RESULT_COMMANDS
from bayes_prior.errors import InputError


@dataclass(frozen=True)
class FileCheck:
    """A recorded file, such as the `role` "population".

    `status` is "unchanged", "changed" or "missing".
    """

    role: str
    path: str
    status: str


def parse_recorded_command(command: str) -> Options:
    """Parse `command`, which must be one of those that compute a result."""
    try:
        _, name, *arguments = shlex.split(command)
        if name not in RESULT_COMMANDS:
            raise ValueError(name)
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            return parse_options([name, *arguments])
    except (SystemExit, ValueError) as error:
        raise InputError(
            f"The recorded command {command!r:.300} is not a command of this release that "
            "computes a result. Verify the file with the release that saved it."
        ) from error


def list_directories(result_path: Path, recorded_path: str | None) -> list[Path]:
    """List the directories that recorded names may be relative to, most probable first."""
    # If the result was saved as archive/curve.nc, the command ran one level above its directory.
    depth = len(Path(recorded_path or "").parts) - 1
    result_path = result_path.resolve()
    return [*result_path.parents[depth : depth + 1], result_path.parent, Path.cwd()]


def check_file(
    role: str, name: str, digest: str | None, directories: list[Path], overrides: Mapping[str, str]
) -> FileCheck:
    """Find the file recorded as `name`, preferring a candidate whose SHA-256 is `digest`."""
    if role in overrides or name in overrides:
        candidates = [Path(overrides.get(role) or overrides[name])]
    elif name == "-":
        candidates = []
    else:
        # Also try the base name. `PureWindowsPath` splits at either kind of slash.
        names = name, PureWindowsPath(name).name
        candidates = [directory / candidate for candidate in names for directory in directories]
    existing = [path for path in dict.fromkeys(candidates) if path.is_file() or path.is_dir()]
    for path in existing:
        if _hash_path(path) == digest:
            return FileCheck(role, _format_path(path), "unchanged")
    if existing:
        return FileCheck(role, _format_path(existing[0]), "changed")
    return FileCheck(role, name, "missing")


def _hash_path(path: Path) -> str:
    try:
        with open_source(str(path.absolute())) as source:
            return source.compute_sha256()
    except InputError:  # The file was readable when it was recorded, so it counts as changed.
        return ""


def _format_path(path: Path) -> str:
    path, directory = path.absolute(), Path.cwd()
    is_inside = path.is_relative_to(directory) and path != directory / "-"
    return str(path.relative_to(directory) if is_inside else path)
