"""The probability at each score or grade, with its interval and the observed rates.

A *group* is a segment, a period or a pair of them. A `Curve` has *fine cells*: one for each grade,
or one at each knot and one in each gap, so that knot i is in cell 2 i + 1. The model counts rows in
*score cells*, which merge neighbouring fine cells. `score_axes` defines knots, isolated scores and
log slopes.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import betaincinv, expit, logit

from bayes_prior.plot_data.score_axes import (
    ScoreAxis,
    build_grade_axis,
    build_log_odds_axis,
    build_rank_axis,
    convert_to_scores,
    relabel_score_axis,
)
from bayes_prior.plot_data.selection import compute_group_band, select_first_version
from bayes_prior.prevalence.rows import GroupRows
from bayes_prior.ratings.calibration_result import Calibration
from bayes_prior.ratings.forecast_result import Forecast
from bayes_prior.ratings.point_forecasts import fit_pooled_curve
from bayes_prior.ratings.validation_result import Validation
from bayes_prior.reference.curve import Curve, solve_intercept
from bayes_prior.reference.scales import GivenOdds, GradeCells, RankCells
from bayes_prior.reference.score_cells import MAX_LOG_ODDS, find_bin_starts
from bayes_prior.results.posterior import Posterior
from bayes_prior.results.rows import get_group_odds, recalibrate_relative_odds

_RATE_BIN_COUNT = 14
_MIN_LABELS_PER_BIN = 12
_MAX_REFERENCE_ROWS = 20_000
_REWEIGHTED_RATES = "Reference's rates, reweighted"


@dataclass(frozen=True)
class ObservedRates:
    """Rates at the positions `x`. `intervals` has their low and high ends in two rows."""

    label: str
    x: np.ndarray
    rates: np.ndarray
    intervals: np.ndarray | None = None


@dataclass(frozen=True)
class CurveData:
    """A probability curve.

    Attributes
    ----------
    band
        The probability at `x` and, if they are known, its low and high ends, in rows.
    comparisons
        Other probabilities at `x`, by legend label.
    mean
        The population's mean probability, which limits a log scale. 0 to show the whole curve.
    isolated_indices
        The entries of `x` that are not on the curve, such as a code for "no score".
    """

    score_axis: ScoreAxis
    x: np.ndarray
    band: np.ndarray
    observed: ObservedRates | None = None
    comparisons: dict[str, np.ndarray] = field(default_factory=dict)
    mean: float = 0.0
    isolated_indices: np.ndarray = field(default_factory=lambda: np.empty(0, int))


def compute_curve_data(
    result: Posterior | Calibration | Forecast | Validation, index: int
) -> CurveData:
    """Return the curve of the group at `index`, or of that class if there are over two classes."""
    if isinstance(result, Validation):
        return _compute_validation_curve(result)
    if isinstance(result, Forecast):
        return _compute_forecast_curve(result)
    if isinstance(result, Posterior) and result.class_count > 2:
        return _compute_class_curve(result, index)
    odds = get_group_odds(result.reference, result.axis, index)
    compute_curve = _compute_fitted_curve if isinstance(odds, Curve) else _compute_given_curve
    data, log_slopes = compute_curve(result, odds, index)
    comparisons, has_target = {}, getattr(result, "source", None) != "reference"
    if odds.prevalence and result.reference.origin in ("sample", "given"):
        unadjusted = expit(log_slopes + logit(odds.prevalence))
        if not np.allclose(unadjusted, data.band[0], rtol=1e-6, atol=0):
            # Without a target, only an asset correlation moves the curve from the sample's rate.
            comparisons["Before recalibration" if has_target else "Independent defaults"] = (
                unadjusted
            )
    if isinstance(result, Calibration):
        mean = result.mean
        if result.has_margin:
            pds = result.build_pd_columns(data.band)
            comparisons["With the margin"] = pds[result.columns.index("with_margin")]
        if result.floor:
            comparisons["Floor"] = np.full(len(data.x), result.floor)
    else:
        mean = compute_group_band(result, index)[0]
        if result.counts.label_counts[index].any():
            data = replace(data, observed=_compute_label_rates(result, odds, index))
    mean = 0 if result.reference.grades else mean
    score_axis = relabel_score_axis(data.score_axis, result.reference)
    return replace(
        data, score_axis=score_axis, band=data.band[:3], comparisons=comparisons, mean=mean
    )


def _compute_fitted_curve(
    result: Posterior | Calibration, curve: Curve, index: int
) -> tuple[CurveData, np.ndarray]:
    """The curve at each grade or knot of a labelled reference, and the log ROC slope there."""
    if isinstance(curve.cells, GradeCells):
        score_axis = build_grade_axis(curve.cells.grades)
        cells = values = np.arange(len(curve.row_counts))
    else:
        score_axis = build_rank_axis(curve.scored_curve, curve.cells)
        cells = 2 * np.arange(len(curve.cells.knots)) + 1
        values = curve.cells.sign * curve.cells.knots
        if curve.has_unscored_cell:
            cells, values = np.append(cells, len(curve.row_counts) - 1), np.append(values, np.nan)
            ticks = np.append(score_axis.ticks, curve.positions[-1])
            score_axis = replace(score_axis, ticks=ticks, labels=(*score_axis.labels, "No verdict"))
    positions, log_slopes = _get_cell_positions(curve), curve.log_slope[cells]
    if isinstance(result, Calibration):
        band, intercept = result.pd_bounds[index][:, cells], result.intercepts[index]
    else:
        band = result.build_row_function(0.95)(index, values)
        # Drift makes the intercept differ between cells, so take its precision-weighted mean.
        probabilities = band[0].clip(1e-15, 1 - 1e-15)
        precisions = probabilities * (1 - probabilities)
        intercept = np.average(logit(probabilities) - log_slopes, weights=precisions)
    observed = None
    if curve.origin == "sample":
        observed = _reweight_rates(curve, positions, intercept, _REWEIGHTED_RATES)
    isolated = np.flatnonzero(np.isin(cells, curve.isolated_cells))
    data = CurveData(score_axis, positions[cells], band, observed, isolated_indices=isolated)
    return data, log_slopes


def _compute_given_curve(
    result: Posterior | Calibration, odds: GivenOdds, index: int
) -> tuple[CurveData, np.ndarray]:
    """Return the curve for scores taken as exact, and the log slopes, which are its x positions."""
    if isinstance(result, Calibration):
        x = _build_log_slope_grid(result.population_counts[0][0])
        band = recalibrate_relative_odds(result.pd_bounds[0], -x)
    else:
        x = _build_log_slope_grid(result.score_terms[index].log_relative_odds)
        band = result.build_row_function(0.95)(index, convert_to_scores(x, odds.prevalence))
    return CurveData(build_log_odds_axis(x, odds.prevalence), x, band), x


def _build_log_slope_grid(log_relative_odds: np.ndarray) -> np.ndarray:
    log_slopes = (-log_relative_odds).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
    return np.linspace(min(log_slopes.min(), -1), max(log_slopes.max(), 1), 200)


def _compute_class_curve(result: Posterior, index: int) -> CurveData:
    """Return the curve of the class at `index`, averaged in bins of that class's score.

    Averaging is needed because a class's probability depends on every score column.
    """
    odds, class_count = get_group_odds(result.reference, result.axis, 0), result.class_count
    group_weights, prevalences = select_first_version(result)
    # Subsampling each class separately keeps every row of a rare class.
    by_class = [np.flatnonzero(odds.labels == label) for label in range(class_count)]
    rows = np.concatenate([x[:: 1 + len(x) * class_count // _MAX_REFERENCE_ROWS] for x in by_class])
    scores, labels = odds.scores[rows], odds.labels[rows]
    weights = (prevalences / np.bincount(labels))[labels]
    if result.total is None:
        band = result.build_row_function(0.95)(0, scores)
    else:
        mean_logits = np.average(result.cells.group_logits, 1, group_weights, keepdims=True)
        cells = replace(result.cells, group_logits=mean_logits)
        band = GroupRows(cells, result.counts, odds, 0, 0.95).compute_band(scores)
    x = logit(scores[:, index]).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
    bins = np.digitize(x, np.linspace(x.min(), x.max(), _RATE_BIN_COUNT + 1)[1:-1])
    totals = np.bincount(bins, weights)
    x, rates, *means = (
        np.bincount(bins, weights * values)[totals > 0] / totals[totals > 0]
        for values in (x, labels == index, *band[index::class_count])
    )
    observed, score_axis = ObservedRates(_REWEIGHTED_RATES, x, rates), build_log_odds_axis(x, 0.5)
    return CurveData(score_axis, x, np.array(means), observed, mean=prevalences[index])


def _compute_forecast_curve(result: Forecast) -> CurveData:
    curve, score_axis = fit_pooled_curve(result.history), build_grade_axis(result.history.grades)
    mean_pd = np.average(result.pds, weights=result.profile)
    intercept = float(solve_intercept(curve.log_slope, result.profile, mean_pd))
    observed = _reweight_rates(curve, score_axis.ticks, intercept, "History's rates, reweighted")
    band = np.vstack([result.pds, result.probabilities.compute_band()[1:]])
    return CurveData(score_axis, score_axis.ticks, band, observed)


def _compute_validation_curve(result: Validation) -> CurveData:
    score_axis = build_grade_axis(tuple(result.grades.index))
    obligors, defaults, pds = result.grades[["obligors", "defaults", "probability"]].to_numpy().T
    observed = _compute_jeffreys_rates("Outcomes", score_axis.ticks, defaults, obligors)
    return CurveData(score_axis, score_axis.ticks, pds[None], observed)


def _compute_label_rates(result: Posterior, odds: Curve | GivenOdds, index: int) -> ObservedRates:
    """The rate among a group's own labels by score cell. Sparse neighbouring cells are merged."""
    counts, labels = result.counts, result.counts.label_counts[index]
    if isinstance(odds, Curve):
        cells = counts.reference.cell_indices[counts.reference_indices[index]]
        position_sums, totals = (
            np.bincount(cells, (odds.row_counts + 1e-9) * values, len(labels))
            for values in (_get_cell_positions(odds), 1)
        )
        x = position_sums / totals.clip(1e-300)
    else:
        log_probabilities = counts.log_probabilities[index] + counts.label_offsets[index]
        x = log_probabilities @ [-1, 1] - logit(odds.prevalence or 0.5)
    is_labelled = labels.any(axis=1)
    x, positives, totals = x[is_labelled], labels[is_labelled, 1], labels[is_labelled].sum(axis=1)
    is_separate = counts.reference.is_categorical[counts.reference_indices[index], is_labelled]
    is_separate |= bool(result.reference.grades)
    starts = find_bin_starts(totals / totals.sum(), min(_MIN_LABELS_PER_BIN / totals.sum(), 0.5))
    starts = np.union1d(starts, np.flatnonzero(is_separate))
    position_sums, positives, totals = np.add.reduceat(
        [x * totals, positives, totals], starts, axis=1
    )
    return _compute_jeffreys_rates("Labelled rows", position_sums / totals, positives, totals)


