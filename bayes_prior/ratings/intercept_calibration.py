"""The shift in log odds that meets a target, and the shifted mean PDs. See models/calibrate.

A `Group` is one segment of the population, or all of it. `Terms` are values of the log relative
odds with their row counts. A curve's log odds are linear between its *nodes*.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
from scipy.special import expit, logit

from bayes_prior.errors import InputError
from bayes_prior.inputs import columns
from bayes_prior.inputs.columns import Column
from bayes_prior.inputs.lazy import is_lazy
from bayes_prior.inputs.loans import read_lgd
from bayes_prior.ratings.targets import Target
from bayes_prior.reference.curve import Curve, solve_intercept
from bayes_prior.reference.grade_curves import ZeroDefaultCurve
from bayes_prior.reference.population import Group, Population, reduce_population
from bayes_prior.reference.population_rows import Batches, Rows
from bayes_prior.reference.reference import Reference
from bayes_prior.reference.terms import Terms
from bayes_prior.reference.weighted_counts import WeightedCounts
from bayes_prior.results.exposure import Exposure
from bayes_prior.results.formatting import format_percent

_DRAW_BATCH_SIZE = 250


@dataclass(frozen=True)
class InterceptAdjustment:
    """The constant added to the reference's log odds, for the best estimate and for each draw.

    `shift` is the best estimate's constant, `targets` are draws of the target, and `terms` is the
    calibration sample. For a labelled reference, `errors` holds, by group, each draw's log odds at
    the curve's nodes minus the best estimate's.
    """

    shift: float
    targets: np.ndarray
    terms: Terms
    errors: Sequence[np.ndarray] = ()

    @property
    def sample_mean(self) -> float:
        """The best estimate's mean PD over the calibration sample."""
        return self.terms.compute_mean(expit(self.shift - self.terms.log_relative_odds))

    def compute_mean(self, groups: Sequence[Group]) -> float:
        """Return the best estimate's mean PD over `groups`."""
        terms = pool_terms(groups)
        return terms.compute_mean(expit(self.shift - terms.log_relative_odds))

    def compute_mean_draws(self, groups: Sequence[Group]) -> np.ndarray:
        """Return each draw's mean PD over `groups`."""
        if not self.errors and not np.ptp(self.targets):
            return np.full(len(self.targets), self.compute_mean(groups))
        if not self.errors:
            terms = pool_terms(groups)
            pds = expit(solve_shifts(self.terms, self.targets)[:, None] - terms.log_relative_odds)
            return pds @ terms.counts / terms.counts.sum()
        centre = self.shift + _compute_node_log_odds([group.odds for group in groups])
        counts = np.concatenate(
            [group.get_summary() @ group.odds.design_matrix for group in groups]
        )
        # Splitting rows between adjacent nodes adds a small bias, which is removed in log odds.
        means = expit(centre + np.hstack(self.errors)) @ counts / counts.sum()
        approximate_mean = expit(centre) @ counts / counts.sum()
        return expit(logit(means) - logit(approximate_mean) + logit(self.compute_mean(groups)))


def compute_base_log_odds(group: Group) -> float:
    """Return the log odds of the reference's prevalence in this group, or 0 if it has none."""
    return float(logit(group.odds.prevalence or 0.5))


def pool_terms(groups: Sequence[Group]) -> Terms:
    """Concatenate the groups' terms, with values equal to minus the unadjusted log odds."""
    group_terms = [group.compute_terms() for group in groups]
    values = [
        terms.log_relative_odds - compute_base_log_odds(group)
        for terms, group in zip(group_terms, groups, strict=True)
    ]
    return Terms(np.concatenate(values), np.concatenate([terms.counts for terms in group_terms]))


def calibrate_on_population(
    groups: Sequence[Group], target: Target, rng: np.random.Generator
) -> InterceptAdjustment:
    """Solve for the shift that makes the population's mean PD equal the target, in every draw."""
    curves, counts = [group.odds for group in groups], [group.get_summary() for group in groups]
    return _solve_adjustment(pool_terms(groups), curves, counts, target, rng)


