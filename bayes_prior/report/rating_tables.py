"""The tables of a calibration's, forecast's, backtest's or validation's report."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bayes_prior.inputs.grades import RatingHistory
from bayes_prior.plot_data.terminology import Terminology
from bayes_prior.ratings.calibration_result import MARGIN_COLUMNS, Calibration
from bayes_prior.ratings.calibration_tables import tabulate_cells, tabulate_reference_counts
from bayes_prior.ratings.forecast_result import Backtest, Forecast
from bayes_prior.ratings.long_run import LongRunAverage
from bayes_prior.ratings.migrations import Migrations
from bayes_prior.ratings.validation_result import Validation
from bayes_prior.reference.scales import RankCells
from bayes_prior.report.tables import Table
from bayes_prior.results.base import Result

_MAX_MATRIX_COLUMNS = 12
"""The number of grades that fit across a printed page."""
_MAX_HISTORY_COLUMNS = 8
"""The same for a history, whose cells hold two counts."""


def build_rating_tables(result: Result, terms: Terminology) -> dict[str, Table]:
    """Return the tables that are specific to the type of `result`, by name."""
    tables = {}
    match result:
        case Calibration():
            tables = _build_calibration_tables(result, terms)
        case Forecast():
            tables = _build_forecast_tables(result) | _build_history_tables(result.history)
        case Backtest():
            tables = _build_history_tables(result.history)
            tables["outcomes"] = Table.from_frame(result.forecasts.xs("forecast", level="method"))
        case Validation():
            tables = _build_validation_tables(result, terms)
    if scale := getattr(result, "master_scale", None):
        tables["scale"] = Table.from_frame(scale.table().map(lambda x: f"{100 * x:.6g}%"))
    return tables


def _build_calibration_tables(result: Calibration, terms: Terminology) -> dict[str, Table]:
    means = {"before": result.unadjusted, **result.portfolio}
    low, high = result.compute_mean_interval()
    before_label, after_label = (
        f"Before calibration, on the {terms.reference}'s curve",
        "After calibration",
    )
    if result.source == "reference":
        before_label = "With defaults taken as independent"
        after_label = "With the asset correlation" if result.cycle else "Best estimate"
        means["before"] = means["before"] if result.cycle else None
    margin_label = f"With the margin, the {100 * (result.margin or 0):g}% quantile"
    if result.has_add_ons:
        margin_label = "With the margin of all categories"
    margin_labels = [
        f"Category A, data deficiencies: {100 * (result.margin_a or 0):g}% of each PD",
        f"Category B, changes in bank or market: {100 * (result.margin_b or 0):g}% of each PD",
        "Category C, estimation error"
        + f": to the {100 * (result.margin or 0):g}% quantile" * bool(result.margin),
    ]
    floor_label = f"With the floor of {100 * (result.floor or 0):g}%"
    step_labels = dict(zip(MARGIN_COLUMNS, (f"+ {x}" for x in margin_labels), strict=True))
    step_labels |= {"with_margin": margin_label, "with_floor": floor_label}
    steps: dict[str, list[float | None]] = {
        before_label: [means["before"]],
        after_label: [result.mean, low, high] if low < high else [result.mean],
        **{label: [means.get(name)] for name, label in step_labels.items()},
    }
    columns = {name: pd.Series(row) for name, row in steps.items() if row[0] is not None}
    frame = pd.DataFrame(columns).T.rename(columns={0: "probability", 1: "low", 2: "high"})
    tables = {"portfolio": Table.from_frame(frame.rename_axis("step"), terms)}
    if result.reference.grades and result.master_grades is not None:
        master_grades = result.master_grades.drop(columns=list(MARGIN_COLUMNS), errors="ignore")
        tables["master"] = Table.from_frame(master_grades, terms)
    if result.has_add_ons:
        margins = result.table().filter(["probability", *MARGIN_COLUMNS, "with_margin"])
        tables["margins"] = Table.from_frame(margins, terms)
    if result.expected_amounts is not None and result.final_column_index:
        amounts = result.expected_amounts.rename({"probability": "Best estimate", **step_labels})
        tables["amounts"] = Table.from_frame(amounts)
    if result.reference.origin == "sample":
        tables |= _build_reference_tables(result, terms)
    if result.long_run is not None:
        years = result.long_run.table()
        years["default_rate"] = years["default_rate"].map("{:.4%}".format)
        tables["years"] = Table.from_frame(years)
        tables["long_run"] = _build_long_run_table(result.long_run, result.level)
    return tables


def _build_reference_tables(result: Calibration, terms: Terminology) -> dict[str, Table]:
    """Tabulate a labelled reference by grade and, for scores, by range of scores ("cell")."""
    names = {} if terms.is_credit_risk else {"defaults": "positives", "default_rate": "rate"}

    def build_table(frame: pd.DataFrame) -> Table:
        return Table.from_frame(frame.rename(columns=names), terms)

    tables = {"development": build_table(tabulate_reference_counts(result))}
    if isinstance(result.reference.get_scale(), RankCells):
        frames = [tabulate_cells(result, index) for index in range(len(result.pd_bounds))]
        cells = frames[0]
        if result.axis.name:
            cells = pd.concat(frames, keys=list(map(str, result.axis.labels)), names=["segment"])
        tables["cells"] = build_table(
            cells.assign(**cells.filter(like="score_").map("{:.8g}".format))
        )
    return tables


def _build_long_run_table(history: LongRunAverage, level: float) -> Table:
    """Tabulate each calculation step from the periods' rates to the interval of their mean."""
    period_count, high_level = len(history.rates), (1 + level) / 2
    low, high = history.compute_quantiles([1 - high_level, high_level])
    has_counts, t_quantile = history.obligors is not None, stdtrit(period_count - 1, high_level)
    binomial_error = {"Binomial error, √(P (1 − P) Σ 1 / nₜ) / T": f"{history.binomial_error:.4%}"}
    formula = "√(v / (Tₑ − 1))" + ", or the binomial error if larger" * has_counts
    rows = {
        "Periods, T": f"{period_count}",
        "Mean, P": f"{history.mean:.4%}",
        "√v, with v = Σ (rₜ − P)² / T": f"{np.std(history.rates):.4%}",
        "ρ̂ = Σ (rₜ − P) (rₜ₊₁ − P) / (T v)": f"{history.sample_autocorrelation:.4f}",
        "Autocorrelation, ρ = ρ̂ + (1 + 3 ρ̂) / T": f"{history.autocorrelation:.4f}",
        "Effective number of periods, Tₑ = T (1 − ρ) / (1 + ρ)": f"{history.effective_periods:.3f}",
        **(binomial_error if has_counts else {}),
        f"Standard error, s = {formula}": f"{history.standard_error:.4%}",
        f"Student's t at {100 * high_level:g}%, with T − 1 degrees of freedom": f"{t_quantile:.4f}",
        "Low: logit(P) − t s / (P (1 − P)), as a rate": f"{low:.4%}",
        "High: logit(P) + t s / (P (1 − P)), as a rate": f"{high:.4%}",
    }
    return Table(["Step", "Value"], [list(row) for row in rows.items()])


