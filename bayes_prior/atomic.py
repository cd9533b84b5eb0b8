"""Atomic file replacement."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bayes_prior.errors import InputError


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block succeeds."""
    target = Path(path).resolve()
    if target.is_dir():
        raise InputError(f"{path} is a directory. Give the name of a file to write.")
    if not target.parent.is_dir():
        raise InputError(f"The directory of {path} does not exist. Create it, or choose another.")
    with reserve_temporary_path(target) as temporary_path:
        yield temporary_path
        with temporary_path.open("rb+") as temporary_file:
            os.fsync(temporary_file.fileno())
        if target.exists():
            temporary_path.chmod(target.stat().st_mode)
        temporary_path.replace(target)


@contextmanager
def reserve_temporary_path(target: Path) -> Iterator[Path]:
    """Yield a hidden path in the directory of `target`, and delete that file afterwards."""
    # On Windows, tempfile retries almost indefinitely in a directory that denies writing.
    path = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)
