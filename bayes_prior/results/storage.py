"""Results as netCDF files, without pickle.

The netCDF groups `posterior`, `sample_stats` and `log_prior` are for ArviZ. The `bayes_prior` group
holds the result, by the names in `schema`. The file ends with the SHA-256 of all preceding bytes.

The file's bytes are validated before HDF5 reads them, since HDF5 can loop forever on damaged input.
"""

import dataclasses
import hashlib
import io
import mmap
import os
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bayes_prior.atomic import replace_atomically
from bayes_prior.errors import InputError
from bayes_prior.results import encoding
from bayes_prior.results.encoding import Value
from bayes_prior.results.schema import FORMAT

if TYPE_CHECKING:
    import xarray

_RESULT_GROUP = "bayes_prior"
_FORMAT_ATTRIBUTE = "bayes_prior_format"

_CHECKSUM_SIZE = 32
_HEAP_SIGNATURE = re.compile(rb"GCOL\x01\0\0\0")
_HEAP_HEADER = struct.Struct("<H6xQ")
"""A heap object's index and size. The heap's own header has its size at the same offset."""


class FrozenMapping(Mapping[str, Value]):
    """A read-only dict that, unlike `types.MappingProxyType`, can be sent to a worker."""

    def __init__(self, items: Mapping[str, Value]) -> None:
        self._items = dict(items)

    def __getitem__(self, name: str) -> Value:
        return self._items[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)


def freeze_record(value: object) -> None:
    """Make the arrays and mappings inside a dataclass read-only, recursively."""
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    elif isinstance(value, tuple | Mapping):
        for item in value if isinstance(value, tuple) else value.values():
            freeze_record(item)
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            freeze_record(item := getattr(value, field.name))
            if isinstance(item, dict):
                object.__setattr__(value, field.name, FrozenMapping(item))


def save_result(result: object, tree: xarray.DataTree, path: str | os.PathLike[str]) -> None:
    """Write `result`, with the groups for ArviZ in `tree`."""
    import h5netcdf

    # HDF5 can crash the process when a disk fills, so the file is built in memory.
    buffer = io.BytesIO(tree.to_netcdf(engine="h5netcdf"))
    with h5netcdf.File(buffer, "r+") as file:
        group = file.create_group(_RESULT_GROUP)
        group.attrs[_FORMAT_ATTRIBUTE] = FORMAT
        encoding.write_record(group, result)
    buffer.seek(0, os.SEEK_END)
    buffer.write(_compute_checksum(buffer.getvalue()))
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


@contextmanager
def open_result(path: str | os.PathLike[str]) -> Iterator[tuple[int, encoding.Group]]:
    """Yield a file's format version and its `bayes_prior` group. Read errors become InputError."""
    import h5py

    if not Path(path).is_file():
        raise InputError(f"There is no file {path}. Check the name.")
    damage_message = f"{path} is damaged, truncated or not a netCDF file. Save the result again."
    try:
        with (
            open(path, "rb") as raw,
            mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            is_intact = _has_valid_checksum(content)
            if not (is_intact or _has_valid_heaps(content)):
                raise InputError(damage_message)
        with h5py.File(path, "r") as file:
            if not is_intact:
                file.visit(lambda _: None)  # HDF5 checks the header of each object that it visits.
            if (group := file.get(_RESULT_GROUP)) is None or _FORMAT_ATTRIBUTE not in group.attrs:
                raise InputError(
                    f"{path} was not saved by bayes_prior. Open it with xarray or ArviZ."
                )
            if (version := int(np.asarray(group.attrs[_FORMAT_ATTRIBUTE]).item())) > FORMAT:
                raise InputError(
                    f"{path} has format version {version}, and this release reads up to {FORMAT}. "
                    "Upgrade bayes-prior."
                )
            if version > 1 and not is_intact:  # Format 1 has a checksum of its own group alone.
                raise InputError(damage_message)
            yield version, group
    except InputError, PermissionError:
        raise
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(damage_message) from error


def _compute_checksum(content: bytes | memoryview) -> bytes:
    """The bytes that end a saved file. Readers of netCDF ignore them."""
    return hashlib.sha256(content).digest()


def _has_valid_checksum(content: mmap.mmap) -> bool:
    with memoryview(content) as view:
        return _compute_checksum(view[:-_CHECKSUM_SIZE]) == content[-_CHECKSUM_SIZE:]


def _has_valid_heaps(content: mmap.mmap) -> bool:
    """Whether the objects in each global heap, where HDF5 keeps text, end at the heap's end.

    HDF5 follows their sizes unchecked, so a size of 0 is an infinite loop. The layout is in section
    III.E of the HDF5 File Format Specification.
    """
    for start in [match.start() for match in _HEAP_SIGNATURE.finditer(content)]:
        if start + _HEAP_HEADER.size > len(content):
            return False
        offset, end = start + _HEAP_HEADER.size, start + _HEAP_HEADER.unpack_from(content, start)[1]
        if end > len(content):
            return False
        while offset + _HEAP_HEADER.size <= end:
            index, size = _HEAP_HEADER.unpack_from(content, offset)
            if index == 0 and offset + size != end:  # Free space must be the rest of the heap.
                return False
            offset += size if index == 0 else _HEAP_HEADER.size + size + -size % 8
        if offset > end:
            return False
    return True
