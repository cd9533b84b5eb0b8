"""Plots by score: the probability curve, the mixture, and pooled ROC curves.

Theorem and equation numbers are those of Tasche, *The Law of Total Odds* (2014).
"""

import numpy as np
from matplotlib.axes import Axes

from bayes_prior.inputs.columns import Name
from bayes_prior.plot_data.curves import CurveData, ObservedRates, compute_curve_data
from bayes_prior.plot_data.mixtures import compute_mixture_data
from bayes_prior.plot_data.roc import compute_pooled_rocs
from bayes_prior.plot_data.selection import (
    find_group_index,
    get_score_plot_axis,
    require_applicable_plot,
)
from bayes_prior.plot_data.terminology import choose_terminology
from bayes_prior.plots import style
from bayes_prior.plots.style import override_style
from bayes_prior.ratings.calibration_result import Calibration
from bayes_prior.ratings.forecast_result import Forecast
from bayes_prior.ratings.validation_result import Validation
from bayes_prior.results.formatting import format_percent
from bayes_prior.results.posterior import Posterior

_LOG_SCALE_RATIO = 20
"""A y axis is logarithmic if a curve spans this factor, or a prevalence is below its reciprocal."""
_MAX_RATIO_BELOW_MEAN = 300
"""A curve's logarithmic y axis goes no lower than `CurveData.mean` divided by this."""


def curve(
    result: Posterior | Calibration | Forecast | Validation,
    ax: Axes | None = None,
    *,
    group: Name = None,
    positive: str | None = None,
) -> Axes:
    """Plot the probability at each score or grade, with its interval and the observed rates.

    A reference's or a history's rates are reweighted to the curve's prevalence, to be comparable
    with the curve. The rates of a validation, or of a fit's labelled rows, are not reweighted.

    Parameters
    ----------
    result
        What `estimate`, `calibrate`, `forecast` or `validate` returned.
    ax
        The axes to draw on. By default, those of a new figure.
    group
        A segment, period or class. By default the largest segment or class, or the last period.
    positive
        The name of the positive class, as for `report`.

    Returns
    -------
    matplotlib.axes.Axes

    Notes
    -----
    The curve follows Theorem 2.5 (iv), or equation (2.14) for a calibration.

    Examples
    --------
    >>> import bayes_prior as bp
    >>> result = bp.calibrate(bp.Reference.from_prevalence(0.1), [0.02, 0.2], target=0.05)
    >>> from matplotlib.figure import Figure
    >>> bp.plots.curve(result, Figure().add_subplot()).get_title("left")
    'Recalibration curve'
    """
    require_applicable_plot("curve", result)
    axis = get_score_plot_axis(result)
    index = find_group_index(result, axis, group)
    data, ax = compute_curve_data(result, index), style.prepare_axes(ax, 4.0)
    is_pd, isolated = choose_terminology(result, positive).is_credit_risk, data.isolated_indices
    x, band = np.delete(data.x, isolated), np.delete(data.band, isolated, axis=1)
    line_style = override_style(style.SOLID, marker="_" if len(x) < 2 else "", markersize=20)
    ax.plot(x, band[0], label="PD" if is_pd else "Recalibrated probability", **line_style)
    if len(band) > 1:
        label = f"{100 * getattr(result, 'level', 0.95):g}% interval"
        ax.fill_between(x, *band[1:], label=label, **style.BAND)
    line_styles = (style.DOTTED, style.DASHED, style.DASH_DOTTED)
    for (label, values), line_style in zip(data.comparisons.items(), line_styles, strict=False):
        ax.plot(x, np.delete(values, isolated), label=label, **line_style)
        if isolated.size:
            ax.hlines(
                values[isolated], data.x[isolated] - 0.2, data.x[isolated] + 0.2, **line_style
            )
    if isolated.size:
        probabilities, low, high = data.band[:, isolated]
        ax.bar(data.x[isolated], high - low, 0.4, low, **style.BAND)
        marker_style = override_style(style.ESTIMATE, marker="s", markersize=7, zorder=3)
        ax.plot(data.x[isolated], probabilities, label="Isolated score", **marker_style)
    _set_probability_scale(ax, data)
    if data.observed:
        _draw_observed_rates(ax, data.observed)
    style.set_labelled_ticks(ax.xaxis, data.score_axis.ticks, data.score_axis.labels)
    title = style.format_group_title(
        ax, "PD curve" if is_pd else "Recalibration curve", axis, index
    )
    y_label = "Probability of default" if is_pd else "Probability"
    y_label += ", log scale" * (ax.get_yscale() == "log")
    return style.add_titles_and_legend(ax, title, data.score_axis.title, y_label)


