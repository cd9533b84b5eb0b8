"""Saved results of file formats 1 and 2, and their conversion to format 3.

Both hold a JSON manifest of records under the class and field names of their release, and one
vector with the numbers of every array. Most records only change names. A posterior keeps its draws,
checks and row intervals. Its data are recounted in score cells, which any later refit uses.

The attributes of an `OldRecord` have the names in the old files, and cannot be renamed. The main
ones are `evidence` (each group's data), `evidence.scored` (its likelihood terms), `evidence.cells`
(its weight in each fine cell), `evidence.bins` (its counts in coarser bins, in format 2 only),
`whole` (the fit of all groups pooled) and `strata` (counts by predicted class and confidence).
"""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from bayes_prior.errors import InputError
from bayes_prior.inputs.periods import order_periods
from bayes_prior.prevalence.draws import CellDraws, select_draws
from bayes_prior.reference import score_cells
from bayes_prior.reference.class_odds import ClassOdds, normalize_rows
from bayes_prior.reference.clusters import GroupCorrelations
from bayes_prior.reference.count_table import CountTable, build_count_table, sum_binary_cells
from bayes_prior.reference.curve import Curve
from bayes_prior.reference.grouping import Layout
from bayes_prior.reference.mixture_likelihood import MixtureLikelihood
from bayes_prior.reference.population import Group
from bayes_prior.reference.population_rows import LabelPositions
from bayes_prior.reference.scales import GivenOdds
from bayes_prior.reference.score_cells import CellSums, sum_by_index
from bayes_prior.reference.terms import Terms, compute_bin_moments
from bayes_prior.results import encoding
from bayes_prior.results.axis import Axis, CrossedAxis
from bayes_prior.results.datatree import Observed
from bayes_prior.results.encoding import RecordBuilder, Value
from bayes_prior.results.migrated_rows import (
    MigratedRows,
    SampledCurve,
    ShiftedCurve,
    locate_bins,
)
from bayes_prior.results.posterior_fields import add_negative_class, get_sample_shares
from bayes_prior.results.rows import get_odds_index

type OldRecord = Any
"""A `SimpleNamespace` with the fields of a record that format 3 lacks, and its `old_type`."""

_STORED_TYPES = {
    "Audit": "audit",
    "Axis": "axis",
    "Backtest": "backtest",
    "BandCells": "master_scale_cells",
    "BetaPrior": "beta_prior",
    "Calibration": "calibration",
    "CellFit": "class_composition",
    "Check": "check",
    "ClassAxis": "class_axis",
    "ClassOdds": "class_odds",
    "ClassTotalOdds": "total_odds",
    "CrossedAxis": "crossed_axis",
    "Curve": "curve",
    "Cycle": "vasicek_correlations",
    "Distribution": "distribution",
    "Exposure": "exposure",
    "Forecast": "forecast",
    "GivenOdds": "given_odds",
    "GradeCells": "grade_cells",
    "Grid": "grid",
    "History": "rating_history",
    "LabelMarks": "label_positions",
    "LongRun": "long_run_average",
    "MasterScale": "master_scale",
    "NoDefaults": "zero_default_curve",
    "Observed": "observed",
    "RankCells": "rank_cells",
    "Reference": "reference",
    "Terms": "score_terms",
    "TotalOdds": "total_odds",
    "Validation": "validation",
}
"""Format 3's type for each record that only changes names."""

_CURVE_NAMES = {"free": "unconstrained_log_slope", "unweighted": "unweighted_counts"}
_STORED_NAMES = {
    "calibration": {
        "unadjusted": "unadjusted_mean",
        "bands": "pd_bounds",
        "profiles": "population_counts",
        "source": "target_source",
        "long_run": "long_run_average",
        "cycle": "correlations",
        "weighted": "is_weighted",
    },
    "class_axis": {"outer": "groups"},
    "class_odds": {"hard": "is_hard", "from_population": "is_from_population"},
    "curve": _CURVE_NAMES,
    "forecast": {
        "profile": "obligors",
        "rate": "default_rate",
        "grade_rates": "grade_default_rates",
        "probabilities": "grade_pds",
        "parameter_draws": "parameters",
    },
    "label_positions": {"entries": "entry_count"},
    "long_run_average": {"steps": "period_gaps"},
    "master_scale": {"starts": "lower_bounds", "top": "upper_bound"},
    "master_scale_cells": {"scale": "master_scale"},
    "observed": {"dims": "dimensions"},
    "rating_history": {"steps": "period_gaps", "unranked": "is_order_inferred"},
    "score_terms": {"log_odds": "log_relative_odds"},
    "total_odds": {"means": "odds_means"},
    "validation": {"banded": "uses_default_bands"},
    "zero_default_curve": _CURVE_NAMES,
}
"""For each stored type, a map from old field names to those of format 3."""

