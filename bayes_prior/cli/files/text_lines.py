"""Decoding a text file, and reading it in blocks of whole lines."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import chardet

from bayes_prior.cli.files.source import Source
from bayes_prior.cli.files.table import (
    NoteCallback,
    ReadSettings,
)
from bayes_prior.errors import InputError
from bayes_prior.progress import ProgressCallback

MAX_LINE_LENGTH = 4_000_000
BLOCK_SIZE = MAX_LINE_LENGTH
"""The number of characters read at a time."""

_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
"""The encodings to detect. A table has too little prose to tell single-byte code pages apart."""


@dataclass(frozen=True)
class LineReader:
    """Reads whole lines of `text`. The offset of the underlying `file` measures progress."""

    source: Source
    text: IO[str]
    file: IO[bytes]

    def read_lines(self, size: int = 0) -> str:
        """Read `size` characters and the rest of the current line. By default, read one line."""
        block = self.text.read(size) + self.text.readline(MAX_LINE_LENGTH + 2)
        last_line = block[-MAX_LINE_LENGTH - 3 :].rstrip("\r\n")[-MAX_LINE_LENGTH - 1 :]
        if len(last_line) > MAX_LINE_LENGTH and "\n" not in last_line and "\r" not in last_line:
            raise InputError(
                f"{self.source.name} has a line of over {MAX_LINE_LENGTH:,} characters, which is "
                "the limit. Give a table with one row on each line."
            )
        return block

    def read_blocks(self, advance: ProgressCallback) -> Iterator[str]:
        size, bytes_read = self.source.path.stat().st_size, 0
        while block := self.read_lines(BLOCK_SIZE):
            advance((self.file.tell() - bytes_read) / size)
            bytes_read = self.file.tell()
            yield block


@contextmanager
def open_lines(source: Source, encoding: str) -> Iterator[LineReader]:
    with (
        source.open_decompressed() as (stream, file),
        io.TextIOWrapper(stream, encoding, newline="") as text,
    ):
        yield LineReader(source, text, file)


def detect_encoding(source: Source, settings: ReadSettings, notify: NoteCallback) -> str:
    """Return --encoding or the detected encoding. ASCII is read as its superset, UTF-8."""
    if settings.encoding:
        return settings.encoding
    if "encoding" not in source.cache:
        with source.open_decompressed() as (stream, _):
            source.cache["encoding"] = chardet.detect(
                stream.read(BLOCK_SIZE),
                max_bytes=BLOCK_SIZE,
                include_encodings=_ENCODINGS,
                compat_names=False,
            )["encoding"]
    if (encoding := source.cache["encoding"]) is None:
        raise InputError(f"{source.name} is in no known format. If it is text, give --encoding.")
    if encoding == "cp1252":
        notify(f"Read {source.name} as Windows-1252. If names look wrong, give --encoding.")
    return encoding.replace("ascii", "utf-8")
