"""The statistics and checks of one sample of a validation. See models/validate."""

import numpy as np
import pandas as pd
from scipy.special import betainc, ndtr

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import format_names
from bayes_prior.inputs.grades import GradeTable
from bayes_prior.ratings.migrations import Migrations
from bayes_prior.ratings.validation_samples import ValidationSample
from bayes_prior.reference.curve import compute_auc
from bayes_prior.results.check import Check
from bayes_prior.results.formatting import format_p_value

SIGNIFICANCE_LEVEL = 0.05
_EMPTY_GRADE_COUNT = 0.5
"""The obligor count that replaces 0 in the population stability index, which would be infinite."""

type TestRows = dict[tuple[str, str], dict[str, float]]
"""The figures of each row of the table of tests, keyed by test and by grade or measure."""


def run_tests(
    sample: ValidationSample, migrations: Migrations | None
) -> tuple[pd.DataFrame, dict[str, Check]]:
    """Return the table that `Validation.table` describes, and its checks."""
    rows, checks = _run_jeffreys_tests(sample)
    for (test, measure), figures in _compute_measures(sample).items():
        rows[test, measure] = {name: x for name, x in figures.items() if not np.isnan(x)}
        if "p_value" in rows[test, measure]:
            message = (
                f"The {measure} is {figures['value']:.3f}, against {figures['at_development']:.3f} "
                f"at development ({format_p_value(figures['p_value'])})."
            )
            passed = figures["p_value"] >= SIGNIFICANCE_LEVEL
            checks[test] = Check(passed, "assumption", message, figures)
    if migrations is not None and migrations.counts.any():
        rows["migration", "upper bandwidth"] = {"value": migrations.upper_bandwidth}
        rows["migration", "lower bandwidth"] = {"value": migrations.lower_bandwidth}
        checks["migrations"] = _check_migrations(migrations)
    rows = {key: row for key, row in rows.items() if "value" in row or key[0] == "jeffreys"}
    index = pd.MultiIndex.from_tuples(rows, names=["test", "grade"])
    return pd.DataFrame(list(rows.values()), index), checks


def _run_jeffreys_tests(sample: ValidationSample) -> tuple[TestRows, dict[str, Check]]:
    outcome_counts, development_counts = sample.counts, sample.curve.development
    names, pds, draws = sample.curve.grades, sample.curve.pds, sample.curve.draws
    if not all(x.obligors.any() for x in (outcome_counts, development_counts or outcome_counts)):
        raise InputError("Every weight is 0. Check the column of weights.")

    rows: TestRows = {}
    grade_indices = {
        name: [index] for index, name in enumerate(names) if outcome_counts.obligors[index]
    }
    grade_indices["portfolio" + " (all grades)" * ("portfolio" in names)] = list(range(len(names)))
    for name, indices in grade_indices.items():
        obligors = outcome_counts.obligors[indices]
        design_effect = outcome_counts.compute_design_effect(indices)
        obligor_count, defaults = obligors.sum(), outcome_counts.defaults[indices].sum()
        mean_pd = obligors @ pds[indices] / obligor_count
        effective_counts = obligor_count / design_effect, defaults / design_effect
        rows["jeffreys", name] = {
            "obligors": obligor_count,
            "defaults": defaults,
            "probability": mean_pd,
            "observed": defaults / obligor_count,
            "p_value": float(compute_jeffreys_p_value(mean_pd, *effective_counts)),
            "adjusted_p_value": np.nan,
            "predictive_p_value": compute_predictive_p_value(
                draws[:, indices], obligors / design_effect, defaults / design_effect
            ),
        }
        if sample.grade_exposures is not None:
            rows["jeffreys", name]["exposure"] = sample.grade_exposures[indices].sum()
    *grade_rows, _ = rows.values()
    # A grade without defaults can have a small p-value, which is no evidence of a low PD.
    p_values = np.array([row["p_value"] if row["defaults"] else 1 for row in grade_rows])
    for row, adjusted in zip(grade_rows, adjust_p_values(p_values), strict=True):
        row["adjusted_p_value"] = adjusted
    checks = _check_pd_levels(pd.DataFrame(list(rows.values()), [name for _, name in rows]))
    return rows, checks