_FORMAT_1_FORECAST_PARAMETERS = {
    "swing": "partial_autocorrelation",
    "tilt": "loading_slope",
    "scatter": "grade_volatility",
}
_CONFIDENCE_LEVEL_COUNT = 3
"""Format 2 counts the rows of each predicted class in this many ranges of the highest score."""


def read_old_result(group: encoding.Group, build_record: RecordBuilder) -> Value:
    """Read the result in the `bayes_prior` group of a file of format 1 or 2."""
    manifest, numbers = group["manifest"][:].tobytes(), group["numbers"][:]
    if group.attrs["sha256"] != hashlib.sha256(manifest + numbers.tobytes()).hexdigest():
        raise ValueError("The manifest and the numbers do not match their checksum.")
    result = _ManifestReader(numbers, build_record).decode_value(json.loads(manifest))
    if isinstance(result, SimpleNamespace):
        return _migrate_posterior(result, build_record)
    return result


@dataclass
class _ManifestReader:
    """Decodes a manifest. Its arrays are stored consecutively in `numbers`, in manifest order."""

    numbers: np.ndarray
    build_record: RecordBuilder
    offset: int = 0

    def decode_value(self, value: Value) -> Value:
        if isinstance(value, list):
            return tuple(map(self.decode_value, value))
        if not isinstance(value, dict):
            return value
        if (old_type := value["type"]) == "array":
            start, self.offset = self.offset, self.offset + math.prod(value["shape"])
            return self.numbers[start : self.offset].reshape(value["shape"]).astype(value["dtype"])
        if "iso" in value:
            timestamp = pd.Timestamp(value["iso"])
            return timestamp.date() if old_type == "date" else timestamp
        items = {name: self.decode_value(item) for name, item in value["items"].items()}
        if old_type == "table":
            index = list(items.pop("index"))
            return pd.DataFrame(items).set_index(index)
        return items if old_type == "mapping" else self._migrate_record(old_type, items)

    def _migrate_record(self, old_type: str, fields: dict[str, Value]) -> Value:
        if (stored_type := _STORED_TYPES.get(old_type)) is None:
            return SimpleNamespace(old_type=old_type, **fields)
        if stored_type == "forecast":
            if "mean" not in fields:
                fields["mean"] = fields["rate"].mean
                fields["pds"] = fields["probabilities"].draws.mean(axis=0)
            fields["parameter_draws"] = {
                _FORMAT_1_FORECAST_PARAMETERS.get(name, name): draws
                for name, draws in fields["parameter_draws"].items()
            }
        names = {"statistics": "sampler_statistics", **_STORED_NAMES.get(stored_type, {})}
        return self.build_record(stored_type, {names.get(x, x): fields[x] for x in fields})


@dataclass(frozen=True)
class _GroupData:
    """One group's data in format 3. `score_terms` is None for more than two classes."""

    sums: CellSums
    label_count: float
    likelihood: MixtureLikelihood
    score_terms: Terms | None = None