def _compute_jeffreys_rates(
    label: str, x: np.ndarray, positives: np.ndarray, totals: np.ndarray
) -> ObservedRates:
    with np.errstate(invalid="ignore"):
        rates = positives / totals
    low, high = betaincinv(positives + 0.5, totals - positives + 0.5, [[0.025], [0.975]])
    intervals = np.array([np.minimum(low, rates), np.maximum(high, rates)])
    return ObservedRates(f"{label}, with 95% Jeffreys intervals", x, rates, intervals)


def _reweight_rates(curve: Curve, x: np.ndarray, intercept: float, label: str) -> ObservedRates:
    """The reference's rates in bins, with its classes reweighted to the log odds `intercept`."""
    if not curve.positives.any():
        is_occupied = curve.row_counts > 0
        return ObservedRates("Reference's rates", x[is_occupied], curve.positives[is_occupied])
    positives, negatives = (rows / rows.sum() for rows in (curve.positives, curve.negatives))
    bins = np.arange(len(x))
    if isinstance(curve.cells, RankCells):
        shares = positives + negatives
        shares[curve.isolated_cells] = 0
        bins = np.digitize(bins, find_bin_starts(shares / shares.sum(), 1 / _RATE_BIN_COUNT))
        bins[curve.isolated_cells] = bins.max() + 1 + np.arange(len(curve.isolated_cells))
    positives = positives * expit(intercept)
    weights = positives + negatives * expit(-intercept)
    totals = np.bincount(bins, weights)
    x, rates = (
        np.bincount(bins, y)[totals > 0] / totals[totals > 0] for y in (weights * x, positives)
    )
    return ObservedRates(label, x, rates)


def _get_cell_positions(curve: Curve) -> np.ndarray:
    is_graded = isinstance(curve.cells, GradeCells)
    return np.arange(len(curve.row_counts), dtype=float) if is_graded else curve.positions
