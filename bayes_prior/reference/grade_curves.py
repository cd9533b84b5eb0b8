"""Curves of the probability of default (PD) by rating grade, fitted to counts or loans.

The smoother is a spline or quasi moment matching (Tasche 2013). A development sample without
defaults gets a `ZeroDefaultCurve`; see models/calibrate.

Each grade is one cell. `bayes_prior.reference` defines normal score and effective count.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaincinv, expit, logit, ndtri

from bayes_prior.errors import InputError
from bayes_prior.inputs import columns, grades, loans
from bayes_prior.inputs.columns import Column, Table
from bayes_prior.inputs.grade_order import require_best_first
from bayes_prior.inputs.grades import GradeTable, RatingHistory
from bayes_prior.inputs.hashing import hash_values
from bayes_prior.inputs.master_scale import PD_BANDS, MasterScale, read_pds
from bayes_prior.reference.curve import Curve, compute_auc, solve_intercept
from bayes_prior.reference.scales import GradeCells
from bayes_prior.reference.weighted_counts import WeightedCounts, build_history, is_weighted

SLOPE_SD = np.sqrt(2)
"""Scale of the half-normal prior on the slope of the log odds in the normal score.

A slope b gives a rare class the AUC Φ(b / √2), so every AUC from ½ to 1 is equally likely.
"""

_GOLDEN_RATIO = (1 + 5**0.5) / 2
_RATE_COUNT, _SLOPE_COUNT = 400, 100
"""The numbers of default rates and of slopes in the quadrature grid of a `ZeroDefaultCurve`."""


@dataclass(frozen=True)
class MasterScaleCells(GradeCells):
    """Cells that are the grades of a master scale. A row may give its PD instead of a grade."""

    scale: MasterScale

    def read_scores(self, scores: Column) -> np.ndarray:
        values = columns.convert_container(scores, "grades")
        if values.dtype.kind == "f" and not np.array_equal(values, np.round(values)):
            return self.scale.locate_grades(read_pds(values))
        return super().read_scores(values)


def fit_grade_curve(table: GradeTable, smoother: str, cells: GradeCells | None = None) -> Curve:
    columns.require_choice(smoother, "smoother", ("spline", "qmm"))
    cells = cells or GradeCells(table.grades)
    if table.defaults.any():
        curve = Curve.fit(cells, table.defaults, table.obligors - table.defaults)
        return match_quasi_moments(curve) if smoother == "qmm" else curve
    if smoother == "qmm":
        raise InputError(
            "smoother is 'qmm', but quasi moment matching needs a default. Use 'spline'.",
            parameter="smoother",
        )
    return ZeroDefaultCurve.from_obligors(cells, table.obligors)


def _fit_weighted_grade_curve(
    counts: WeightedCounts, sample: GradeTable, smoother: str, cells: GradeCells
) -> Curve:
    """Fit to the effective counts, and take the weighted default rate as p₀."""
    if not counts.obligors.any():
        raise InputError("Every weight of the reference is 0. Check the column of weights.")
    curve = fit_grade_curve(counts.compute_effective_counts(sample.grades), smoother, cells)
    prevalence = float(counts.defaults.sum() / counts.obligors.sum()) or None
    return replace(curve, stated_prevalence=prevalence, unweighted_counts=sample.obligors)


def fit_reference_table(
    table: Table, scale: MasterScale | None, smoother: str, weights: str | None = None
) -> dict[str, Any]:
    """Return the `Reference` fields for counts by grade or loans, in one or more periods."""
    rows = loans.copy_amount_columns(table, "reference", weights=weights)
    counts_table = grades.read_frame(
        loans.aggregate_by_grade(rows, "reference", scale=scale, ordered=True),
        "reference",
        *("grade", "obligors", "defaults"),
    )
    history: RatingHistory | None = None
    if "period" in counts_table and counts_table["period"].nunique() > 1:
        history = build_history(counts_table)
        pooled = grades.read_history_table(counts_table).pool_periods()
        require_best_first(pooled.grades, pooled.obligors, pooled.defaults)
    else:
        counts = counts_table["grade"], counts_table["obligors"], counts_table["defaults"]
        pooled = grades.read_ordered_grade_table(*counts, counts_table.get("rank"))
    cells = GradeCells(pooled.grades)
    if "grade" not in rows.columns:
        # Use all grades of the scale: one without reference loans may have population loans.
        cells = MasterScaleCells((scale or PD_BANDS).grades, scale or PD_BANDS)
        grade_mapping = 1.0 * np.equal.outer(np.array(pooled.grades), np.array(cells.grades))
        pooled = GradeTable(
            cells.grades, pooled.obligors @ grade_mapping, pooled.defaults @ grade_mapping
        )
        if history is not None:
            obligors, defaults = history.obligors @ grade_mapping, history.defaults @ grade_mapping
            history = replace(history, grades=cells.grades, obligors=obligors, defaults=defaults)
    hash_inputs: list[object] = [pooled.grades, pooled.obligors, pooled.defaults, smoother]
    hash_inputs += [value for value in (history, getattr(cells, "scale", None)) if value]
    if is_weighted(counts_table):
        weighted = WeightedCounts.from_table(pooled.grades, counts_table)
        curve = _fit_weighted_grade_curve(weighted, pooled, smoother, cells)
        hash_inputs.append(weighted)
    else:
        curve = fit_grade_curve(pooled, smoother, cells)
    return {"odds": (curve,), "history": history, "sha256": hash_values(*hash_inputs)}


def match_quasi_moments(curve: Curve) -> Curve:
    """Return `curve` with log odds linear in the normal score of non-defaulted obligors.

    The intercept and slope reproduce the observed default rate and accuracy ratio.
    """
    non_default_shares = curve.negatives / curve.negatives.sum()
    min_share = 0.5 / curve.negatives.sum()
    normal_scores = ndtri(
        (np.cumsum(non_default_shares) - non_default_shares / 2).clip(min_share, 1 - min_share)
    )
    observed_auc, _ = compute_auc(curve.positives, curve.negatives)

    def compute_auc_excess(slope: float) -> float:
        rates = expit(
            slope * normal_scores
            + solve_intercept(slope * normal_scores, curve.row_counts, curve.sample_prevalence)
        )
        return (
            compute_auc(curve.row_counts * rates, curve.row_counts * (1 - rates))[0] - observed_auc
        )

    if not compute_auc_excess(1e-9) < 0 < compute_auc_excess(50) - 1e-12:
        raise InputError(
            "smoother is 'qmm', but quasi moment matching has no solution: every default is in "
            "the worst grades, or the grades do not rank risk. Use 'spline'.",
            parameter="smoother",
        )
    return curve.with_log_odds(brentq(compute_auc_excess, 1e-9, 50, xtol=1e-13) * normal_scores)


class ZeroDefaultCurve(Curve):
    """A curve of posterior mean PDs, where the data inform only the mean default rate.

    That rate has its posterior under Jeffreys' prior, and the slope keeps its prior.
    """

    @classmethod
    def from_obligors(cls, cells: GradeCells, obligors: np.ndarray) -> ZeroDefaultCurve:
        positions = ndtri((np.cumsum(obligors) - obligors / 2 + 0.5) / (obligors.sum() + 1))
        nodes = positions[obligors > 0]
        positions = positions.clip(nodes[0], nodes[-1])
        means = logit(expit(_compute_log_odds_grid(positions, obligors)).mean(axis=0))
        mean_rate = 0.5 / (obligors.sum() + 1)
        log_slope = means + solve_intercept(means, obligors, mean_rate) - logit(mean_rate)
        node_log_slope, covariance = log_slope[obligors > 0], np.zeros((len(nodes), len(nodes)))
        return cls(
            cells, 0 * obligors, obligors, positions, nodes, node_log_slope, covariance, log_slope
        )

    @property
    def sample_prevalence(self) -> float:
        """The mean of Beta(½, N + ½)."""
        return float(0.5 / (self.row_counts.sum() + 1))

    def draw_errors(
        self, count: int, rng: np.random.Generator, *, include_intercept: bool = False
    ) -> np.ndarray:
        """Return `count` deterministic draws of the log odds at the nodes, minus the estimate.

        The slopes follow the golden-ratio sequence, which has low discrepancy when paired with
        increasing default rates.
        """
        obligors = self.row_counts[self.row_counts > 0]
        ranks = (np.arange(count) * _GOLDEN_RATIO % 1).argsort().argsort()
        log_odds = np.outer(_compute_slope_quantiles(count)[ranks], self.nodes)
        default_rates = (
            _compute_rate_quantiles(obligors, count)
            if include_intercept
            else np.full(count, self.prevalence)
        )
        log_odds += solve_intercept(log_odds, obligors, default_rates)[:, None]
        return log_odds - self.unconstrained_log_slope - logit(self.prevalence)

    def summarize_posterior(self, level: float) -> np.ndarray:
        """Return each grade's posterior mean PD, and its interval bounds at `level`."""
        means = self.log_slope + logit(self.prevalence)
        tails = [(1 - level) / 2, (1 + level) / 2]
        low, high = np.quantile(
            _compute_log_odds_grid(self.positions, self.row_counts), tails, axis=0
        )
        return expit([means, np.minimum(low, means), np.maximum(high, means)])


def _compute_log_odds_grid(positions: np.ndarray, obligors: np.ndarray) -> np.ndarray:
    """Return the grades' log odds at equally probable pairs of default rate and slope."""
    log_odds = np.tile(
        np.outer(_compute_slope_quantiles(_SLOPE_COUNT), positions), (_RATE_COUNT, 1)
    )
    default_rates = _compute_rate_quantiles(obligors, _RATE_COUNT).repeat(_SLOPE_COUNT)
    return log_odds + solve_intercept(log_odds, obligors, default_rates)[:, None]


def _compute_slope_quantiles(count: int) -> np.ndarray:
    return SLOPE_SD * ndtri(0.5 + (np.arange(count) + 0.5) / count / 2)


def _compute_rate_quantiles(obligors: np.ndarray, count: int) -> np.ndarray:
    return betaincinv(0.5, obligors.sum() + 0.5, (np.arange(count) + 0.5) / count)