def _build_forecast_tables(result: Forecast) -> dict[str, Table]:
    rows = {
        "This forecast": result.rate.to_dict(),
        "Total odds": {"median": result.total_odds},
        "Total probability": {"median": result.total_probability},
        f"The default rate of {result.history.periods[-1]}": {"median": result.history.rates[-1]},
    }
    methods = pd.DataFrame(rows).T.rename(columns={"median": "estimate"}).rename_axis("method")
    parameters = result.parameters().set_index("meaning").rename_axis("parameter")
    return {
        "methods": Table.from_frame(methods),
        "parameters": Table.from_frame(parameters.map("{:.2f}".format)),
    }


def _build_history_tables(history: RatingHistory) -> dict[str, Table]:
    cells = [
        [f"{defaults:,.0f} / {obligors:,.0f}" for defaults, obligors in zip(*row, strict=True)]
        for row in zip(history.defaults, history.obligors, strict=True)
    ]
    periods = list(map(str, history.periods))
    return _split_matrix(
        "history", "Period", periods, list(history.grades), cells, _MAX_HISTORY_COLUMNS
    )


def _build_validation_tables(result: Validation, terms: Terminology) -> dict[str, Table]:
    tests, row_count = result.table(), len(result.grades) + 1
    frames = {
        "main": tests.iloc[:row_count].droplevel("test"),
        "development": result.development,
        "discrimination": tests.iloc[row_count:]
        .rename_axis(["test", "measure"])
        .filter(["value", "at_development", "p_value"]),
    }
    for name, summary, details in (
        ("segment", result.segments, result.segment_tests),
        ("period", result.periods, result.period_tests),
    ):
        if summary is not None and details is not None:
            frames[f"{name}s"] = summary.drop(columns="auc", errors="ignore")
            frames[f"{name}_grades"] = details.xs("jeffreys", level="test").filter(
                ["obligors", "defaults", "probability", "observed", "p_value", "exposure"]
            )
    tables = {
        name: Table.from_frame(frame.dropna(axis=1, how="all"), terms)
        for name, frame in frames.items()
        if frame is not None and len(frame)
    }
    return tables | (_build_migration_tables(result.migrations) if result.migrations else {})


def _build_migration_tables(migrations: Migrations) -> dict[str, Table]:
    extra_columns = migrations.defaults, migrations.exits, migrations.obligors
    counts = [
        [f"{x:,}" for x in row] for row in np.column_stack([migrations.counts, *extra_columns])
    ]
    p_values = [
        ["" if np.isnan(x) else "<0.001" if x < 0.001 else f"{x:.3f}" for x in row]
        for row in migrations.p_values.to_numpy()
    ]
    grades = list(migrations.grades)
    headers = [*grades, "Default", "Exit", "Total"]
    return _split_matrix("migration_counts", "From", grades, headers, counts) | _split_matrix(
        "migration_tests", "From", grades, grades, p_values
    )


def _split_matrix(
    name: str,
    index_header: str,
    labels: list[str],
    headers: list[str],
    cells: list[list[str]],
    width: int = _MAX_MATRIX_COLUMNS,
) -> dict[str, Table]:
    """Split `cells` into tables of at most `width` columns, under keys that start with `name`.

    `labels` names the rows, under the header `index_header`.
    """
    return {
        f"{name} {start}": Table(
            [index_header, *headers[start : start + width]],
            [
                [label, *row[start : start + width]]
                for label, row in zip(labels, cells, strict=True)
            ],
        )
        for start in range(0, len(headers), width)
    }
