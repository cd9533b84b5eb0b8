"""Plots of the prevalence: its posterior, and the function whose root estimates it.

docs/method.md defines total odds, total probability, and fixed, estimated and drifting odds.
"""

from itertools import islice

import numpy as np
from matplotlib.axes import Axes
from scipy.special import expit

from bayes_prior.inputs.columns import Name
from bayes_prior.plot_data.prevalence import compute_posterior_density, compute_prior_density
from bayes_prior.plot_data.selection import (
    compute_group_band,
    find_group_index,
    list_distinct_labels,
    require_applicable_plot,
)
from bayes_prior.plots import style
from bayes_prior.plots.style import Style, override_style
from bayes_prior.reference.mixture_likelihood import compute_total_odds_function
from bayes_prior.results.formatting import format_percent
from bayes_prior.results.posterior import Posterior

_MAX_DETAILED_INTERVALS = 40
_MAX_MARKER_DISTANCE = 6
"""A marker extends the x axis if it is within this many widths of the plotted densities' centre."""
_ODDS_STYLES = {"estimated": style.DASH_DOTTED, "fixed": style.DASHED}


def posterior(result: Posterior, ax: Axes | None = None, *, group: Name = None) -> Axes:
    """Plot the posterior, posteriors under stronger assumptions, the prior and point estimates.

    Parameters
    ----------
    result
        The result of `estimate`. Without `group`, segments, periods and classes get one interval
        each, in place of densities.
    ax
        The axes to draw on. By default, those of a new figure.
    group
        A segment, period or class whose density to draw. For a class in a group, a tuple such
        as ("north", "cat").
    """
    require_applicable_plot("posterior", result)
    if result.axis.name and group is None:
        return _draw_intervals(result, ax)
    index, ax = find_group_index(result, result.axis, group), style.prepare_axes(ax)
    fits = {result.odds: result.prevalence, **result.narrower}
    densities = [compute_posterior_density(fit, odds, index) for odds, fit in fits.items()]
    for odds, density in zip(fits, densities, strict=True):
        ax.plot(density.prevalences, density.heights, **_get_line_style(result, odds))
    _, low, high = compute_group_band(result, index)
    interval = np.linspace(low, high, 200)
    heights = np.interp(interval, densities[0].prevalences, densities[0].heights)
    ax.fill_between(interval, heights, label="95% interval", **style.BAND)

    limits = np.concatenate([density.prevalences[[0, -1]] for density in densities])
    markers, max_distance = _list_markers(result, index), _MAX_MARKER_DISTANCE * np.ptp(limits)
    limits = np.append(limits, [x for _, x, _ in markers if abs(x - limits.mean()) < max_distance])
    margin = 0.04 * np.ptp(limits)
    left, right = max(limits.min() - margin, 0), min(limits.max() + margin, 1)
    if prior := compute_prior_density(result, index, left, right):
        ax.plot(prior.prevalences, prior.heights, label="Prior", **style.DOTTED)
    transform = ax.get_xaxis_transform()
    for row, (name, value, marker_style) in enumerate(markers):
        arrow = " ←" * bool(value < left) + " →" * bool(value > right)
        # Each marker has its own height, so that equal values do not overlap.
        x, y = np.clip(value, left, right), 0.96 - 0.06 * row
        label = f"{name} {format_percent(value)}"
        ax.plot([x], [y], label=label + arrow, transform=transform, **marker_style)
        if not arrow:
            ax.axvline(x, ymax=y, color=marker_style["color"], linewidth=0.6)
    top = min(max(density.heights.max() for density in densities), 4 * heights.max())
    ax.set(xlim=(left, right), ylim=(0, 1.25 * top), yticks=[])
    style.set_percent_ticks(ax.xaxis)
    title = style.format_group_title(ax, "Posterior of the prevalence", result.axis, index)
    return style.add_titles_and_legend(ax, title, "Prevalence", "Density")


def total_odds(result: Posterior, ax: Axes | None = None, *, group: Name = None) -> Axes:
    """Plot F(p) = E[1 / (p + (1 - p) λ)]. Total odds is the root of F(p) = 1 in (0, 1).

    p is the prevalence, λ is a row's relative odds, and the mean is over the population's rows.

    Parameters
    ----------
    result
        The result of `estimate`, for two classes.
    ax
        The axes to draw on. By default, those of a new figure.
    group
        A segment or period. By default the largest segment, or the last period.

    Notes
    -----
    By Lemma 4.1 of Tasche (2014), F is convex, F(0) = E[1/λ], F(1) = 1 and F'(1) = E[λ] - 1.
    """
    require_applicable_plot("total_odds", result)
    index, ax = find_group_index(result, result.axis, group), style.prepare_axes(ax)
    root = result.total_odds.roots[index]
    right = 5 * root if 0 < root < 0.05 else 1  # A rare class's root would be drawn on the y axis.
    x = right * np.union1d(np.linspace(0, 1, 201)[1:-1], expit(np.linspace(-16, 16, 161)))
    values = compute_total_odds_function(result.score_terms[index], x)
    ax.plot(x, values, label="F(p)", **style.SOLID)
    ax.axhline(1, label="F = 1", **style.DOTTED)
    if 0 < root < 1:
        title = "F crosses 1 at the root"
        ax.plot([root], [1], label=f"Root {format_percent(root)}", **style.TOTAL_ODDS)
    elif np.isnan(root):
        title = "No root, as F is 1 everywhere"
    else:
        title = f"No root, as F stays {'above' if root else 'below'} 1"
    # F(0) can be in the thousands, so the y axis is limited to show the crossing.
    bottom = min(values.min(), 1)
    top = max(min(values.max(), 1 + 2 * max(1 - bottom, np.median(values) - 1)), 1)
    margin = max(0.08 * (top - bottom), 1e-3)
    ax.set(xlim=(0, right), ylim=(bottom - margin, top + margin))
    ax.ticklabel_format(axis="y", style="plain", useOffset=False, useMathText=False)
    style.set_percent_ticks(ax.xaxis)
    title = style.format_group_title(ax, title, result.axis, index)
    return style.add_titles_and_legend(ax, title, "Prevalence p", "F(p) = E[1 / (p + (1 - p) λ)]")


