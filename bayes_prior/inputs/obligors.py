"""Merging each obligor's facilities (loans) into one row, since a PD is per obligor."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayes_prior.inputs.columns import to_key
from bayes_prior.inputs.loans import AMOUNT_COLUMNS, ID_COLUMN, WEIGHT_SUM_COLUMNS


def merge_facilities(sums: pd.DataFrame, grade_order: Sequence[str] | None) -> pd.DataFrame:
    """Reduce the output of `loans.sum_batches` to one row for each id and period.

    An obligor defaults if any facility does, and has the sum of their amounts. Its grade, segment,
    PD and weight are those of its facilities in its worst grade: the last in `grade_order` or, if
    that is None, the one with the highest mean PD.
    """
    facility_counts = sums["obligors"].to_numpy()
    weight_sums = sums.get(WEIGHT_SUM_COLUMNS[0], sums["obligors"]).to_numpy()
    if grade_order is None:
        # "expected" is the expected number of defaults, so this is the mean PD.
        risks = sums["expected"].to_numpy() / np.where(weight_sums > 0, weight_sums, 1)
    else:
        # The modulo ranks an unknown grade (-1) last, so that it is kept and later reported.
        risks = locate_grades(sums["grade"], grade_order) % (len(grade_order) + 1)
    keys = [name for name in ("period", ID_COLUMN) if name in sums]
    codes = sums.groupby(keys, observed=True, sort=False).ngroup().to_numpy()
    order = np.lexsort((risks, codes))
    worst_rows = order[np.append(np.diff(codes[order]) > 0, True)]
    weights = (weight_sums / facility_counts)[worst_rows]
    defaults = np.bincount(codes, sums["defaults"]).clip(max=1)
    columns = {"obligors": 1.0, "defaults": defaults}
    if "expected" in sums:
        columns["expected"] = (sums["expected"].to_numpy() / facility_counts)[worst_rows]
    if WEIGHT_SUM_COLUMNS[0] in sums:
        products = (count * weights**power for power in (1, 2) for count in (1, defaults))
        columns |= dict(zip(WEIGHT_SUM_COLUMNS, products, strict=True))
    amounts = [name for name in sums if name.startswith(AMOUNT_COLUMNS)]
    columns |= {name: np.bincount(codes, sums[name]) for name in amounts}
    return sums.iloc[worst_rows].assign(**columns, facilities=np.bincount(codes, facility_counts))


def locate_grades(column: pd.Series, grades: Sequence[str]) -> np.ndarray:
    """Return the index in `grades` of each value of `column`, or -1 if it is not there."""
    codes, names = pd.factorize(column)
    return pd.Index(grades).get_indexer([to_key(name) for name in names])[codes]