def _migrate_posterior(old: OldRecord, build_record: RecordBuilder) -> Value:
    reference, axis, fields = old.reference, old.prevalence.axis, vars(old)
    group_indices = range(len(axis.group_axis.labels) or 1)
    reference_indices = np.array([get_odds_index(reference, axis, x) for x in group_indices])
    group_odds = [reference.odds[index] for index in reference_indices]
    if len(reference.classes) == 2:
        groups = list(map(_recount_binary_group, group_odds, old.evidence, strict=True))
        rows = _migrate_curves(old, group_odds)
    else:
        groups, compositions = _recount_class_groups(old), fields.get("cells")
        rows = MigratedRows(compositions if isinstance(compositions, tuple) else (compositions,))
    counts = _build_counts(old, groups, reference_indices, _build_layout(axis.group_axis))
    narrower_fits = {"estimated": fields.get("estimated"), "fixed": old.fixed}
    drift_shares = fields.get("drift_shares")
    if total_probability := old.total_probability:
        figures = {x: getattr(total_probability, x) for x in ("axis", "means", "corrections")}
        figures["classes"] = reference.classes
        total_probability = build_record("total_probability", figures)
    values = {
        **{x: fields[x] for x in ("checks", "audit", "reference", "odds", "prior", "total_odds")},
        **{x: fields[x] for x in ("prevalence", "share", "modes")},
        "sampler_statistics": old.statistics,
        "drift_prior": None,
        "counts": counts,
        "likelihoods": tuple(x.likelihood for x in groups),
        "score_terms": tuple(x.score_terms for x in groups if x.score_terms),
        "cell_draws": _approximate_cell_draws(old, counts),
        "parameters": fields.get("parameters") or fields.get("hierarchy", {}),
        "observed": fields.get("counted") or _draw_predictive_counts(old),
        "reference_variance_shares": old.reference_shares,
        "drift_variance_shares": 0 * old.reference_shares if drift_shares is None else drift_shares,
        "total_probability": total_probability,
        "label_positions": fields.get("marks", LabelPositions()),
        "narrower_fits": {odds: x for odds, x in narrower_fits.items() if x and odds != old.odds},
        "migrated_rows": rows,
    }
    return build_record("posterior", values)


def _build_layout(axis: Axis) -> Layout:
    """Build the layout. Period times are inferred from period names, or else evenly spaced."""
    indices = np.arange(len(axis.labels) or 1)
    segments, periods, names = indices, 0 * indices, ()
    if isinstance(axis, CrossedAxis):
        (segments, periods), names = axis.pairs, axis.periods
    elif axis.name == "period":
        segments, periods, names = 0 * indices, indices, axis.labels
    return Layout(segments, periods, _infer_times(names)[periods] if names else 0.0 * indices)


def _infer_times(period_names: Sequence[object]) -> np.ndarray:
    even_times = np.arange(len(period_names), dtype=float)
    try:
        order, gaps = order_periods(period_names)
    except InputError:  # An ordered categorical gave the order.
        return even_times
    return np.append(0.0, np.cumsum(gaps)) if (order == even_times).all() else even_times


def _build_counts(
    old: OldRecord, groups: list[_GroupData], reference_indices: np.ndarray, layout: Layout
) -> CountTable:
    """Build the count table. Ids were not saved, so groups are treated as independent."""
    counts = build_count_table(
        old.reference.odds,
        reference_indices,
        [group.sums for group in groups],
        np.array([evidence.rows for evidence in old.evidence]),
        layout,
        [GroupCorrelations.from_clusters((), layout.blocks)],
    )
    factors = [x.label_count for x in groups] / counts.label_counts.sum(axis=(1, 2)).clip(1e-300)
    return replace(
        counts,
        weight_totals=np.array([getattr(x, "weight", x.rows) for x in old.evidence], float),
        label_counts=counts.label_counts * factors[:, None, None],
    )


def _approximate_cell_draws(old: OldRecord, counts: CountTable) -> CellDraws:
    """Apply Theorem 2.5 (iv) to prevalence draws. Per-row intervals do not use the result."""
    draws, group_count = old.prevalence.draws, len(counts.row_counts)
    indices = select_draws(len(draws), 2 * draws[0].size + counts.reference.counts.size)
    prevalence = add_negative_class(draws[indices].reshape(len(indices), group_count, -1))
    if isinstance(curve := old.reference.odds[0], Curve) and curve.origin == "population":
        # The count table stores only ranks, so take the class probabilities from the curve.
        log_odds = curve.finite_log_slope + logit(curve.sample_prevalence)
        probabilities = score_cells.convert_log_odds(log_odds)
        masses = np.sum([x.cells for x in old.evidence], axis=0)[:, None] * probabilities
        sums = sum_by_index(masses, counts.reference.cell_indices[0], counts.row_counts.shape[1])
        cells = replace(counts.reference, log_probabilities=np.log(normalize_rows(sums))[None])
        counts = replace(counts, reference=cells)
    sample_shares = get_sample_shares(old.reference, old.prevalence.axis, group_count)
    return CellDraws.from_fixed_odds(prevalence, counts, sample_shares)


def _distribute_labels(masses: np.ndarray, label_counts: np.ndarray) -> np.ndarray:
    """Distribute `label_counts` in proportion to `masses`. Format 1 lacks labelled scores."""
    return masses * (label_counts / masses.sum(axis=0).clip(1e-300))


# Two classes


