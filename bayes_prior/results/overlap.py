"""Whether the population has scores or grades that the reference lacks, or the reverse.

A *cell* here is a fine cell (see `reference.score_cells`): a grade, one of the reference's scores,
or the interval between two of them. A score is *unsupported* if the reference has no or almost no
rows near it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc

from bayes_prior.inputs.columns import format_names
from bayes_prior.reference.class_odds import ClassOdds
from bayes_prior.reference.curve import Curve
from bayes_prior.reference.mixture_likelihood import MixtureLikelihood
from bayes_prior.reference.scales import GradeCells
from bayes_prior.results.axis import Axis
from bayes_prior.results.check import Check, GroupTest, combine_group_tests
from bayes_prior.results.formatting import format_percent

_LEVEL = 0.005
"""The significance level of the check."""
_MAX_CATEGORIES = 32
"""A reference with more distinct scores is taken as continuous."""
_EXCESS_RATIO = 10
"""A score range is unsupported if its count significantly exceeds this multiple of the expected."""


def check_overlap(tests: Sequence[GroupTest], axis: Axis) -> Check:
    return combine_group_tests(
        tests, axis, _LEVEL, "The population's scores match the reference's range."
    )


def run_binary_overlap_test(
    curve: Curve,
    weight_sums: np.ndarray,
    square_sums: np.ndarray,
    prevalence: float,
    *,
    check_truncation: bool = True,
) -> GroupTest:
    """Test for population rows in cells that have no reference rows.

    `weight_sums` and `square_sums` are the sums of the population's weights and squared weights, by
    cell. With `check_truncation`, also test for the reference's cells that have no population rows.
    """
    curve = curve.scored_curve
    weight_sums, square_sums = (x[: len(curve.row_counts)] for x in (weight_sums, square_sums))
    if not weight_sums.any():
        return GroupTest()
    reference_counts = np.array([curve.positives, curve.negatives])
    counts = weight_sums * weight_sums.sum() / square_sums.sum()
    # The number of population rows per reference row, by class.
    ratios = counts.sum() * np.array([prevalence, 1 - prevalence]) / reference_counts.sum(axis=1)
    # Good-Turing estimate: the empty cells have about the probability of the cells with one row.
    is_empty = curve.row_counts == 0
    singletons = reference_counts[:, curve.is_singleton].sum(axis=1) + 1
    empty_p_value = _compute_excess_p_value(counts[is_empty].sum(), ratios, singletons)
    # Each of `tests` is a p-value, the cells that it flags, and a description of their rows.
    is_unsupported, missing_test = is_empty, GroupTest()
    if isinstance(curve.cells, GradeCells):
        names = np.array(curve.cells.grades)
        description = (
            f"are in {format_names(names[is_empty & (counts > 0)])}, empty in the reference"
        )
        tests = [(empty_p_value, is_empty, description)]
        if check_truncation and (is_missing := (counts == 0) & ~is_empty).any():
            # The probability that a grade is empty, if its share is known only from the reference.
            p_value = np.exp(-np.log1p(ratios) @ reference_counts[:, is_missing]).min() * len(names)
            message = (
                f"Grades {format_names(names[is_missing], 30)} are missing from the population"
            )
            grades = {"missing_grades": tuple(names[is_missing].tolist())}
            missing_test = GroupTest(2 * float(p_value), message, grades)
    else:
        tests = [(empty_p_value, is_empty, "have scores that the reference never has")]
        indices = np.arange(len(counts))
        for end, side in zip(
            indices[[0, -1]][:: curve.cells.sign], ("below", "above"), strict=True
        ):
            p_value = _compute_excess_p_value(counts[end], ratios, np.ones(2))
            tests.append((p_value, indices == end, f"score {side} the reference's range"))
        if len(curve.cells.knots) > _MAX_CATEGORIES:
            # With continuous scores, an empty interior cell is still within the support.
            p_values = _compute_excess_p_value(
                counts, _EXCESS_RATIO * ratios, reference_counts + 1
            ) * len(counts)
            is_unsupported = (p_values < _LEVEL) | (indices == 0) | (indices == indices[-1])
            description = "have scores where the reference has almost no rows"
            tests.insert(0, (p_values[1:-1].min(), p_values < _LEVEL, description))
        if check_truncation:
            missing_test = _run_truncation_test(counts, reference_counts, ratios)
    p_value, cells, description = min(reversed(tests), key=lambda test: test[0])
    share = float(counts[cells].sum() / counts.sum())
    p_value = min(float(p_value) * len(tests), 1)
    figures = {
        "flagged_share": share,
        "unsupported_share": float(counts[is_unsupported].sum() / counts.sum())
        * (p_value < _LEVEL),
    }
    if missing_test.p_value < p_value:
        return replace(missing_test, figures=figures | dict(missing_test.figures))
    return GroupTest(p_value, f"{format_percent(share)} of the rows {description}", figures)


def _run_truncation_test(
    counts: np.ndarray, reference_counts: np.ndarray, ratios: np.ndarray
) -> GroupTest:
    """Test whether the population lacks one end of the reference's range, as after filtering."""
    first, last = np.flatnonzero(counts)[[0, -1]]
    tail_counts = np.array(
        [reference_counts[:, :first].sum(axis=1), reference_counts[:, last + 1 :].sum(axis=1)]
    )
    p_values = np.exp(-tail_counts @ np.log1p(ratios))
    share = float((tail_counts[p_values.argmin()] / reference_counts.sum(axis=1)).max())
    message = (
        f"The population has no row in a range of scores that holds {format_percent(share)} of "
        "one class in the reference. If it was filtered by score, filter the reference too"
    )
    p_value = min(4 * float(p_values.min()), 1)
    return GroupTest(p_value, message, {"truncated_share": share * (p_value < _LEVEL)})


def run_class_overlap_test(
    odds: ClassOdds, likelihood: MixtureLikelihood, prevalence: np.ndarray
) -> GroupTest:
    """Test for rows whose largest class density is lower than that of any reference row."""
    # Scores that differ by single precision's rounding are the same.
    is_unsupported = (
        likelihood.densities.max(axis=1) < odds.reference_densities.max(axis=1).min() - 1e-6
    )
    if odds.has_unscored_cell:
        unscored = odds.compute_densities(np.full((1, len(prevalence)), np.nan))
        is_unsupported &= ~np.isclose(likelihood.densities, unscored).all(axis=1)
    count, total = likelihood.counts @ is_unsupported, likelihood.counts.sum()
    ratios = total * prevalence / odds.confusion_matrix.sum(axis=1)
    p_value = float(_compute_excess_p_value(count, ratios, np.ones(len(ratios))))
    share = count / total
    message = f"{format_percent(share)} of the rows have lower confidence than any in the reference"
    figures = {
        "flagged_share": float(share),
        "unsupported_share": float(share * (p_value < _LEVEL)),
    }
    return GroupTest(p_value, message, figures)


def _compute_excess_p_value(
    counts: ArrayLike, ratios: np.ndarray, reference_rows: np.ndarray
) -> np.ndarray:
    """The negative binomial probability of `counts` or more population rows in a range of scores.

    By class, `reference_rows` is the reference's count in that range, and `ratios` is the number of
    population rows per reference row.
    """
    mean, variance = ratios @ reference_rows, ratios**2 @ reference_rows
    tail = betainc(np.maximum(counts, 1e-9), mean**2 / variance, variance / (variance + mean))
    return np.where(np.greater(counts, 0), tail, 1.0)
