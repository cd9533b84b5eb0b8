"""Covariates, which describe a segment or a period and so are constant within each group.

A group is a segment, a period or a pair of them.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayes_prior.errors import InputError
from bayes_prior.inputs import columns
from bayes_prior.inputs.columns import Name, Table, format_names, to_key
from bayes_prior.reference.count_table import Covariates
from bayes_prior.reference.population_rows import Rows, sum_over_batches


def read_covariates(rows: Rows, group_names: Sequence[Name]) -> Covariates | None:
    """Return each group's covariates. A text or categorical column becomes indicator columns."""
    if rows.covariates is None:
        return None
    if len(group_names) < 2:
        message = "covariates= compares periods or segments. Give two or more with periods= or by=."
        raise InputError(message, parameter="covariates")
    table = pd.concat(sum_over_batches(rows, lambda batch: [_read_batch(batch)], []))
    table = _select_group_rows(table, table.index.to_numpy()).loc[list(map(to_key, group_names))]
    table = pd.concat([_encode_column(table[name]) for name in table], axis=1)
    names = tuple(table.columns)
    values = np.column_stack(
        [columns.read_numbers(table[x].to_numpy(), f"values of covariate {x}") for x in names]
    )
    _require_independent_columns(values, names)
    return Covariates(names, values)


def _encode_column(column: pd.Series) -> pd.DataFrame:
    """Replace text by an indicator for each value but the first. One value remains a constant."""
    if column.dtype == "category":
        column = column.cat.remove_unused_categories()
    return pd.get_dummies(column.to_frame(), prefix_sep="=", drop_first=column.nunique() > 1)


def _read_batch(rows: Rows) -> pd.DataFrame:
    """Return one row of covariates for each group of the batch, indexed by the group's key."""
    table = _convert_to_frame(rows.covariates)
    _, groups = rows.read_groups(len(columns.read_array(rows.scores, "scores")))
    if len(table) != len(groups.codes):
        raise InputError(
            f"There are {len(table):,} rows of covariates for {len(groups.codes):,} rows. Repeat "
            "each group's values in all its rows.",
            parameter="covariates",
        )
    is_missing = table.isna().to_numpy()
    remedy = "Fill in or remove those rows."
    columns.raise_for_invalid_rows(is_missing, is_missing, "rows of covariates", "missing", remedy)
    keys = pd.Categorical.from_codes(groups.codes, pd.Index(map(to_key, groups.names)))
    return _select_group_rows(table, keys)


def _convert_to_frame(covariates: Table) -> pd.DataFrame:
    values = columns.convert_container(covariates, "covariates")
    table = pd.DataFrame(values).infer_objects().rename(columns=str)
    if table.columns.has_duplicates:
        duplicates = format_names(table.columns[table.columns.duplicated()])
        raise InputError(f"Two covariates are named {duplicates}. Rename one.")
    return table


def _select_group_rows(table: pd.DataFrame, keys: np.ndarray | pd.Categorical) -> pd.DataFrame:
    """Return the first row for each of `keys`, and require its other rows to be equal."""
    groups = table.groupby(keys, observed=True)
    if (varying := (groups.nunique() > 1).stack()).any():
        group, name = varying.idxmax()
        raise InputError(
            f"The covariate {name} has several values in {group}. A covariate describes a whole "
            "segment or period: use its mean there, or add it to by=.",
            parameter="covariates",
        )
    first_rows = groups.first()
    return first_rows.set_axis(first_rows.index.astype(str))


def _require_independent_columns(values: np.ndarray, names: Sequence[str]) -> None:
    centred = values - values.mean(axis=0)
    standardized = centred / (
        np.linalg.norm(centred, axis=0) + 1e-9 * np.abs(values).max(0) + 1e-300
    )
    for index, name in enumerate(names):
        if np.linalg.matrix_rank(standardized[:, : index + 1], tol=1e-5) <= index:
            raise InputError(
                f"Over the {len(values):,} groups, the covariate {name} is constant or a linear "
                "combination of those before it, so its effect cannot be estimated. Leave it out.",
                parameter="covariates",
            )
