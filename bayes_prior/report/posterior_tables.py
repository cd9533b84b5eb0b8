"""The tables of a posterior's report."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_prior.plot_data.roots import insert_versions, tabulate_roots
from bayes_prior.plot_data.selection import list_applicable_plots
from bayes_prior.report.tables import Table
from bayes_prior.results.formatting import (
    format_percent,
    format_percentage_points,
    format_probability,
)
from bayes_prior.results.posterior import Posterior
from bayes_prior.results.sensitivity import vary_drift_prior
from bayes_prior.results.summary import BAND_COLUMNS

_MAX_INTERVAL_COUNT = 60
_MAX_ROOT_CLASSES = 12
"""Limits the time for total-odds intervals: each bound maximizes over all the other classes."""
_MAX_SENSITIVITY_CLASSES = 20
_MAX_SENSITIVITY_PREVALENCES = 200
"""Limits the time: with over two classes, `sensitivity` runs two optimizations per prevalence."""


def build_posterior_tables(result: Posterior) -> dict[str, Table]:
    tables = {name: Table.from_frame(frame) for name, frame in _iter_optional_frames(result)}
    if result.reference.origin != "population":
        tables["assumptions"] = _build_assumptions_table(result)
    # A migrated result's draws come from an earlier release's model, and its scenarios would not.
    if not result.is_migrated:
        tables["sensitivity"] = _build_sensitivity_table(result)
    if len(result.axis.later_period_indices):
        changes = result.changes()
        points = [format_percentage_points(band) for band in changes[BAND_COLUMNS].to_numpy()]
        frame = pd.DataFrame(points, changes.index, ["change in points", "low", "high"])
        frame["probability of a rise"] = list(map(format_probability, changes["rise"]))
        tables["changes"] = Table.from_frame(frame)
    return tables


def _build_assumptions_table(result: Posterior) -> Table:
    """Tabulate the estimate in `result.answer()` under each stronger assumption."""
    class_index = (result.total or result.prevalence).compute_band()[0].argmax()

    def format_estimate(values: np.ndarray) -> str:
        by_group = values.reshape(len(result.weights), -1)[:, class_index]
        return format_percent(np.average(by_group, weights=result.weights))

    roots = result.total_odds.roots
    has_no_root = result.axis.name is None and not result.total_odds.exists
    label = "Prior shift alone (total odds)" + ": no root" * has_no_root
    rows = [[label, format_estimate(roots), ""]]
    if mean := result.total_probability:
        rows.append(["Covariate shift alone (total probability)", format_estimate(mean.means), ""])
    if result.axis.name or not result.narrower:
        return Table(["With a stronger assumption", "Estimate"], [row[:2] for row in rows])
    labels = {
        "estimated": "Prior shift alone, with the reference's sampling error (estimated odds)",
        "fixed": "Prior shift alone, with exact relative odds (fixed odds)",
    }
    for odds, fit in result.narrower.items():
        median, low, high = map(format_percent, fit.compute_band()[:, 0])
        rows.append([labels[odds], median, f"{low} to {high}"])
    return Table(["With a stronger assumption", "Estimate", "95% interval"], rows)


def _build_sensitivity_table(result: Posterior) -> Table:
    """Tabulate `result.sensitivity()`, as a row of medians per class if there are over two."""
    if result.class_count == 2:
        return Table.from_frame(result.sensitivity())
    overall, note = result.total or result.prevalence, ""
    is_small = result.class_count <= _MAX_SENSITIVITY_CLASSES
    if is_small and len(result.axis.labels) <= _MAX_SENSITIVITY_PREVALENCES:
        by_scenario = result.sensitivity()["median"].groupby("scenario", sort=False)
        medians = {str(name): values.to_numpy() for name, values in by_scenario}
    else:
        medians = {"As fitted": overall.compute_band()[0]}
        if result.drift_prior:
            scenarios = vary_drift_prior(overall.draws, result.parameters, result.drift_prior)
            medians |= {name: band[0] for name, band in scenarios}
        note = "The scenarios for the relative odds are omitted at this size. See sensitivity()."
    return Table.from_frame(pd.DataFrame(medians, overall.axis.index), note=note)


def _iter_optional_frames(result: Posterior) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield any ranks, covariates, raters, versions, unscored rows and confidence intervals."""
    counts, reference = result.counts, result.reference
    if "rank_segments" in list_applicable_plots(result):
        ranks = result.rank_segments()
        probabilities = ranks["probability_highest"].map(format_probability)
        yield "ranks", ranks.assign(probability_highest=probabilities)
    if counts.covariates:
        levels = {"class": reference.classes} if result.class_count > 2 else {}
        levels["covariate"] = counts.covariates.names
        effects = _tabulate_parameter(result.parameters["covariate_effect"], levels)
        yield "covariates", effects.map("{:+.3g}".format)
    if counts.ratings:
        levels = {"rater": counts.ratings.rater_names, "true_class": reference.classes}
        yield "raters", _tabulate_parameter(result.parameters["rater_accuracy"], levels)
    if reference.versions:
        rows = np.bincount(counts.reference_indices, counts.row_totals, len(reference.versions))
        descriptions = [str(replace(reference, odds=(x,), versions=None)) for x in reference.odds]
        index = pd.Index(reference.versions, name="version", tupleize_cols=False)
        yield "versions", pd.DataFrame({"rows": rows, "reference": descriptions}, index)
    if counts.unscored_counts.any():
        shares = counts.unscored_counts.sum(axis=1) / counts.row_counts.sum(axis=1)
        axis, sizes = result.group_axis, [f"{x:,.0f}" for x in shares * counts.row_totals]
        index = pd.Index(axis.distinct_labels, name=axis.name) if axis.name else None
        columns = {"rows": counts.row_totals, "no_verdict": sizes, "share": shares}
        yield "unscored", pd.DataFrame(columns, index)[shares > 0]
    if result.is_migrated or len(result.axis.labels) > _MAX_INTERVAL_COUNT:
        return
    if reference.origin != "population" and result.class_count <= _MAX_ROOT_CLASSES:
        yield "roots", tabulate_roots(result.total_odds)
    if result.labels and not result.counts.ratings:
        intervals = insert_versions(result.compute_label_intervals(), result.group_axis)
        methods = {"classical": "Classical", "prediction_powered": "Prediction-powered"}
        yield "label_intervals", intervals.rename(index=methods, level="method")


def _tabulate_parameter(draws: np.ndarray, levels: dict[str, tuple]) -> pd.DataFrame:
    """The median and the 95% interval of each entry. `levels` names the axes after the draws."""
    bands = np.quantile(draws.reshape(len(draws), -1), [0.5, 0.025, 0.975], axis=0)
    index = pd.MultiIndex.from_product(list(levels.values()), names=list(levels))
    return pd.DataFrame(bands.T.astype(float), index, BAND_COLUMNS)