def mixture(
    result: Posterior, ax: Axes | None = None, *, group: Name = None, positive: str | None = None
) -> Axes:
    """Plot the population's share in each score cell against the fitted mixture of the classes.

    A *score cell* is one of the ranges of scores in which the model counts rows. The mixture is the
    classes' distributions over those cells, weighted by the posterior median of the prevalence.

    Parameters
    ----------
    result
        What `estimate` returned.
    ax
        The axes to draw on. By default, those of a new figure.
    group
        A segment, period or class. By default the largest segment or class, or the last period.
    positive
        The name of the positive class, as for `report`.

    Returns
    -------
    matplotlib.axes.Axes

    Notes
    -----
    Without a labelled reference, equation (2.5) derives the classes' distributions from the
    population itself, so the mixture always fits.

    Examples
    --------
    >>> import bayes_prior as bp
    >>> reference = bp.Reference.from_prevalence(0.5)
    >>> result = bp.estimate(reference, [0.1, 0.2, 0.9], odds="fixed", method="quadrature")
    >>> from matplotlib.figure import Figure
    >>> bp.plots.mixture(result, Figure().add_subplot()).get_title("left")
    'Population split by class'
    """
    require_applicable_plot("mixture", result)
    axis = get_score_plot_axis(result)
    index = find_group_index(result, axis, group)
    data, ax = compute_mixture_data(result, index), style.prepare_axes(ax)
    x, total, prevalence = data.score_axis.ticks, data.positive + data.negative, data.positive.sum()
    edges, labels = np.arange(len(x) + 1) - 0.5, _format_class_labels(ax, result, positive)
    layers: list[tuple[np.ndarray, style.Style]] = [
        (
            data.positive,
            {"label": f"{labels[0]}, {format_percent(prevalence)}", "color": style.BLUE},
        ),
        (data.negative, {"label": labels[1], "color": style.LIGHT_GREY}),
    ]
    # A rare class is visible only on a log scale, and only at the bottom of the stack.
    is_rare = 0 < min(prevalence, 1 - prevalence) < 1 / _LOG_SCALE_RATIO
    if is_rare and prevalence > 0.5:
        layers.reverse()
    (lower, lower_style), (_, upper_style) = layers
    ax.stairs(lower, edges, fill=True, linewidth=0, **lower_style)
    ax.stairs(total, edges, baseline=lower, fill=True, **upper_style)
    ax.stairs(total, edges, color=style.GREY, linewidth=1, label="Fitted mixture")
    bottom, top = lower.max() / 50 * is_rare, max(total.max(), data.population.max())
    ax.set_yscale("log" if is_rare else "linear")
    is_visible = data.population >= bottom
    marker_style = override_style(
        style.OBSERVED, markeredgecolor="white", markeredgewidth=0.6, markersize=5
    )
    ax.plot(x[is_visible], data.population[is_visible], label="Population", **marker_style)
    ax.set(xlim=edges[[0, -1]], ylim=(bottom, (2 if is_rare else 1.05) * top))
    style.set_percent_ticks(ax.yaxis)
    style.set_labelled_ticks(ax.xaxis, x, data.score_axis.labels)
    title = (
        "Population and mixture" if result.reference.is_labelled else "Population split by class"
    )
    title = style.format_group_title(ax, title, axis, index)
    y_label = "Share of rows, log scale" if is_rare else "Share of rows"
    return style.add_titles_and_legend(ax, title, data.score_axis.title, y_label)


