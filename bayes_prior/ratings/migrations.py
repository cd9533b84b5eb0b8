"""The migration matrix of rating grades, and its statistics. See models/validate."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import (
    Categories,
    Column,
    format_names,
    read_column,
    require_aligned,
    to_key,
)
from bayes_prior.inputs.limits import check_limit
from bayes_prior.inputs.loans import sort_by_name


@dataclass(frozen=True, repr=False, eq=False)
class Migrations:
    """Obligors by their grade at the start and at the end of a period.

    Attributes
    ----------
    grades
        The grades, best first.
    counts
        The non-defaulted obligors by start grade and end grade. `matrix` adds the labels.
    defaults, exits
        By start grade, the obligors that defaulted, and the others that have no end grade.
    entries
        By end grade, the obligors that have no start grade.
    periods
        The periods of the start grades and of the end grades, if they are known.
    """

    grades: tuple[str, ...]
    counts: np.ndarray
    defaults: np.ndarray
    exits: np.ndarray
    entries: np.ndarray
    periods: tuple[str, ...] = ()

    @classmethod
    def from_indices(
        cls,
        grades: tuple[str, ...],
        start: np.ndarray,
        end: np.ndarray,
        is_default: np.ndarray,
        periods: tuple[str, ...] = (),
    ) -> Migrations:
        """Count pairs of indices into `grades`, in which -1 is a missing grade."""
        size = len(grades) + 1
        pairs = (start[~is_default] + 1) * size + end[~is_default] + 1
        counts = np.bincount(pairs, minlength=size**2).reshape(size, size)
        defaults = np.bincount(start[is_default], minlength=len(grades))
        return cls(grades, counts[1:, 1:], defaults, counts[1:, 0], counts[0, 1:], periods)

    @property
    def obligors(self) -> np.ndarray:
        """The number of obligors in each start grade, including defaults and exits."""
        return self.counts.sum(axis=1) + self.defaults + self.exits

    @property
    def matrix(self) -> pd.DataFrame:
        """The number of obligors, with a row per start grade and a column per end grade."""
        return self._label_cells(self.counts)

    @property
    def shares(self) -> pd.DataFrame:
        """`matrix` as shares of each start grade's `obligors`. NaN for an empty grade."""
        return self.matrix.div(np.where(self.obligors > 0, self.obligors, np.nan), axis=0)

    @property
    def upper_bandwidth(self) -> float:
        """The matrix weighted bandwidth of downgrades (ECB 2019, 2.5.5.1), or 0 without any."""
        return _compute_bandwidth(np.triu(self.counts, 1))

    @property
    def lower_bandwidth(self) -> float:
        """The matrix weighted bandwidth of upgrades, or 0 without any."""
        return _compute_bandwidth(np.tril(self.counts, -1))

    @property
    def z_scores(self) -> pd.DataFrame:
        """By how many standard errors each share is below its neighbour nearer the diagonal.

        This is the statistic of ECB 2019, 2.5.5.2. It is NaN on the diagonal, and where the
        estimated variance is 0.
        """
        shares, (start, end) = self.shares.to_numpy(), np.indices(self.counts.shape)
        neighbours = shares[start, end + np.sign(start - end)]
        differences = neighbours - shares
        variances = (neighbours + shares - differences**2) / self.obligors.clip(1)[:, None]
        is_defined = (start != end) & (variances > 0)
        return self._label_cells(differences / np.sqrt(np.where(is_defined, variances, np.nan)))

    @property
    def p_values(self) -> pd.DataFrame:
        """The normal CDF of `z_scores`: small if a share exceeds its neighbour's."""
        return ndtr(self.z_scores)

    def table(self) -> pd.DataFrame:
        """Return `matrix`, followed by the `defaults` and `exits` of each start grade."""
        departures = pd.DataFrame(
            {"defaults": self.defaults, "exits": self.exits}, self.matrix.index
        )
        return pd.concat([self.matrix, departures], axis=1)

    def to_dict(self) -> dict[str, object]:
        return {
            **vars(self),
            "upper_bandwidth": self.upper_bandwidth,
            "lower_bandwidth": self.lower_bandwidth,
            "z_scores": self.z_scores.to_numpy(),
            "p_values": self.p_values.to_numpy(),
        }

    def _label_cells(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(
            values, pd.Index(self.grades, name="start"), pd.Index(self.grades, name="end")
        )

    def __repr__(self) -> str:
        return (
            f"{self.matrix.to_string()}\nMatrix weighted bandwidth: {self.upper_bandwidth:.3f} "
            f"for downgrades, {self.lower_bandwidth:.3f} for upgrades."
        )


def _compute_bandwidth(counts: np.ndarray) -> float:
    start, end = np.indices(counts.shape)
    maximum = (np.maximum(start, len(counts) - 1 - start) * counts).sum()
    return float((np.abs(start - end) * counts).sum() / maximum) if maximum else 0.0


def compute_migrations(
    start_grades: Column, end_grades: Column, *, grades: Column = None
) -> Migrations:
    """Count the obligors that moved from each grade to each other.

    Parameters
    ----------
    start_grades, end_grades
        Each obligor's grade at the start and at the end of a period. A missing value marks an
        obligor that entered or left the portfolio.
    grades
        Every grade, best first, including empty ones. By default, the categories of an ordered
        categorical, or else the grades that occur, ordered by names such as AAA, A to H or 1 to 12.

    Returns
    -------
    Migrations
        The `matrix` of counts, its `upper_bandwidth` and `lower_bandwidth`, and the `p_values` of
        the stability tests.

    Examples
    --------
    >>> import bayes_prior as bp
    >>> migrations = bp.compute_migrations([*"AABBC"], [*"ABBAC"], grades=[*"ABC"])
    >>> migrations.matrix.to_numpy().tolist(), migrations.upper_bandwidth
    ([[1, 1, 0], [1, 1, 0], [0, 0, 1]], 0.5)
    """
    require_aligned(start_grades, end_grades=end_grades)
    start = Categories.from_column(start_grades, "start grades", None, allow_missing=True)
    end = Categories.from_column(end_grades, "end grades", len(start.codes), allow_missing=True)
    observed = sorted({to_key(name) for name in (*start.names, *end.names)})
    check_limit("grades", len(observed))
    if grades is None and getattr(dtype := getattr(start_grades, "dtype", None), "ordered", False):
        grades = getattr(dtype, "categories", None)
    if grades is None and not (grades := observed[1:] and sort_by_name(observed)):
        raise InputError(
            f"The order of the grades is not clear: {format_names(observed)}. Give grades, best "
            "first.",
            parameter="grades",
        )
    names = pd.Index([to_key(name) for name in read_column(grades, "grades")])
    check_limit("grades", len(names))
    if not names.is_unique:
        raise InputError(
            f"grades repeats {format_names(names[names.duplicated()])}. Give each grade once.",
            parameter="grades",
        )
    if unknown := [name for name in observed if name not in names]:
        raise InputError(
            f"grades lacks {format_names(unknown)}. List every grade, and give a missing value for "
            "an obligor that has none.",
            parameter="grades",
        )
    start_indices, end_indices = (
        np.append(names.get_indexer([to_key(name) for name in column.names]), -1)[column.codes]
        for column in (start, end)
    )
    is_default = np.zeros(len(start_indices), bool)
    return Migrations.from_indices(tuple(names), start_indices, end_indices, is_default)
