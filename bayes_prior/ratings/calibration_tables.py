"""The tables of counts from which a validator can recompute a calibration."""

import numpy as np
import pandas as pd

from bayes_prior.inputs.loans import assign_grades
from bayes_prior.inputs.master_scale import PD_BANDS
from bayes_prior.ratings.calibration_result import Calibration
from bayes_prior.ratings.graded_curves import count_reference_by_grade
from bayes_prior.reference.weighted_counts import WeightedCounts
from bayes_prior.results.rows import get_group_odds


def tabulate_reference_counts(result: Calibration) -> pd.DataFrame:
    """Count a labelled reference's rows by its grades, else by master grade or band of PD."""
    if names := result.reference.grades:
        counts = WeightedCounts.from_curve(result.reference.odds[0])
    else:
        scale = result.master_scale or PD_BANDS
        names, counts = scale.grades, count_reference_by_grade(result, scale)
    table = pd.DataFrame(counts.sums[:2].T, pd.Index(names, name="grade"), ["obligors", "defaults"])
    table = table[table["obligors"] > 0]
    return table.assign(default_rate=table["defaults"] / table["obligors"])


def tabulate_cells(result: Calibration, group_index: int) -> pd.DataFrame:
    """List the occupied score cells of one group, for a reference of scores and labels.

    A cell with equal bounds contains only that score. Any other cell is an open interval.
    """
    curve = get_group_odds(result.reference, result.axis, group_index)
    edges = curve.cells.sign * np.array([-np.inf, *curve.cells.knots.repeat(2), np.inf])
    low, high = np.sort([edges[:-1], edges[1:]], axis=0)
    pds = result.build_pd_columns(result.pd_bounds[group_index])
    population = result.population_counts[group_index]
    table = pd.DataFrame(
        {
            "score_from": low,
            "score_to": high,
            "obligors": curve.row_counts,
            "defaults": curve.positives,
            "population": population,
            "probability": pds[0],
        }
    )
    if scale := result.master_scale:
        final_pds = pds[result.final_column_index].clip(max=scale.upper_bound)
        table["master_grade"] = assign_grades(final_pds, scale)
    return table[curve.row_counts + population > 0].rename_axis("cell")