def _recount_binary_group(odds: Curve | GivenOdds, evidence: OldRecord) -> _GroupData:
    labels = np.array([evidence.negatives, evidence.positives])
    likelihood = MixtureLikelihood.from_terms(evidence.scored).add_labels(labels)
    if getattr(evidence, "bins", None) is None:
        log_relative_odds, counts = _count_format_1_rows(odds, evidence, labels)
    else:
        log_relative_odds, counts = _count_format_2_rows(odds, evidence)
    # `row_counts[1:]` equals `label_counts`, except that it is 0 if the fit had label weights.
    row_counts, label_counts = counts[:3], counts[3:]
    label_count, row_weight = label_counts.sum(), evidence.weight / row_counts.sum()
    if isinstance(odds, GivenOdds):
        counts = np.array([compute_bin_moments(log_relative_odds, x) for x in counts])
    sums = counts[:, None] * np.array([row_weight, row_weight**2])[:, None]
    has_label_weights = label_count > 0 and not row_counts[1:].any()
    group = Group(odds, evidence.rows, sums[:3], sums[3:] if has_label_weights else sums[1:3])
    return _GroupData(sum_binary_cells(group), label_count, likelihood, group.compute_terms())


def _count_format_2_rows(
    odds: Curve | GivenOdds, evidence: OldRecord
) -> tuple[np.ndarray, np.ndarray]:
    """Return log λ₀ values (per fine cell for a `Curve`) and five effective counts per value.

    The counts are of unlabelled, negative and positive rows, then negative and positive labels.
    """
    bins = evidence.bins
    negatives = (bins.weights - bins.unlabelled - bins.known) * (bins.negatives > 0)
    shares = np.array([bins.unlabelled, np.where(negatives > 1e-12, negatives, 0), bins.known])
    counts = np.vstack([bins.size * shares, bins.negatives, bins.positives])
    if isinstance(odds, Curve):
        indices = locate_bins(bins.knots, odds.positions)
        bin_weights = np.bincount(indices, evidence.cells, len(bins.knots)).clip(1e-300)
        return -odds.log_slope, counts[:, indices] * (evidence.cells / bin_weights[indices])
    if counts[1:].any():
        return -bins.log_slope, counts
    terms = evidence.scored
    unlabelled = bins.size * terms.counts / terms.counts.sum()
    return terms.log_relative_odds, np.pad([unlabelled], [(0, 4), (0, 0)])