def pooled_roc(result: Posterior | Calibration, ax: Axes | None = None) -> Axes:
    """Plot ROC curves of the pooled segments under four rankings, with their AUCs.

    Rows are ranked by score, by score over its segment's mean, by the slope of the segment's ROC
    curve, and by recalibrated probability. The labels are the reference's, reweighted to each
    segment's size and prevalence. The slopes were fitted to these labels, so the last two AUCs are
    optimistic if the reference is small.

    Parameters
    ----------
    result
        What `estimate` or `calibrate` returned, for a reference with segments.
    ax
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import bayes_prior as bp
    >>> loans = bp.example("loans")
    >>> late = loans["year"] > 2020
    >>> reference = bp.Reference.from_scores(loans["pd"], loans["default"], by=late)
    >>> result = bp.calibrate(reference, loans["pd"], by=late)
    >>> from matplotlib.figure import Figure
    >>> bp.plots.pooled_roc(result, Figure().add_subplot()).get_title("left")
    'Pooled ROC curves'
    """
    require_applicable_plot("pooled_roc", result)
    ax = style.prepare_axes(ax, 4.6)
    ax.plot([0, 1], [0, 1], color=style.LIGHT_GREY, linewidth=1)
    line_styles = (style.DOTTED, style.DASH_DOTTED, style.DASHED, style.SOLID)
    for (name, roc), line_style in zip(
        compute_pooled_rocs(result).items(), line_styles, strict=True
    ):
        label = f"{name}, AUC {roc.auc:.3f}"
        ax.plot(roc.false_positive_rates, roc.true_positive_rates, label=label, **line_style)
    ax.set(xlim=(-0.005, 1), ylim=(0, 1.01))
    style.set_percent_ticks(ax.xaxis)
    style.set_percent_ticks(ax.yaxis)
    labels = "False positive rate", "True positive rate"
    return style.add_titles_and_legend(ax, "Pooled ROC curves", *labels)


def _format_class_labels(ax: Axes, result: Posterior, positive: str | None) -> tuple[str, str]:
    terminology = choose_terminology(result, positive)
    if result.class_count > 2:
        return "This class", "Other classes"
    if terminology.class_name:
        return f"“{style.format_label(ax, terminology.class_name)}”", "Other rows"
    return ("Defaults", "Non-defaulted") if terminology.is_credit_risk else ("Positive", "Negative")


def _set_probability_scale(ax: Axes, data: CurveData) -> None:
    values = np.concatenate([data.band[0], *data.comparisons.values()])
    highest = max(values.max(), data.band.max())
    if observed := data.observed:
        values = np.append(values, observed.rates)
        ends = observed.rates if observed.intervals is None else observed.intervals
        highest = max(highest, ends.max())
    lowest = max(values[values > 0].min(initial=1), 1e-9 * highest)
    is_steep = data.band[0].max() > _LOG_SCALE_RATIO * data.band[0].min()
    if is_steep and highest > _LOG_SCALE_RATIO * lowest:
        ax.set_yscale("log")
        # The band's low end can be orders of magnitude below the curve, so it may be cut off.
        bottom = np.clip(data.band.min() / 1.3, lowest / 20, lowest / 2)
        ax.set_ylim(max(bottom, data.mean / _MAX_RATIO_BELOW_MEAN), min(1.5 * highest, 1.1))
    else:
        ax.set_ylim(0, 1.05 * highest or 1)
    style.set_percent_ticks(ax.yaxis)


def _draw_observed_rates(ax: Axes, observed: ObservedRates) -> None:
    x, rates, bottom = observed.x, observed.rates, ax.get_ylim()[0]
    if observed.intervals is not None:
        ax.vlines(x, *np.maximum(observed.intervals, bottom), color=style.GREY, linewidth=0.8)
    if (is_visible := rates >= bottom).any():
        ax.plot(x[is_visible], rates[is_visible], label=observed.label, **style.OBSERVED)
    # A log scale cannot show 0, and omitting those rates would bias the plot upwards.
    if (is_below := rates < bottom).any():
        marker_style = override_style(
            style.OBSERVED, marker="v", markerfacecolor="white", markersize=5
        )
        label = "Below the scale" if rates[is_below].any() else "None observed"
        ax.plot(x[is_below], np.full(is_below.sum(), bottom), label=label, **marker_style)
