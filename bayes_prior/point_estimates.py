"""Point estimates of the prevalence, by the laws of total odds and of total probability.

Equation numbers refer to Tasche's The Law of Total Odds (2014). See docs/method.md.
"""

from functools import partial

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import Column, Table
from bayes_prior.prevalence.population_data import (
    build_binary_likelihood,
    compute_binary_points,
    read_population,
)
from bayes_prior.reference.population import reduce_population, require_reference
from bayes_prior.reference.population_rows import Rows
from bayes_prior.reference.reference import Reference
from bayes_prior.reference.unscored_rows import reduce_with_unscored_rows
from bayes_prior.results.axis import build_group_axis, build_result_axis
from bayes_prior.results.point import TotalOdds, TotalProbability, build_point_results
from bayes_prior.threads import limit_blas_threads


@limit_blas_threads
def total_odds(
    reference: Reference,
    new_scores: Column | Table,
    *,
    counts: Column = None,
    weights: Column = None,
    by: Column = None,
    ids: Column = None,
) -> TotalOdds:
    """Estimate the prevalence by the law of total odds, and check that the root exists.

    The arguments are those of `estimate`. If there is no root, the result's `exists` is False.

    Returns
    -------
    TotalOdds
        The root as `prevalence`, whether it `exists`, its `standard_error` and its `interval`.

    Notes
    -----
    The estimate is the root of (2.3): the maximum-likelihood estimate of Saerens and others (2002).

    Examples
    --------
    >>> root = total_odds(Reference.from_prevalence(0.5), [0.1, 0.9], counts=[700, 300])
    >>> round(root.prevalence, 6), root.exists
    (0.25, True)
    """
    return _compute_points(reference, Rows(new_scores, counts, weights, by=by, ids=ids))[0]


@limit_blas_threads
def total_probability(
    reference: Reference,
    new_scores: Column | Table,
    *,
    counts: Column = None,
    weights: Column = None,
    by: Column = None,
) -> TotalProbability:
    """Estimate the prevalence by the law of total probability.

    The estimate is the mean of the rows' probabilities, as calibrated at the reference's
    prevalence. The arguments are those of `estimate`. A labelled reference of two classes adds
    bounds on the bias under prior shift, and an estimate that is corrected for it.

    Returns
    -------
    TotalProbability
        The mean as `prevalence`, with `unbiased` and `bias_bounds`.

    Notes
    -----
    Equations (2.1), (2.10) and (4.5).

    Examples
    --------
    >>> total_probability(Reference.from_prevalence(0.5), [0.1, 0.9], counts=[700, 300])
    Total probability, of class "1"
    34.0%
    """
    if require_reference(reference).prevalence is None:
        raise InputError(
            "Total probability needs the reference's prevalence, and this one has none. "
            "Use Reference.from_scores, or Reference.from_prevalence with probabilities."
        )
    result = _compute_points(reference, Rows(new_scores, counts, weights, by=by))[1]
    assert result is not None
    return result


def _compute_points(reference: Reference, rows: Rows) -> tuple[TotalOdds, TotalProbability | None]:
    if len(require_reference(reference).classes) == 2:
        return reduce_with_unscored_rows(_compute_binary_results, reference, rows)
    data = read_population(reference, rows, None)
    axis = build_result_axis(data.dimension, data.names, data.layout, reference.classes)
    return build_point_results(data.reference, axis, data.points, partial(tuple, data.likelihoods))


def _compute_binary_results(
    reference: Reference, rows: Rows
) -> tuple[TotalOdds, TotalProbability | None]:
    population = reduce_population(reference, rows, compute_hash=False)
    axis = build_group_axis(population.dimension, population.names, population.layout)
    read_likelihoods = partial(map, build_binary_likelihood, population.groups)
    return build_point_results(reference, axis, compute_binary_points(population), read_likelihoods)
