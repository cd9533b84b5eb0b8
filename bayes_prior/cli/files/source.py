"""Input files: opening, format detection, decompression and hashing."""

import hashlib
import re
import shutil
import sys
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any
from urllib.parse import unquote

from xopen import xopen

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import format_names, pad_numbers
from bayes_prior.progress import show_progress

_SIGNATURES = {
    rb"PAR1": "parquet",
    rb"PK\x03\x04": "zip",
    rb"\xd0\xcf\x11\xe0": "workbook",
    rb"\x89HDF": "result",
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01": "stata",
    rb"\x00{12}\xc2\xea\x81\x60": "sas7bdat",
    rb"HEADER RECORD\*{7}LIB": "xport",
}
MAX_CACHED_BYTES = 1 << 27
"""A command reads a file several times. Up to this size its parsed cells are kept in memory."""

_WORKBOOK_MEMBERS = {"[Content_Types].xml", "content.xml"}


@dataclass(frozen=True)
class Source:
    """A file that can be read more than once.

    Attributes
    ----------
    name
        The name used in messages.
    kind
        "text" or a value of `_SIGNATURES`, detected from the content.
    parts
        The file itself, or the files of a directory.
    cache
        The digest, the encoding and the parsed cells, which all readers of the file share.
    is_cacheable
        Whether the source is a single file of at most `MAX_CACHED_BYTES`.
    """

    name: str
    path: Path
    kind: str
    parts: Sequence[Path]
    cache: dict[object, Any] = field(default_factory=dict, compare=False, repr=False)
    is_cacheable: bool = False

    def get_partition_keys(self, part: Path) -> dict[str, str]:
        """Return the columns that Hive-style directories such as month=2026-01 add to `part`."""
        directories = part.relative_to(self.path).parts[:-1]
        pairs = (name.split("=", 1) for name in directories if "=" in name)
        null = "__HIVE_DEFAULT_PARTITION__"
        return {unquote(name): unquote(value).replace(null, "") for name, value in pairs}

    def compute_sha256(self) -> str:
        """Hash the file or, for a directory, the output of `sha256sum` for its parts."""
        if "sha256" not in self.cache:
            self.cache["sha256"] = self._hash_parts()
        return self.cache["sha256"]

    def _hash_parts(self) -> str:
        with show_progress(f"Hashing {self.name}"):
            if not self.path.is_dir():
                return hash_file(self.path)
            lines = (
                f"{hash_file(part)}  {part.relative_to(self.path).as_posix()}\n"
                for part in self.parts
            )
            return hashlib.sha256("".join(lines).encode()).hexdigest()

    @contextmanager
    def open_decompressed(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """Yield the decompressed stream, and the underlying file for measuring progress."""
        with self.path.open("rb") as file, ExitStack() as stack:
            if self.kind != "zip":
                yield stack.enter_context(xopen(file, "rb", threads=0)), file
                return
            archive = stack.enter_context(zipfile.ZipFile(file))
            # macOS adds a hidden metadata file for each archive member.
            names = [
                name for name in archive.namelist() if name[-1] != "/" and Path(name).name[0] != "."
            ]
            if len(names) != 1:
                raise InputError(
                    f"{self.name} holds {len(names)} files ({format_names(names)}). Unpack it, and "
                    "give the one to read."
                )
            yield stack.enter_context(archive.open(names[0])), file


@contextmanager
def open_source(name: str) -> Iterator[Source]:
    """Open the file `name`, or standard input for "-". A pipe is copied to a temporary file."""
    path = Path(name)
    with ExitStack() as stack:
        if name == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise InputError(
                    "Nothing is piped to standard input. Pipe a table, or name a file."
                )
            name, path = "standard input", _copy_to_temporary_file(sys.stdin.buffer, stack)
        elif not path.exists():
            raise InputError(f"There is no file {name}. Check the name.")
        elif not path.is_file() and not path.is_dir():
            path = _copy_to_temporary_file(stack.enter_context(path.open("rb")), stack)
        with translate_read_errors(name):
            parts = _list_parts(path) if path.is_dir() else [path]
            is_cacheable = path.is_file() and path.stat().st_size <= MAX_CACHED_BYTES
            source = Source(name, path, _detect_format(parts[0]), parts, is_cacheable=is_cacheable)
        yield source


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Convert any decoder's or parser's exception to an `InputError` about the file `name`."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"{name} is not {getattr(error, 'encoding', 'Unicode')} text throughout. Name its "
            "encoding with --encoding, such as --encoding cp1252."
        ) from error
    except Exception as error:
        is_denied = isinstance(error, PermissionError)
        remedy = "Check its permissions." if is_denied else "It may be damaged: save it again."
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise InputError(f"Cannot read {name}: {reason:.200}. {remedy}") from error


def _copy_to_temporary_file(stream: IO[bytes], stack: ExitStack) -> Path:
    path = Path(stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))) / "piped"
    with path.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return path


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _list_parts(directory: Path) -> list[Path]:
    """List the data files in natural order, excluding markers such as _SUCCESS."""
    # The parts of a Delta table include deleted rows, which only its log identifies.
    if any(directory.rglob("_delta_log")):
        raise InputError(f"{directory} is a Delta table. Export its current rows to Parquet.")
    parts = [
        path
        for path in directory.rglob("*")
        if path.is_file() and path.stat().st_size
        if not any(
            name[0] in "._" and "=" not in name for name in path.relative_to(directory).parts
        )
    ]
    formats = {_detect_format(path): path.name for path in parts}
    if set(formats) not in ({"parquet"}, {"text"}):
        raise InputError(
            f"The directory {directory} must hold only Parquet parts or only text parts. It holds "
            f"{format_names(formats.values()) or 'no data files'}. Give one file."
        )
    return sorted(parts, key=lambda path: pad_numbers(str(path)))


def _detect_format(path: Path) -> str:
    with path.open("rb") as file:
        prefix = file.read(32)
    kind = next((kind for magic, kind in _SIGNATURES.items() if re.match(magic, prefix)), "text")
    if kind == "zip":
        with zipfile.ZipFile(path) as archive:
            return "workbook" if _WORKBOOK_MEMBERS & set(archive.namelist()) else kind
    return kind
