"""Serialization of records as netCDF groups, using the stored names in `schema`.

A *record* is an instance of a dataclass in `schema.RECORD_TYPES`. A *group* here is netCDF's.

An array is a variable, a record is a group, and any other value is an attribute in JSON. A tuple of
arrays is concatenated, and a tuple of records is one group whose every field is a tuple, so the
number of variables does not grow with the number of segments.
"""

import dataclasses
import datetime
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayes_prior.results.schema import RECORD_TYPES

type Value = Any
"""A record, or anything that its fields may hold."""
type Group = Any
"""An `h5netcdf.Group` for writing, and an `h5py.Group` for reading."""
type RecordBuilder = Callable[[str, Mapping[str, Value]], Value]
"""Builds a record from its stored type and its values by stored name."""

_TYPE, _KEYS, _INDEX = "record_type", "record_keys", "record_index"
"""The names of the attributes that describe a group."""
_SHAPES_SUFFIX = "_shapes"
_STORED_TYPES = {record.class_name: name for name, record in RECORD_TYPES.items()}


def write_record(group: Group, record: Value) -> None:
    stored_type, values = _split_record(record)
    _write_items(group, values, {_TYPE: stored_type})


def _split_record(record: Value) -> tuple[str, dict[str, Value]]:
    """The record's stored type, and its values by stored name."""
    stored_type = _STORED_TYPES[type(record).__name__]
    record_type = RECORD_TYPES[stored_type]
    listed = {*record_type.field_names.values(), *record_type.inherited}
    if unlisted := [x.name for x in dataclasses.fields(record) if x.name not in listed]:
        raise TypeError(f"schema.RECORD_TYPES[{stored_type!r}] has no entry for {unlisted}.")
    return stored_type, {name: getattr(record, x) for name, x in record_type.field_names.items()}


def _write_items(group: Group, items: Mapping[str, Value], header: Mapping[str, Value]) -> None:
    for name, value in (*header.items(), *items.items()):
        _write_value(group, name, value)


def _write_value(group: Group, name: str, value: Value) -> None:
    if isinstance(value, np.ndarray):
        _write_array(group, name, value)
    elif dataclasses.is_dataclass(value):
        write_record(group.create_group(name), value)
    elif isinstance(value, pd.DataFrame):
        columns = {
            str(key): column.to_numpy() if column.dtype.kind in "biuf" else column.tolist()
            for key, column in value.reset_index().items()
        }
        header = {_TYPE: "table", _KEYS: list(columns), _INDEX: value.index.names}
        _write_items(group.create_group(name), columns, header)
    elif isinstance(value, Mapping) and any(map(_is_array_or_record, value.values())):
        _write_items(group.create_group(name), value, {_TYPE: "mapping", _KEYS: list(value)})
    elif isinstance(value, tuple | list) and any(isinstance(x, np.ndarray) for x in value):
        arrays = [x for x in value if x is not None]
        shapes = [(-1,) * arrays[0].ndim if x is None else x.shape for x in value]
        _write_array(group, name, np.concatenate(arrays, axis=None))
        _write_array(group, name + _SHAPES_SUFFIX, np.array(shapes, np.int64))
    elif isinstance(value, tuple | list) and any(map(dataclasses.is_dataclass, value)):
        types, rows = zip(
            *((None, {}) if x is None else _split_record(x) for x in value), strict=True
        )
        names = dict.fromkeys(key for row in rows for key in row)
        fields = {key: [row.get(key) for row in rows] for key in names}
        _write_items(group.create_group(name), fields, {_TYPE: types})
    else:
        group.attrs[name] = json.dumps(value, default=_convert_to_json)


def _is_array_or_record(value: Value) -> bool:
    return isinstance(value, np.ndarray) or dataclasses.is_dataclass(value)


def _write_array(group: Group, name: str, values: np.ndarray) -> None:
    # Naming a dimension by its size lets variables share it, and gives a name one size in a group
    # and its subgroups, as xarray's DataTree requires.
    sizes = {f"axis{axis}_size{size}": size for axis, size in enumerate(values.shape)}
    for dimension, size in sizes.items():
        if dimension not in group.dimensions:
            group.dimensions[dimension] = size
    is_boolean = values.dtype == bool
    stored = values.astype(np.int8) if is_boolean else values
    variable = group.create_variable(name, tuple(sizes), data=stored)
    if is_boolean:  # netCDF has no such type, and this is xarray's convention.
        variable.attrs["dtype"] = "bool"


def _convert_to_json(value: Value) -> Value:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, datetime.date):
        key = "$datetime" if isinstance(value, datetime.datetime) else "$date"
        return {key: value.isoformat()}
    if isinstance(value, Mapping):
        return dict(value)
    if _is_array_or_record(value):
        raise TypeError(f"A {type(value).__name__} cannot be saved inside a nested collection.")
    return str(value)  # A class or segment name of another type, which is matched by its text.


def read_group(
    group: Group, build_record: RecordBuilder, enclosing: Mapping[str, Value] | None = None
) -> Value:
    """Read a record, record tuple, mapping or table. `enclosing` has the parent's fields."""
    stored_type = _read_attribute(group, _TYPE)
    if stored_type in ("mapping", "table"):
        items = _read_items(group, _read_attribute(group, _KEYS), build_record)
        if stored_type == "mapping":
            return items
        return pd.DataFrame(items).set_index(list(_read_attribute(group, _INDEX)))
    types = stored_type if isinstance(stored_type, tuple) else (stored_type,)
    names = dict.fromkeys(name for x in set(types) - {None} for name in RECORD_TYPES[x].field_names)
    values = _read_items(group, tuple(names), build_record)
    if not isinstance(stored_type, tuple):
        inherited = {name: (enclosing or {})[name] for name in RECORD_TYPES[stored_type].inherited}
        return build_record(stored_type, values | inherited)

    def build_element(index: int, element_type: str) -> Value:
        element_names = RECORD_TYPES[element_type].field_names.keys() & values.keys()
        return build_record(element_type, {name: values[name][index] for name in element_names})

    return tuple(x and build_element(index, x) for index, x in enumerate(types))


def _read_items(
    group: Group, names: tuple[str, ...], build_record: RecordBuilder
) -> dict[str, Value]:
    """Read the entries of `names` that exist in `group`."""
    import h5py

    items: dict[str, Value] = {}
    for name in names:
        if name in group.attrs:
            items[name] = _read_attribute(group, name)
        elif isinstance(member := group.get(name), h5py.Group):
            items[name] = read_group(member, build_record, items)
        elif member is not None:
            items[name] = member[...].astype(member.attrs.get("dtype", member.dtype), copy=False)
            if name + _SHAPES_SUFFIX in group:
                items[name] = _split_arrays(items[name], group[name + _SHAPES_SUFFIX][...])
    return items


def _split_arrays(values: np.ndarray, shapes: np.ndarray) -> tuple[np.ndarray | None, ...]:
    parts = np.split(values, np.cumsum(shapes.clip(0).prod(axis=1))[:-1])
    return tuple(
        None if -1 in shape else part.reshape(shape)
        for part, shape in zip(parts, shapes.tolist(), strict=True)
    )


def _read_attribute(group: Group, name: str) -> Value:
    return _convert_from_json(json.loads(group.attrs[name]))


def _convert_from_json(value: Value) -> Value:
    match value:
        case list():
            return tuple(map(_convert_from_json, value))
        case {"$date": text}:
            return datetime.date.fromisoformat(text)
        case {"$datetime": text}:
            return pd.Timestamp(text)
        case dict():
            return {key: _convert_from_json(item) for key, item in value.items()}
    return value
