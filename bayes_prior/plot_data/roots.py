"""The total-odds roots with their errors, as the command and the report show them.

A *root* is the maximum-likelihood prevalence if the relative odds are exact (docs/method.md).
"""

import numpy as np
import pandas as pd

from bayes_prior.results.axis import Axis
from bayes_prior.results.point import TotalOdds


def tabulate_roots(total_odds: TotalOdds) -> pd.DataFrame:
    """Return each root with its standard error and its 95% confidence interval."""
    axis, groups = total_odds.axis, total_odds.axis.groups
    low, high = total_odds.interval()
    columns = {"standard_error": total_odds.standard_error, "low": low, "high": high}
    # A result by segment and period is a matrix, in which some pairs may have no rows.
    selection = tuple(getattr(groups, "pairs", ()))
    table = pd.DataFrame(
        {"root": total_odds.roots}
        | {name: np.asarray(values)[selection].ravel() for name, values in columns.items()},
        axis.index if axis.name else None,
    )
    return insert_versions(table, groups)


def insert_versions(table: pd.DataFrame, groups: Axis) -> pd.DataFrame:
    """Insert the classifier's `version`, if `groups` has versions, in place, and return `table`.

    `table` has equally many consecutive rows for each entry of `groups`.
    """
    if groups.versions:
        versions = np.array(groups.versions, object)
        table.insert(0, "version", versions.repeat(len(table) // len(versions)))
    return table