def calibrate_on_reference(
    reference: Reference, groups: Sequence[Group], target: Target, rng: np.random.Generator
) -> InterceptAdjustment:
    """Solve for the shift that makes the reference's mean PD equal the target.

    The result's `errors` are in the order of `groups`.
    """
    curves = reference.odds
    if not reference.is_labelled:
        # An unlabelled reference has no rows, so its stated prevalence is shifted to the target.
        terms = Terms(np.array([-compute_base_log_odds(groups[0])]), np.ones(1))
        return _solve_adjustment(terms, curves, (), target, rng)
    counts = [WeightedCounts.from_curve(curve).obligors for curve in curves]
    if is_sampled_by_class(reference):
        counts = [
            target.value * curve.positives / curve.positives.sum()
            + (1 - target.value) * curve.negatives / curve.negatives.sum()
            for curve in curves
        ]
    sizes = reference.segment_sizes or [curve.row_counts.sum() for curve in curves]
    counts = [cells * (size / cells.sum()) for cells, size in zip(counts, sizes, strict=True)]
    log_odds = np.concatenate([logit(curve.prevalence) + curve.log_slope for curve in curves])
    terms = Terms(-log_odds, np.concatenate(counts))
    adjustment = _solve_adjustment(terms, curves, counts, target, rng)
    errors = dict(zip(map(id, curves), adjustment.errors, strict=True))
    # Rounding makes the shift exactly 0 for a curve that already meets the target.
    shift = round(adjustment.shift, 11)
    return replace(adjustment, shift=shift, errors=[errors[id(group.odds)] for group in groups])


def is_sampled_by_class(reference: Reference) -> bool:
    """Return whether the class sizes were fixed by design, and so imply no default rate."""
    return not reference.grades and any(curve.is_sampled_by_class for curve in reference.odds)


def _solve_adjustment(
    terms: Terms,
    curves: Sequence[Curve],
    counts: Sequence[np.ndarray],
    target: Target,
    rng: np.random.Generator,
) -> InterceptAdjustment:
    """Solve for the shift at which the mean PD over `terms` equals `target`, and draw its errors.

    `counts` has the same sample's row counts in each curve's cells.
    """
    # ZeroDefaultCurve pairs its slopes with sorted targets. Other curves' errors are independent.
    is_ordered = isinstance(curves[0], ZeroDefaultCurve)
    targets = target.quantiles if is_ordered else rng.permutation(target.quantiles)
    shift = float(solve_shifts(terms, np.array(target.value)))
    if not isinstance(curves[0], Curve):
        return InterceptAdjustment(shift, targets, terms)
    centre = _compute_node_log_odds(curves) + shift
    errors = _draw_calibrated_errors(curves, centre, counts, target.value, targets, rng)
    return InterceptAdjustment(shift, targets, terms, errors)


def solve_shifts(terms: Terms, targets: np.ndarray) -> np.ndarray:
    """Solve for the shift in log odds that meets each target. PDs of 0 and 1 are unchanged."""
    is_finite = np.isfinite(terms.log_relative_odds)
    min_mean = terms.compute_mean(terms.log_relative_odds == -np.inf)
    finite_share = terms.compute_mean(is_finite)
    if not ((min_mean < targets) & (targets < min_mean + finite_share)).all():
        raise InputError(
            "No curve can reach this target. Scores of exactly 0 or 1 cannot move, which bounds "
            f"the mean between {format_percent(min_mean)} and "
            f"{format_percent(min_mean + finite_share)}. Use a labelled reference."
        )
    return solve_intercept(
        -terms.log_relative_odds[is_finite],
        terms.counts[is_finite],
        (targets - min_mean) / finite_share,
    )


def compute_error_quantiles(errors: np.ndarray, level: float, margin: float | None) -> np.ndarray:
    """Return the low, high and margin quantiles of each column of `errors`.

    A skewed posterior's mean can exceed its `margin` quantile. So the margin covers at least the
    share `margin` - ½ of the draws above the best estimate, and is never zero.
    """
    margin, share_below = margin or 0.5, (errors <= 0).mean(axis=0)
    margin_levels = np.maximum(margin, share_below + (1 - share_below) * (margin - 0.5))
    margins = [np.quantile(*pair) for pair in zip(errors.T, margin_levels, strict=True)]
    return np.vstack([np.quantile(errors, [(1 - level) / 2, (1 + level) / 2], axis=0), margins])


def compute_curve_band(curve: Curve, intercept: float, bounds: np.ndarray) -> np.ndarray:
    """Return rows of PDs by cell: best estimate, lower bound, upper bound and with the margin."""
    centre, (low, high, margin) = intercept + curve.log_slope, bounds
    with_margin = expit(np.maximum(curve.compute_monotone_bound(centre, margin), centre))
    return np.vstack([curve.compute_band(centre, -low, high), with_margin])