def _get_line_style(result: Posterior, odds: str) -> Style:
    """The style and legend label of the posterior under `odds`."""
    label = f"{odds.capitalize()} odds"
    if odds != result.odds:
        is_unpooled = odds == "fixed" and result.class_count == 2 and bool(result.axis.name)
        return override_style(_ODDS_STYLES[odds], label=label + ", unpooled" * is_unpooled)
    uses_odds = not (result.all_labelled or result.reference.origin == "population")
    return override_style(style.SOLID, label=label if uses_odds else "Posterior")


def _list_markers(result: Posterior, index: int) -> list[tuple[str, float, Style]]:
    """The label, value and style of each point estimate, and of the reference's prevalence."""
    if result.reference.origin == "population":
        return []
    root, mean = result.total_odds.roots[index], result.total_probability
    markers = [
        ("Total odds" if 0 < root < 1 else "Total odds (no root)", root, style.TOTAL_ODDS),
        ("Total probability", mean.means[index] if mean else None, style.TOTAL_PROBABILITY),
        ("Reference p₀", result.get_reference_prevalence(index), style.REFERENCE),
    ]
    return [(name, x, marker) for name, x, marker in markers if x is not None and np.isfinite(x)]


def _draw_intervals(result: Posterior, ax: Axes | None) -> Axes:
    band, labels = result.prevalence.compute_band(), list_distinct_labels(result.axis)
    is_detailed, rows = len(labels) <= _MAX_DETAILED_INTERVALS, np.arange(len(labels))
    is_sortable = result.axis.name in ("segment", "class") and not result.axis.class_axis.name
    order = np.argsort(-band[0], kind="stable") if is_sortable else rows
    ax = style.prepare_axes(ax, 1.7 + 0.22 * len(labels) if is_detailed else 5.5)
    line_style = _get_line_style(result, result.odds)
    line_style["label"] += ", 95%"
    if not is_detailed:
        width = max(200 / len(labels), 0.5)
        line_style |= {"color": style.SKY_BLUE, "linewidth": width, "solid_capstyle": "butt"}
    ax.plot(*_join_intervals(band[1:, order], rows), **line_style)
    marker_style = override_style(style.ESTIMATE, markersize=5 if is_detailed else 2)
    ax.plot(band[0, order], rows, label="Median", **marker_style)
    if is_detailed and result.reference.origin != "population":
        y = rows + 0.33
        for odds, fit in islice(result.narrower.items(), 1):
            ax.plot(
                *_join_intervals(fit.compute_band()[1:, order], y), **_get_line_style(result, odds)
            )
        if mean := result.total_probability:
            marker_style = override_style(style.TOTAL_PROBABILITY, markersize=4)
            ax.plot(mean.means[order], y, label="Total probability", **marker_style)
        marker_style = override_style(style.TOTAL_ODDS, markersize=4)
        ax.plot(result.total_odds.roots[order], y, label="Total odds", **marker_style)
    if (total := result.total) and not total.axis.name:
        ax.axvline(total.median, label=f"Total {format_percent(total.median)}", **style.DOTTED)
    margin = max(0.7, 0.01 * len(labels))
    ax.set_ylim(len(labels) - 1 + margin, -margin)
    ax.set_xlim(max(ax.get_xlim()[0], -0.01 * band.max()), None)
    style.set_labelled_ticks(ax.yaxis, rows, [labels[index] for index in order])
    style.set_percent_ticks(ax.xaxis)
    tick_count = len(ax.get_yticks())
    y_label = f"{tick_count} of {len(labels):,} names shown" * (tick_count < len(labels))
    title = f"Prevalence by {' and '.join(map(str, result.axis.index.names))}"
    return style.add_titles_and_legend(ax, title, "Prevalence", y_label)


def _join_intervals(intervals: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join the intervals into one NaN-separated line, which draws faster than separate lines."""
    return np.column_stack([*intervals, np.full(len(y), np.nan)]).ravel(), np.repeat(y, 3)
