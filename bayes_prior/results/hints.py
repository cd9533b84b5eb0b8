"""Remarks on inputs that are valid, but probably not what the user meant."""

import numpy as np

from bayes_prior.prevalence.population_data import PopulationData
from bayes_prior.reference.curve import Curve
from bayes_prior.reference.scales import RankCells

_MIN_KNOTS = 20
_MAX_UNIFORM_DISTANCE, _MIN_NONUNIFORM_DISTANCE = 0.12, 0.25
"""Limits on the Kolmogorov distance from a uniform distribution over the range of the scores.

A reference below the first, with a population above the second, was probably sampled by score.
"""


def list_hints(population: PopulationData, odds: str) -> tuple[str, ...]:
    reference, first_odds = population.reference, population.reference.odds[0]
    if reference.origin != "sample" or population.counts.label_counts.any():
        return ()
    if not isinstance(first_odds, Curve):
        hint = "Hard predictions seldom show drift. Give probabilities, or some labels."
        return (hint,) * (odds == "drifting" and first_odds.is_hard)
    if population.dimension:
        return ()
    if description := _describe_resemblance(first_odds, population.binary_groups[0].get_summary()):
        return (
            f"The reference looks like {description}. If it is, give its classes as labels= "
            "(--audit-labels) and no reference, which gives a valid and narrower interval.",
        )
    hint = (
        "The reference's classes are of equal size. If it was drawn by class, give its "
        "population's real prevalence as prevalence= (--reference-prevalence)."
    )
    return (hint,) * bool(odds == "drifting" and first_odds.is_sampled_by_class)


def _describe_resemblance(curve: Curve, cell_weights: np.ndarray) -> str | None:
    """Describe how the reference resembles a sample of the population, or return None.

    `cell_weights` has the population's weight in each fine cell of `RankCells`. Those at odd
    indices hold the scores that equal a knot, which is one of the reference's scores.
    """
    curve = curve.scored_curve
    cell_weights = cell_weights[: len(curve.row_counts)]
    if not isinstance(curve.cells, RankCells) or len(curve.cells.knots) < _MIN_KNOTS:
        return None
    # Every knot occurs in the population, and too rarely for discrete scores to explain that.
    at_knots = cell_weights[1::2]
    if at_knots.all() and np.median(at_knots / np.maximum(curve.row_counts[1::2], 1)) <= 2:
        return "a subset of the population"
    knots = curve.cells.knots
    uniform = (knots - knots[0]) / (knots[-1] - knots[0])
    reference_distance, population_distance = (
        np.abs(np.cumsum(rows)[1::2] / rows.sum() - uniform).max()
        for rows in (curve.row_counts, cell_weights)
    )
    return (
        "a sample drawn by score"
        if reference_distance < _MAX_UNIFORM_DISTANCE
        and population_distance > _MIN_NONUNIFORM_DISTANCE
        else None
    )
