"""Reading the files of --labels: plans, or tables that are joined to the population by an id.

A *plan* is a file that the command `plan` wrote, with labels that the user has since entered.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_prior.cli.columns import get_option_columns, get_rater_columns
from bayes_prior.cli.files.table import Column, Table
from bayes_prior.cli.inputs import Inputs
from bayes_prior.cli.plan_labels import (
    KEY_COLUMN,
    LABEL_HEADER,
    FileLabels,
    locate_plan_rows,
    mask_missing_labels,
    validate_labels,
)
from bayes_prior.cli.population import PopulationFile
from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import format_names


def read_label_files(inputs: Inputs, population: PopulationFile) -> list[FileLabels]:
    """Return the labels of all files: one entry, or one for each of --rater-columns."""
    population.reject_count_column()
    label_column = Column("label", (LABEL_HEADER,), "", "name or blank")
    if inputs.has_option("join_on"):
        label_column = replace(inputs.get_column("label"), kind="name or blank")
    columns = get_rater_columns(inputs) or [label_column]
    files = [
        _read_label_file(inputs, role, population, columns) for role in inputs.label_file_names
    ]
    return [
        FileLabels.from_files("labels" if column is label_column else column.role, parts)
        for column, parts in zip(columns, zip(*files, strict=True), strict=True)
    ]


def _read_label_file(
    inputs: Inputs, role: str, population: PopulationFile, columns: Sequence[Column]
) -> list[pd.DataFrame]:
    """Return the result of `validate_labels` for each of `columns` in the file `role`."""
    id_columns = get_option_columns(inputs, "key", "join_on", "name or blank")
    layout = [*(id_columns or [KEY_COLUMN]), *columns]
    table, classes = inputs.open_table(role, [layout]), population.classes
    if not id_columns:
        _require_plan_columns(table, layout)
    rows = inputs.create_reader(role, layout, table).read_all()
    roles = [column.role for column in columns]
    rows = rows.assign(**{name: mask_missing_labels(rows[name], classes) for name in roles})
    rows = rows.dropna(how="all")
    if id_columns:
        positions = _locate_ids(table, rows["key"], population, id_columns[0])
    else:
        positions = locate_plan_rows(table, rows, population.keys, population.reader.table.name)
    labels = [validate_labels(table, rows[name], positions, classes) for name in roles]
    distinct_labels = pd.concat(labels)["label"].dropna().unique()
    if not len(distinct_labels):
        headers = format_names(repr(column.names[0]) for column in columns)
        raise InputError(f"{table.name} has no labels. Fill in its column {headers}, and save it.")
    if blank_count := rows[roles].isna().all(axis=1).sum():
        warning = f" All the others are {distinct_labels[0]!r}: a blank is not the other class."
        inputs.print_note(
            f"{blank_count:,} of the {len(rows):,} rows of {table.name} have no label, and count "
            "as unlabelled. That is valid if they were skipped by score or by position in the "
            "plan, but not if they were hard to label." + warning * (len(distinct_labels) == 1)
        )
    return labels


def _require_plan_columns(table: Table, layout: Sequence[Column]) -> None:
    if any(len(column.find_indices(table.header)) != 1 for column in layout):
        expected = " and ".join(f"one column {column.names[0]!r}" for column in layout)
        raise InputError(
            f"--labels takes a file that plan wrote, with {expected}. {table.name} has "
            f"{format_names(map(repr, table.header), 40)}. To match its rows by an id, add "
            "--join-on COLUMN. For labels in the population's own file, use --audit-labels."
        )


def _locate_ids(
    table: Table, ids: pd.Series, population: PopulationFile, column: Column
) -> np.ndarray:
    """Return the population's row position for each of `ids`, indexed by line of `table`."""
    header, source = column.names[0], population.reader.table
    if (is_blank := ids.isna()).any():
        raise InputError(
            f"The label at {table.format_location(is_blank.idxmax())} has no {header!r}. Fill it "
            "in, or remove that row."
        )
    ids = ids.astype(str)
    _reject_duplicate_ids(
        table, ids, "Keep one line for each id. For several raters, use --rater-columns."
    )
    layout = [*population.reader.layout, replace(column, kind="id")]
    matches, positions, start = [], [], 0
    for frame in replace(population.reader, layout=layout).read_frames():
        is_labelled = frame["key"].isin(ids).to_numpy()
        matches.append(frame["key"][is_labelled])
        positions.append(start + np.flatnonzero(is_labelled))
        start += len(frame)
    matched_ids = pd.concat(matches)
    _reject_duplicate_ids(source, matched_ids, "Give --join-on a column that identifies one row.")
    indices = pd.Index(matched_ids).get_indexer(ids)
    if len(unknown := ids[indices < 0]):
        raise InputError(
            f"The {header} {unknown.iloc[0]!r:.60} at {table.format_location(unknown.index[0])} "
            f"matches no row of {source.name} (unknown ids: {len(unknown):,} of {len(ids):,}). "
            "Ids are compared as text, so 007 is not 7. Correct or remove those rows."
        )
    return np.concatenate(positions)[indices]


def _reject_duplicate_ids(table: Table, ids: pd.Series, remedy: str) -> None:
    if len(duplicates := ids[ids.duplicated()]):
        first, second = map(table.format_location, ids.index[ids == duplicates.iloc[0]][:2])
        raise InputError(
            f"The id {duplicates.iloc[0]!r:.60} is at {first} and at {second}. {remedy}"
        )
