"""Plots over periods: the prevalence and its changes, and default rates with their forecasts."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import Name
from bayes_prior.plot_data.prevalence import compute_prevalence_series
from bayes_prior.plot_data.selection import require_applicable_plot
from bayes_prior.plots import style
from bayes_prior.plots.style import override_style
from bayes_prior.ratings.calibration_result import Calibration
from bayes_prior.ratings.forecast_result import Backtest, Forecast
from bayes_prior.results.distribution import Distribution
from bayes_prior.results.formatting import format_percent
from bayes_prior.results.posterior import Posterior

_CLASS_STYLES = (style.SOLID, style.DASHED, style.DASH_DOTTED, style.DOTTED)
_CLASS_MARKERS = "oDs^"
_HISTORY_STYLE = override_style(style.OBSERVED, linestyle="-", linewidth=0.9)


def periods(
    result: Posterior,
    ax: Axes | None = None,
    *,
    segment: Name = None,
    classes: Sequence[Name] | None = None,
) -> Axes:
    """Plot the prevalence by period, its interval, and each period's unpooled estimate.

    The unpooled estimate is the maximum-likelihood one from that period's rows alone, with the
    relative odds taken as exact.

    Parameters
    ----------
    result
        What `estimate` returned with `periods=`.
    ax
        The axes to draw on. By default, those of a new figure.
    segment
        The segment to draw, if `estimate` was also given `by=`. By default, all segments pooled.
    classes
        Up to four classes to draw. By default, the classes whose prevalence has the widest range.
    """
    require_applicable_plot("periods", result)
    labels, all_series = compute_prevalence_series(result, segment, classes)
    ax, x = style.prepare_axes(ax), np.arange(len(labels))
    # A single period needs a width, or its line and band would be invisible.
    line_x = x if len(x) > 1 else np.array([-0.5, 0.5])
    marker_style = style.OBSERVED
    if len(x) > 120:
        marker_style = override_style(marker_style, markersize=1.5, zorder=1.5)
    for series, line_style in zip(all_series, _CLASS_STYLES, strict=False):
        median, low, high = Distribution(series.draws).compute_band()
        label, band_style, is_last = "Median", style.BAND, series is all_series[-1]
        if series.class_name is not None:
            label = f"Class {style.format_label(ax, series.class_name)}"
            band_style = override_style(band_style, color=line_style["color"], alpha=0.18)
            marker_style = override_style(marker_style, color=line_style["color"])
        ax.plot(line_x, np.broadcast_to(median, line_x.shape), label=label, **line_style)
        ax.fill_between(line_x, low, high, label="95% interval" * is_last, **band_style)
        if np.isfinite(series.unpooled).any():
            ax.plot(x, series.unpooled, label="Each period alone" * is_last, **marker_style)
    title = _format_segment_title(ax, "Prevalence over periods", segment)
    return _label_rate_axes(ax, x, labels, title, "Prevalence")


def changes(
    result: Posterior,
    ax: Axes | None = None,
    *,
    segment: Name = None,
    classes: Sequence[Name] | None = None,
) -> Axes:
    """Plot the change in prevalence from each period to the next, with its interval.

    Parameters
    ----------
    result, ax, segment, classes
        As for `periods`.
    """
    require_applicable_plot("changes", result)
    labels, all_series = compute_prevalence_series(result, segment, classes)
    if len(labels) < 2:
        raise InputError(f"segment {segment!r} has one period, and a change needs two.")
    ax = style.prepare_axes(ax, 3.0)
    ticks, width = np.arange(len(labels) - 1), 0.7 / len(all_series)
    for index, series in enumerate(all_series):
        x = ticks + width * (index - (len(all_series) - 1) / 2)
        median, low, high = 100 * Distribution(np.diff(series.draws)).compute_band()
        if series.class_name is None:
            band_style, excludes_zero = style.BAND, (low > 0) | (high < 0)
            ax.plot(x[~excludes_zero], median[~excludes_zero], label="Median", **style.OBSERVED)
            if excludes_zero.any():
                label = "Median, where the interval excludes 0"
                marker_style = override_style(style.TOTAL_ODDS, markerfacecolor=style.ORANGE)
                ax.plot(x[excludes_zero], median[excludes_zero], label=label, **marker_style)
        else:
            color, marker = _CLASS_STYLES[index]["color"], _CLASS_MARKERS[index]
            band_style = override_style(style.BAND, color=color, alpha=0.25)
            label = f"Class {style.format_label(ax, series.class_name)}"
            marker_style = override_style(style.OBSERVED, color=color, marker=marker)
            ax.plot(x, median, label=label, **marker_style)
        label = "95% interval" * (series is all_series[-1])
        ax.bar(x, high - low, width, low, label=label, **band_style)
    ax.use_sticky_edges = False
    ax.axhline(0, **style.DOTTED)
    style.set_labelled_ticks(ax.xaxis, ticks, labels[1:])
    title = _format_segment_title(ax, "Change from the period before", segment)
    return style.add_titles_and_legend(ax, title, "Period", "Percentage points")


def forecast(result: Forecast, ax: Axes | None = None) -> Axes:
    """Plot past default rates, the forecast, and the total-odds and total-probability values.

    Parameters
    ----------
    result
        What `forecast` returned.
    ax
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import bayes_prior as bp
    >>> ratings = bp.example("ratings").query("year > 2019")
    >>> result = bp.forecast(ratings.query("year < 2025"), ratings.query("year == 2025"), rng=0)
    >>> from matplotlib.figure import Figure
    >>> bp.plots.forecast(result, Figure().add_subplot()).get_title("left")
    'Default rate forecast'
    """
    require_applicable_plot("forecast", result)
    ax, history = style.prepare_axes(ax), result.history
    x = np.append(0, np.cumsum(history.period_gaps))
    ax.plot(x, history.rates, label="History", **_HISTORY_STYLE)
    next_x, offset = x[-1] + 1, 0.02 * (x[-1] + 1)
    median, low, high = result.rate.compute_band()[:, 0]
    ax.plot([next_x], [median], label=f"Forecast {format_percent(median)}", **style.ESTIMATE)
    label = f"95%: {format_percent(low)} to {format_percent(high)}"
    bar_style = override_style(style.BAND, linewidth=7, solid_capstyle="butt")
    ax.plot([next_x, next_x], [low, high], label=label, **bar_style)
    root, total_probability = result.total_odds, result.total_probability
    label = f"Total odds {format_percent(root)}" + " (no root)" * (not 0 < root < 1)
    # Without a root, total odds may be 1. That would dominate the y axis, so it is not drawn.
    ax.plot([next_x + offset], [root if root < 1 else np.nan], label=label, **style.TOTAL_ODDS)
    label = f"Total probability {format_percent(total_probability)}"
    ax.plot([next_x + 2 * offset], [total_probability], label=label, **style.TOTAL_PROBABILITY)
    labels = [*history.periods, "Next" if " " in result.period else result.period]
    return _label_rate_axes(ax, np.append(x, next_x), labels, "Default rate forecast")


def long_run(result: Calibration, ax: Axes | None = None) -> Axes:
    """Plot a history's default rates, and their long-run average with its interval.

    Parameters
    ----------
    result
        What `calibrate` returned, if a history of default rates gave the target or its error.
    ax
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import bayes_prior as bp
    >>> ratings = bp.example("ratings")
    >>> result = bp.calibrate(bp.Reference.from_table(ratings), ["BB", "B"], target=ratings)
    >>> from matplotlib.figure import Figure
    >>> bp.plots.long_run(result, Figure().add_subplot()).get_title("left")
    'Long-run average'
    """
    require_applicable_plot("long_run", result)
    ax, history = style.prepare_axes(ax, 3.0), result.long_run
    assert history is not None
    x = np.append(0, np.cumsum(history.period_gaps))
    ax.plot(x, history.rates, label="Each period", **_HISTORY_STYLE)
    ax.plot(
        x[[0, -1]], [history.mean] * 2, label=f"Mean {format_percent(history.mean)}", **style.SOLID
    )
    low, high = history.compute_quantiles([(1 - result.level) / 2, (1 + result.level) / 2])
    label = f"{100 * result.level:g}%: {format_percent(low)} to {format_percent(high)}"
    ax.fill_between(x[[0, -1]], low, high, label=label, **style.BAND)
    return _label_rate_axes(ax, x, history.periods, "Long-run average")


def backtest(result: Backtest, ax: Axes | None = None) -> Axes:
    """Plot each period's out-of-sample forecasts against its realised default rate.

    Parameters
    ----------
    result
        What `backtest` returned.
    ax
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import bayes_prior as bp
    >>> result = bp.backtest(bp.example("ratings").query("year > 2019"), rng=0)
    >>> from matplotlib.figure import Figure
    >>> bp.plots.backtest(result, Figure().add_subplot()).get_title("left")
    'Forecasts against outcomes'
    """
    require_applicable_plot("backtest", result)
    ax, table = style.prepare_axes(ax), result.forecasts.xs("forecast", level="method")
    x = np.arange(len(table))
    ax.plot(x, table["estimate"], label="Forecast", marker="_", **style.SOLID)
    ax.bar(x, table["high"] - table["low"], 0.8, table["low"], label="95% interval", **style.BAND)
    methods = {"total odds": style.TOTAL_ODDS, "total probability": style.TOTAL_PROBABILITY}
    for method, marker_style in methods.items():
        values = result.forecasts.xs(method, level="method")["estimate"]
        ax.plot(x, values, label=method.capitalize(), **override_style(marker_style, markersize=4))
    ax.plot(x, table["realised"], label="Outcome", **override_style(style.OBSERVED, markersize=5))
    return _label_rate_axes(ax, x, list(table.index), "Forecasts against outcomes")


def _label_rate_axes(
    ax: Axes, x: np.ndarray, labels: Sequence[object], title: str, y_label: str = "Default rate"
) -> Axes:
    ax.set_ylim(0, None)
    style.set_percent_ticks(ax.yaxis)
    style.set_labelled_ticks(ax.xaxis, x, labels)
    return style.add_titles_and_legend(ax, title, "Period", y_label)


def _format_segment_title(ax: Axes, title: str, segment: Name) -> str:
    return title if segment is None else f"{title}: segment {style.format_label(ax, segment)}"
