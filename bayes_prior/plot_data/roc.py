"""ROC curves of all segments together, under four rankings of their rows.

A *knot* is one of a segment's reference scores, and a *cell* is a knot or the gap beside one
(`reference.scales.RankCells`).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from bayes_prior.plot_data.selection import get_group_weights
from bayes_prior.ratings.calibration_result import Calibration
from bayes_prior.reference.curve import Curve, compute_auc
from bayes_prior.reference.scales import RankCells
from bayes_prior.results.posterior import Posterior
from bayes_prior.results.rows import get_group_odds

_RANKINGS = ("Raw score", "Mean-scaled score", "ROC slope", "Recalibrated probability")
_VERTEX_COUNT = 400


@dataclass(frozen=True)
class RocCurve:
    """An ROC curve's rates, subsampled for drawing, and the `auc` of the complete curve."""

    false_positive_rates: np.ndarray
    true_positive_rates: np.ndarray
    auc: float


def compute_pooled_rocs(result: Posterior | Calibration) -> dict[str, RocCurve]:
    """Return an ROC curve for each ranking.

    The reference's labels are reweighted to each segment's size and prevalence. Rows with no
    verdict have no rank, and are left out.
    """
    weights = get_group_weights(result)
    curves = [
        get_group_odds(result.reference, result.axis, index).scored_curve
        for index in range(len(weights))
    ]
    if isinstance(result, Posterior):
        prevalences = result.prevalence.compute_quantiles([0.5])[0]
        compute_band = result.build_row_function(0.95)
        log_odds = [
            logit(compute_band(index, curve.cells.sign * _get_cell_scores(curve))[0])
            for index, curve in enumerate(curves)
        ]
    else:
        pairs = zip(result.pd_bounds, result.population_counts, strict=True)
        prevalences = np.array([np.average(band[0], weights=rows) for band, rows in pairs])
        log_odds = [
            curve.log_slope + intercept
            for curve, intercept in zip(curves, result.intercepts, strict=True)
        ]
    positives, negatives, *rankings = np.hstack(
        list(map(_tabulate_cells, curves, weights, prevalences, log_odds, strict=True))
    )
    return {
        name: _compute_roc(values, positives, negatives)
        for name, values in zip(_RANKINGS, rankings, strict=True)
    }


def _tabulate_cells(
    curve: Curve, weight: float, prevalence: float, log_odds: np.ndarray
) -> np.ndarray:
    """For each occupied cell, its weight in both classes and its value under each ranking."""
    positives = weight * prevalence * curve.positives / curve.positives.sum()
    negatives = weight * (1 - prevalence) * curve.negatives / curve.negatives.sum()
    scores = _get_cell_scores(curve)
    scaled = scores / (abs(np.average(scores, weights=positives + negatives)) or 1)
    table = np.array([positives, negatives, scores, scaled, curve.log_slope, log_odds])
    return table[:, curve.row_counts > 0]


def _get_cell_scores(curve: Curve) -> np.ndarray:
    """Return each cell's score, signed to increase towards the positive class.

    A cell between two knots has their mean, and a cell beyond the end knots has the nearest knot.
    """
    assert isinstance(curve.cells, RankCells)
    knots = curve.cells.knots
    return np.interp(np.arange(len(curve.row_counts)), 2 * np.arange(len(knots)) + 1, knots)


def _compute_roc(values: np.ndarray, positives: np.ndarray, negatives: np.ndarray) -> RocCurve:
    ranks = np.unique(values, return_inverse=True)[1]
    counts = np.array([np.bincount(ranks, negatives), np.bincount(ranks, positives)])
    rates = np.pad(counts[:, ::-1].cumsum(axis=1) / counts.sum(axis=1)[:, None], [(0, 0), (1, 0)])
    indices = np.searchsorted(rates.sum(axis=0), np.linspace(0, 2, _VERTEX_COUNT))
    indices = np.union1d(indices - 1, indices).clip(0, rates.shape[1] - 1)
    return RocCurve(rates[0, indices], rates[1, indices], compute_auc(counts[1], counts[0])[0])