def _compute_node_log_odds(curves: Sequence[Curve]) -> np.ndarray:
    """Concatenate the curves' unadjusted log odds at their nodes."""
    return np.concatenate([logit(curve.prevalence) + curve.node_log_slope for curve in curves])


def _draw_calibrated_errors(
    curves: Sequence[Curve],
    centre: np.ndarray,
    cell_counts: Sequence[np.ndarray],
    target_rate: float,
    targets: np.ndarray,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Draw each curve's errors in log odds, shifted so that each draw meets its own target."""
    pairs = zip(cell_counts, curves, strict=True)
    counts = np.concatenate([cells @ curve.design_matrix for cells, curve in pairs])
    # With several curves, the errors of their intercepts set the differences between them.
    has_segments = len(curves) > 1
    errors = np.hstack(
        [curve.draw_errors(len(targets), rng, include_intercept=has_segments) for curve in curves]
    )
    base_shift = solve_intercept(centre, counts, target_rate)
    for start in range(0, len(targets), _DRAW_BATCH_SIZE):
        batch = slice(start, start + _DRAW_BATCH_SIZE)
        shifts = solve_intercept(centre + errors[batch], counts, targets[batch])
        errors[batch] += shifts[:, None] - base_shift
    return np.split(errors, np.cumsum([len(curve.nodes) for curve in curves])[:-1], axis=1)


def summarise_exposure(
    reference: Reference,
    population: Population,
    rows: Rows,
    adjustment: InterceptAdjustment,
    exposure: Column,
    lgd: Column,
) -> tuple[Exposure | None, dict[str, tuple[Rows, Population]]]:
    """Return the exposure-weighted summary, and the rows as weighted by `exposure` and by `lgd`.

    The CLI passes `exposure` and `lgd` as `Batches` of rows from `weight_by_exposure`.
    """
    if exposure is None:
        return None, {}
    if isinstance(exposure, Batches):
        weighted = {"exposure": Rows(exposure, by=rows.by), "lgd": Rows(lgd, by=rows.by)}
    else:
        weighted = {"exposure": weight_by_exposure(rows, exposure)}
        if lgd is not None:
            weighted["lgd"] = weight_by_exposure(rows, exposure, lgd)
    summaries, weighted_populations = [], {}
    for name in ["exposure"] if lgd is None else ["exposure", "lgd"]:
        weighted_population = reduce_population(reference, weighted[name])
        if weighted_population.names != population.names:
            raise InputError("A segment has exposure and no obligors. Correct its counts.")
        weighted_populations[name] = weighted[name], weighted_population
        groups = weighted_population.groups
        total = sum(group.sum_weights() for group in groups)
        summaries.append(
            Exposure(total, adjustment.compute_mean(groups), adjustment.compute_mean_draws(groups))
        )
    return Exposure.from_summaries(summaries), weighted_populations


def weight_by_exposure(rows: Rows, exposure: Column, lgd: Column = None) -> Rows:
    """Weight `rows` so that each row's total is exposure × LGD × sampling weight."""
    if is_lazy(exposure):
        return _weight_lazy_rows(rows, exposure, lgd)
    columns.require_aligned(
        rows.scores, exposure=exposure, lgd=None if isinstance(lgd, Real) else lgd
    )
    weights = columns.read_amounts(exposure, "exposures", None, integer=False)
    if rows.counts is not None:
        counts = columns.read_amounts(rows.counts, "counts", len(weights), integer=True)
        is_empty, remedy = (weights > 0) & (counts == 0), "Correct that row."
        columns.raise_for_invalid_rows(
            is_empty, weights, "exposures", "in a row without obligors", remedy
        )
        weights = weights / np.maximum(counts, 1)
    if isinstance(lgd, Real):
        weights = weights * read_lgd([lgd])
    elif lgd is not None:
        weights = weights * read_lgd(columns.read_column(lgd, "losses given default", len(weights)))
    if rows.weights is not None:
        weights = weights * columns.read_weights(rows.weights, len(weights))
    return replace(rows, weights=weights)


def _weight_lazy_rows(rows: Rows, exposure: Column, lgd: Column) -> Rows:
    if lgd is not None:
        read_lgd([lgd.max().compute() if is_lazy(lgd) else np.max(lgd)])
        exposure = exposure * lgd
    if rows.counts is not None:
        exposure = exposure / (rows.counts + (rows.counts == 0))
    return replace(rows, weights=exposure if rows.weights is None else exposure * rows.weights)