def _compute_measures(sample: ValidationSample) -> TestRows:
    """Compute discriminatory power, concentration and stability. An undefined figure is NaN."""
    names, rows = sample.curve.grades, {}
    if len(names) < 2:
        return {}
    samples = {"value": sample.counts, "at_development": sample.curve.development}
    counts = {column: x for column, x in samples.items() if x}
    effective = {column: x.compute_effective_counts(names) for column, x in counts.items()}
    aucs = {
        column: compute_auc(table.defaults, table.obligors - table.defaults)
        for column, table in effective.items()
        if 0 < table.defaults.sum() < table.obligors.sum()
    }
    rows["discrimination", "AUC"] = {column: auc for column, (auc, _) in aucs.items()}
    rows["discrimination", "AUC standard error"] = {column: x for column, (_, x) in aucs.items()}
    rows["discrimination", "Gini"] = {column: 2 * auc - 1 for column, (auc, _) in aucs.items()}
    rows["concentration", "Herfindahl index"] = {
        column: compute_herfindahl_index(x.obligors) for column, x in counts.items()
    }
    if sample.grade_exposures is not None:
        herfindahl_index = compute_herfindahl_index(sample.grade_exposures)
        rows["concentration", "Herfindahl index by exposure"] = {"value": herfindahl_index}
    if len(aucs) == 2:
        error = compute_auc_error(*effective.values())
        decrease = aucs["at_development"][0] - aucs["value"][0]
        rows["discrimination", "AUC standard error"]["value"] = error
        if error > 1e-12:
            rows["discrimination", "AUC"]["p_value"] = float(ndtr(-decrease / error))
    if len(counts) == 2:
        sizes = [x.obligors for x in counts.values()]
        rows["concentration", "Herfindahl index"]["p_value"] = compute_concentration_p_value(*sizes)
        rows["stability", "population stability index"] = {"value": compute_stability_index(*sizes)}
    return rows


def _check_migrations(migrations: Migrations) -> Check:
    p_values = migrations.p_values.stack().dropna()
    failed = p_values.index[adjust_p_values(p_values.to_numpy()) < SIGNIFICANCE_LEVEL]
    message = "No migration is significantly more frequent than the move that is one grade shorter"
    if len(failed):
        transitions = format_names(f"{start} to {end}" for start, end in failed)
        message = f"Migrations from {transitions} are more frequent than moves one grade shorter"
    message += f", adjusted for {len(p_values)} tests."
    return Check(not len(failed), "assumption", message, {"failed": tuple(failed)})


def check_segments(tests_by_segment: dict[str, pd.DataFrame]) -> Check:
    """Test each segment's mean PD, adjusted for the number of segments."""
    portfolio_rows = {name: x.loc["jeffreys"].iloc[-1] for name, x in tests_by_segment.items()}
    rows = pd.DataFrame(portfolio_rows).T
    adjusted = adjust_p_values(rows["p_value"].where(rows["defaults"] > 0, 1).to_numpy())
    too_low = tuple(rows.index[adjusted < SIGNIFICANCE_LEVEL])
    message = "No segment's PD is significantly too low"
    if too_low:
        message = f"The PD is too low in segment {format_names(too_low)}"
    figures = {"too_low": too_low, "adjusted_p_values": tuple(adjusted.tolist())}
    return Check(not too_low, "assumption", f"{message}, adjusted for {len(rows)} tests.", figures)