def _count_format_1_rows(
    odds: Curve | GivenOdds, evidence: OldRecord, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the same arrays as `_count_format_2_rows`, from format 1 `evidence`."""
    terms, unlabelled_count = evidence.scored, evidence.scored.counts.sum()
    if isinstance(odds, Curve):
        terms = Terms(-odds.log_slope, evidence.cells)
    elif not unlabelled_count:
        terms = Terms(np.zeros(1), np.ones(1))
    log_odds = logit((labels[1] + 0.5) / (labels.sum() + 1)) - terms.log_relative_odds
    masses = terms.counts[:, None] * score_cells.convert_log_odds(log_odds)
    labelled = _distribute_labels(masses, labels).T
    unlabelled = unlabelled_count * terms.counts / terms.counts.sum()
    return terms.log_relative_odds, np.vstack([unlabelled, labelled, labelled])


def _draw_predictive_counts(old: OldRecord) -> dict[str, Observed]:
    """Return the counts that a two-class model of format 2 observed, with predictive draws.

    That format had four such models, each recognized here by its fields or parameters. A row is
    *flagged* if its hard prediction is positive, and *clear* otherwise.
    """
    draws, rng = getattr(old, "parameters", {}), np.random.default_rng(0)
    evidence, dimension = old.evidence[0], old.prevalence.axis.name
    if getattr(old, "label_counts", None) is not None:
        name, rates = "positive_labels", draws["mean_probability"]
        counts, trials = old.label_counts
    elif "flag_rate" in draws:
        tests = [group.test for group in old.evidence]
        flagged, unflagged = np.array([(test.flagged[2], test.clear[2]) for test in tests]).T
        name, counts, trials, rates = "flagged", flagged, flagged + unflagged, draws["flag_rate"]
    elif "hit_rate" in draws and not dimension:
        share = draws.get("apparent_prevalence", old.prevalence.draws[:, 0])
        hit_rate, false_alarm = draws["hit_rate"], draws["false_alarm_rate"]
        flag_rate = share * hit_rate + (1 - share) * false_alarm
        rates = np.column_stack([hit_rate, false_alarm, flag_rate])
        name, dimension, counts = "flagged", "sample_kind", evidence.test.flagged
        trials = counts + evidence.test.clear
    elif "level" in draws and not dimension:
        name, dimension, counts = "positive_labels", "bin", evidence.bins.positives
        trials, rates = counts + evidence.bins.negatives, expit(old.curves.log_odds[0])
    else:
        return {}
    predicted = rng.binomial(trials.round().astype(np.int64), rates)
    return {name: Observed(counts, (dimension,), predicted)}


def _migrate_curves(old: OldRecord, group_odds: list[Curve | GivenOdds]) -> MigratedRows:
    """Convert the saved draws of each group's calibration curve, which give the row intervals."""
    curves, indices = getattr(old, "curves", None), range(len(group_odds))
    if errors := getattr(old, "curve_errors", None):
        curves = SimpleNamespace(
            old_type="Format1Curves",
            prevalences=old.prevalence.draws,
            medians=old.prevalence.compute_quantiles([0.5])[0],
            loadings=[evidence.test.loadings for evidence in old.evidence],
            rates=errors.rates,
            rest=errors.rest,
        )
    if curves is None:  # Fixed odds
        return MigratedRows((None,) * len(indices))
    if curves.old_type == "Format1Curves":  # Format 2 has these if converted from format 1.
        return MigratedRows(tuple(_draw_format_1_curve(curves, x, group_odds[x]) for x in indices))
    group_bins = [evidence.bins for evidence in old.evidence]
    if curves.old_type == "SampledCurves":
        changes = [x - bins.log_slope for x, bins in zip(curves.log_odds, group_bins, strict=True)]
        sampled = tuple(
            SampledCurve(bins.knots, np.median(x, axis=0), x, is_monotone=False)
            for x, bins in zip(changes, group_bins, strict=True)
        )
        return MigratedRows(sampled)
    curve_shifts, shapes = getattr(curves, "moved", curves), getattr(curves, "shapes", None)
    shifted = tuple(
        ShiftedCurve(
            bins.knots,
            bins.positions,
            bins.log_slope,
            bins.typical,
            np.ascontiguousarray(curve_shifts.expected[:, index]),
            float(curve_shifts.drift_weights[index]),
            shapes and shapes[index],
        )
        for index, bins in enumerate(group_bins)
    )
    return MigratedRows(shifted, curve_shifts.normals)


def _draw_format_1_curve(curves: OldRecord, index: int, odds: Curve | GivenOdds) -> SampledCurve:
    """Draw curves whose errors are correlated with the draws of the prevalence.

    Both depend on the sampling errors of two rates in the reference, one for each class.
    `curves.rates` holds the standardized rate errors by group, rate and draw. `curves.loadings`
    holds each group's covariances with the errors, and `curves.rest` standard normal residuals.
    """
    assert isinstance(odds, Curve)
    variance = odds.slope_covariance.diagonal()
    loadings = np.broadcast_to(curves.loadings[index], (2, len(variance)))
    loadings = loadings * np.sqrt(np.minimum(variance / ((loadings**2).sum(axis=0) + 1e-300), 1))
    residual_sd = np.sqrt((variance - (loadings**2).sum(axis=0)).clip(min=0))
    draws = curves.rates[index].T @ loadings + np.outer(curves.rest, residual_sd)
    draws += logit(curves.prevalences[:, [index]].clip(1e-300, 1 - 1e-16))
    change = 0 * variance
    if odds.is_hard:  # Format 1 smoothed hard predictions in the saved slope itself.
        change = (odds.log_slope - odds.finite_log_slope)[odds.row_counts > 0]
    centre = logit(curves.medians[index]) + change
    return SampledCurve(odds.nodes, centre, draws + change, is_monotone=True)


# More than two classes


def _recount_class_groups(old: OldRecord) -> list[_GroupData]:
    """Rebuild each group's data from the saved pooled coreset and its counts by stratum."""
    odds, pooled = old.reference.odds[0], vars(old).get("whole", old)
    evidence = pooled.evidence[0]
    labels = evidence.labelled if hasattr(evidence, "labelled") else evidence.audited
    is_scored = ~(evidence.densities[:, labels > 0] == 1).any(axis=1)  # Exclude label terms.
    densities, weights = evidence.densities[is_scored], evidence.counts[is_scored]
    likelihood = MixtureLikelihood(evidence.densities, evidence.counts)
    if getattr(old, "strata", None) is None:
        if not weights.size:
            densities, weights = np.eye(len(labels)), np.zeros(len(labels))
        masses = (weights[:, None] + 1e-9) * normalize_rows(densities * evidence.root + 1e-300)
        counts = np.column_stack([weights, _distribute_labels(masses, labels)])
        sums = _sum_class_cells(odds, _recover_scores(odds, densities), counts)
        return [_GroupData(sums, labels.sum(), likelihood)]
    scores, groups = _recover_scores(odds, densities), []
    prevalence = np.median(old.prevalence.draws, axis=0).reshape(-1, len(labels))
    all_strata = [old.strata] if old is pooled else old.strata
    for strata, shares in zip(all_strata, prevalence, strict=True):
        rows, counts = _reweight_to_strata(odds, scores, weights, strata, shares)
        if old is not pooled:
            is_used = counts[:, 0] > 0
            group_densities = odds.compute_densities(rows[is_used])
            likelihood = MixtureLikelihood(group_densities, counts[is_used, 0])
            likelihood = likelihood.add_labels(strata.labels.sum(axis=0))
        sums = _sum_class_cells(odds, rows, counts)
        groups.append(_GroupData(sums, strata.labels.sum(), likelihood))
    return groups


def _recover_scores(odds: ClassOdds, densities: np.ndarray) -> np.ndarray:
    """Invert `odds.compute_densities`, by bisection on each row's normalizing constant."""
    identity = np.eye(densities.shape[1])
    if odds.is_hard:
        candidates = odds.compute_densities(identity)
        return identity[(2 * densities @ candidates.T - (candidates**2).sum(axis=1)).argmax(axis=1)]
    logits = np.log(densities.clip(1e-300)) - odds.biases
    slopes = np.where(np.abs(odds.slopes) > 1e-6, odds.slopes, 1e-6)
    low, high = np.full((len(densities), 1), -1e3), np.full((len(densities), 1), 1e3)
    for _ in range(60):
        middle = (low + high) / 2
        scores = np.exp(((logits + middle) / slopes).clip(max=1)) - odds.floor
        is_above = (scores.sum(axis=1, keepdims=True) > 1) == (slopes.sum() > 0)
        low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
    return normalize_rows(scores.clip(1e-300))


def _reweight_to_strata(
    odds: ClassOdds,
    scores: np.ndarray,
    weights: np.ndarray,
    strata: OldRecord,
    prevalence: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return scores and counts (unlabelled, then per class) that sum to the `strata` totals."""
    levels = np.searchsorted(strata.edges + 1e-7, scores.max(axis=1))
    indices = _CONFIDENCE_LEVEL_COUNT * scores.argmax(axis=1) + levels
    # A stratum that has no row in the coreset gets one with its posterior mean probabilities.
    missing = np.setdiff1d(np.flatnonzero(strata.sizes), indices)
    if odds.is_hard:
        added_scores = np.eye(len(prevalence))[missing // _CONFIDENCE_LEVEL_COUNT]
    else:
        densities = normalize_rows(strata.chances[missing] / prevalence.clip(1e-12))
        added_scores = _recover_scores(odds, densities)
    indices, weights = np.append(indices, missing), np.append(weights, np.ones(len(missing)))
    unlabelled = strata.sizes - strata.labels.sum(axis=1)
    totals = np.column_stack([np.where(unlabelled > 1e-9, unlabelled, 0), strata.labels])
    fractions = weights / np.bincount(indices, weights)[indices]
    return np.vstack([scores, added_scores]), totals[indices] * fractions[:, None]


def _sum_class_cells(odds: ClassOdds, scores: np.ndarray, counts: np.ndarray) -> CellSums:
    """Sum `counts`, the effective row counts (unlabelled, then per class), by fine cell."""
    cells, size = score_cells.locate_fine_cells(odds, scores), score_cells.count_fine_cells(odds)
    sums = sum_by_index(counts, cells, size)
    masses = np.column_stack([counts.sum(axis=1), counts[:, 0], counts[:, 1:].sum(axis=1)])
    probabilities = score_cells.compute_probabilities(odds, scores)
    weighted = score_cells.weight_probabilities(masses, probabilities[:, None])
    return CellSums(sums, sums, sums[:, 1:], sums[:, 1:], sum_by_index(weighted, cells, size))
