"""Render a result's template, with its figures and tables, to one HTML file."""

import datetime
import os
import threading
from dataclasses import asdict
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from bayes_prior import plots
from bayes_prior.atomic import replace_atomically
from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import Name
from bayes_prior.plot_data.selection import (
    find_group_index,
    get_score_plot_axis,
    list_applicable_plots,
    list_distinct_labels,
)
from bayes_prior.plot_data.terminology import Terminology, choose_terminology
from bayes_prior.plots.svg import create_web_figure, render_svg
from bayes_prior.prevalence import priors
from bayes_prior.ratings.calibration_result import Calibration
from bayes_prior.ratings.cycle_definition import CYCLE_PRIORS
from bayes_prior.ratings.forecast_result import Forecast
from bayes_prior.reference.grade_curves import ZeroDefaultCurve
from bayes_prior.reference.scales import MAX_KNOT_COUNT
from bayes_prior.report.commands import wrap_command
from bayes_prior.report.posterior_tables import build_posterior_tables
from bayes_prior.report.rating_tables import build_rating_tables
from bayes_prior.report.tables import Table, build_common_tables, capitalize_first
from bayes_prior.results.base import Result
from bayes_prior.results.formatting import format_percent
from bayes_prior.results.posterior import Posterior
from bayes_prior.threads import limit_blas_threads

# Matplotlib's font and text caches are shared between figures, and are not thread-safe.
_MATPLOTLIB_LOCK = threading.Lock()


@limit_blas_threads
def write_report(
    result: Result,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    portfolio: str | None = None,
    date: datetime.date | str | None = None,
    author: str | None = None,
    positive: str | None = None,
) -> None:
    """Write `result` as one self-contained HTML file. `Result.report` describes the parameters."""
    if not isinstance(result, Result):
        raise InputError(
            f"result is a {type(result).__name__}, which has no report. Give the result of "
            "estimate, calibrate, forecast, backtest or validate."
        )
    terminology, group = choose_terminology(result, positive), _choose_plotted_group(result)
    header = {
        "Portfolio": portfolio,
        "Positive class": _describe_positive_class(result, terminology, positive),
        "Date": datetime.date.today() if date is None else date,
        "Author": author,
    }
    template = _create_environment().get_template(f"{type(result).__name__.lower()}.html")
    with replace_atomically(path) as temporary_path:
        text = template.render(
            result=result,
            title=title or _format_default_title(result, terminology),
            header={name: str(value) for name, value in header.items() if value},
            terms=terminology,
            has_no_defaults=isinstance(result, Calibration)
            and isinstance(result.reference.odds[0], ZeroDefaultCurve),
            figures=_render_figures(result, group, positive),
            tables=_build_tables(result, terminology),
            group=group,
            group_axis=get_score_plot_axis(result),
        )
        # A file name that is not valid UTF-8 reaches the audit record as lone surrogates.
        temporary_path.write_text(text.lstrip(), encoding="utf-8", errors="backslashreplace")


def _build_tables(result: Result, terminology: Terminology) -> dict[str, Table]:
    tables = build_common_tables(result, terminology)
    if isinstance(result, Posterior):
        return tables | build_posterior_tables(result)
    return tables | build_rating_tables(result, terminology)


def _render_figures(result: Result, group: Name, positive: str | None) -> dict[str, Markup]:
    """Render the report's plots as inline SVG, keyed by plot name."""
    names, figures = list_applicable_plots(result), {}
    if "periods" in names:
        names.remove("posterior")  # It would repeat the same intervals.
    for name in names:
        options = {"group": group} if name in ("curve", "mixture", "total_odds") else {}
        options |= {"positive": positive} if name in ("curve", "mixture") else {}
        with _MATPLOTLIB_LOCK:
            figure = create_web_figure()
            getattr(plots, name)(result, figure.add_subplot(facecolor="none"), **options)
            figures[name] = Markup(render_svg(figure, name))
    return figures


def _choose_plotted_group(result: Result) -> Name:
    """Return the segment, period or class to plot: the first to fail a check, or the default."""
    if (axis := get_score_plot_axis(result)).name is None:
        return None
    if axis == getattr(result, "axis", None):  # Otherwise the checks' labels are not on `axis`.
        for field in ("failed", "without_root"):
            for check in result.checks.values():
                if labels := check.figures.get(field):
                    return labels[0]
    return list_distinct_labels(axis)[find_group_index(result, axis, None)]


def _describe_positive_class(
    result: Result, terminology: Terminology, positive: str | None
) -> str | None:
    if not isinstance(result, Posterior):
        return terminology.class_name
    if result.class_count > 2:
        return None
    label = str(result.reference.classes[1])
    name = positive or ("default" if result.is_credit_risk else label)
    return label if name == label else f"{name} (label {label})"


def _format_default_title(result: Result, terminology: Terminology) -> str:
    if isinstance(result, Forecast):
        return f"{result.title} for {result.period}"
    if isinstance(result, Calibration):
        return f"Calibration of {terminology.probabilities}"
    if isinstance(result, Posterior) and terminology.is_credit_risk:
        return "Default rate estimate"
    return result.title


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("bayes_prior.report", ""), autoescape=True, undefined=StrictUndefined
    )
    environment.filters |= {
        "percent": format_percent,
        "capitalize_first": capitalize_first,
        "asdict": asdict,
        "wrap_command": wrap_command,
        "number": "{:.3g}".format,
    }
    environment.globals |= {
        "cycle_priors": CYCLE_PRIORS,
        "priors": priors,
        "max_knot_count": MAX_KNOT_COUNT,
    }
    return environment