def _check_pd_levels(rows: pd.DataFrame) -> dict[str, Check]:
    portfolio_p_value, grade_rows = float(rows["p_value"].iloc[-1]), rows.iloc[:-1]
    is_significant = grade_rows["p_value"] < SIGNIFICANCE_LEVEL
    flagged = grade_rows[is_significant & (grade_rows["defaults"] > 0)]
    underestimated = grade_rows.index[grade_rows["adjusted_p_value"] < SIGNIFICANCE_LEVEL]
    is_too_low = bool(grade_rows["defaults"].any()) and portfolio_p_value < SIGNIFICANCE_LEVEL
    conclusion = "is too low" if is_too_low else "is not significantly too low"
    if portfolio_p_value < SIGNIFICANCE_LEVEL and not is_too_low:
        conclusion = "is not too low, as there were no defaults"
    summary = "No grade's PD is significantly too low"
    if len(underestimated):
        summary = f"The PD is too low in {format_names(underestimated)}"
    message = f"{summary}, adjusted for {len(grade_rows)} tests."
    if len(flagged):
        details = (
            f"{name} ({format_p_value(row['p_value'])}, adjusted "
            f"{format_p_value(row['adjusted_p_value'])})"
            for name, row in flagged.iterrows()
        )
        message += f" Flagged by the Jeffreys test at {SIGNIFICANCE_LEVEL:.0%}: "
        message += f"{'; '.join(details)}."
    return {
        "portfolio": Check(
            not is_too_low,
            "assumption",
            f"The portfolio's PD {conclusion} ({format_p_value(portfolio_p_value)}).",
            {"p_value": portfolio_p_value},
        ),
        "grades": Check(
            not len(underestimated),
            "assumption",
            message,
            {"too_low": tuple(underestimated), "flagged": tuple(flagged.index)},
        ),
    }


def compute_jeffreys_p_value(
    pds: np.ndarray, obligors: np.ndarray, defaults: np.ndarray
) -> np.ndarray:
    """Return the one-sided p-value for an underestimated PD (ECB 2019, 2.5.3.1)."""
    return betainc(defaults + 0.5, obligors - defaults + 0.5, pds)


def adjust_p_values(p_values: np.ndarray) -> np.ndarray:
    """Return Benjamini and Hochberg's (1995) adjusted p-values.

    If every null hypothesis holds, the minimum is below α with probability at most α.
    """
    order = np.argsort(p_values)[::-1]
    scaled = p_values[order] * len(order) / np.arange(len(order), 0, -1)
    return np.minimum.accumulate(scaled)[np.argsort(order)]


def compute_predictive_p_value(draws: np.ndarray, obligors: np.ndarray, defaults: float) -> float:
    """Return the probability of at least `defaults` defaults, averaged over `draws` of the PDs.

    Given a draw, the count is approximated by the binomial with the same mean and variance. That is
    exact for one grade.
    """
    if not defaults:
        return 1.0
    mean, squares = draws @ obligors, np.maximum(draws**2 @ obligors, 1e-300)
    trials = np.maximum(mean**2 / squares, defaults)
    return float(betainc(defaults, trials - defaults + 1, np.minimum(mean / trials, 1)).mean())


def compute_auc_error(current: GradeTable, development: GradeTable) -> float:
    """Return the standard error of the current AUC (ECB 2019, 2.5.4.1)."""
    _, error = compute_auc(current.defaults, current.obligors - current.defaults)
    if np.count_nonzero(current.defaults) > 1:
        return error
    # Defaults in a single grade have a sample variance of 0, so use the development variance.
    non_defaults = development.obligors - development.defaults
    # DeLong's placement is the share of non-defaulted obligors in better grades, with ties as half.
    placements = (np.cumsum(non_defaults) - non_defaults / 2) / non_defaults.sum()
    development_auc = np.average(placements, weights=development.defaults)
    variance = np.average((placements - development_auc) ** 2, weights=development.defaults)
    return float(np.sqrt(error**2 + variance / current.defaults.sum()))


def compute_herfindahl_index(sizes: np.ndarray) -> float:
    """Return the index of ECB 2019, 2.5.5.3, for each grade's obligor count or exposure."""
    return float(1 + np.log(((sizes / sizes.sum()) ** 2).sum()) / np.log(len(sizes)))


def compute_concentration_p_value(current: np.ndarray, development: np.ndarray) -> float:
    """Return the p-value of an increase in the Herfindahl index of the grades' sizes."""
    variation, development_variation = (x.std() / x.mean() for x in (current, development))
    error = variation * np.sqrt((0.5 + variation**2) / (len(current) - 1))
    return float(ndtr((development_variation - variation) / error)) if error else 1.0


def compute_stability_index(current: np.ndarray, development: np.ndarray) -> float:
    """Return the population stability index, over the grades that either sample occupies."""
    counts = np.array([current, development])[:, current + development > 0]
    counts = np.where(counts > 0, counts, _EMPTY_GRADE_COUNT)
    shares, development_shares = counts / counts.sum(axis=1, keepdims=True)
    return float((shares - development_shares) @ np.log(shares / development_shares))
