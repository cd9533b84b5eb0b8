"""The plot of the segments' ranks by prevalence."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import Name
from bayes_prior.plot_data.selection import find_group_index, require_applicable_plot
from bayes_prior.plots import style
from bayes_prior.results.formatting import format_probability
from bayes_prior.results.posterior import Posterior

_MAX_SEGMENT_COUNT = 40


def rank_segments(
    result: Posterior, ax: Axes | None = None, *, periods: Name = None, class_name: Name = None
) -> Axes:
    """Plot the 95% interval of each segment's rank, and its probability of being the highest.

    Parameters
    ----------
    result
        What `estimate` returned with `by=`. At most the 40 highest-ranked segments are drawn.
    ax
        The axes to draw on. By default, those of a new figure.
    periods
        As for `Posterior.rank_segments`.
    class_name
        With more than two classes, the one to rank by. By default, the most prevalent.
    """
    require_applicable_plot("rank_segments", result)
    table, classes = result.rank_segments(periods=periods), result.axis.class_axis
    if class_name is not None and classes.name is None:
        raise InputError(f"class_name is {class_name!r}, but the result has two classes.")
    index = find_group_index(result, classes, class_name)
    table = table.iloc[index :: len(classes.labels) or 1]
    segment_count = len(table)
    order = np.lexsort((-table["probability_highest"], table["rank_low"] + table["rank_high"]))
    table = table.iloc[order[:_MAX_SEGMENT_COUNT]]
    ax, rows = style.prepare_axes(ax, 1.7 + 0.24 * len(table)), np.arange(len(table))
    low, high = table["rank_low"].to_numpy(), table["rank_high"].to_numpy()
    label = "95% interval of the rank"
    ax.barh(rows, high - low + 0.8, 0.6, low - 0.4, label=label, color=style.SKY_BLUE)
    ax.set(xlim=(0.5, high.max() + 0.5), ylim=(len(table) - 0.4, -0.6))
    ax.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
    ax.xaxis.grid(True, color=style.LIGHT_GREY, linewidth=0.6)
    style.set_labelled_ticks(ax.yaxis, rows, list(table.index.get_level_values("segment")))
    right = ax.secondary_yaxis("right")
    right.set_ticks(rows, list(map(format_probability, table["probability_highest"])))
    right.tick_params(labelsize=style.FONT_SIZE, length=0)
    right.spines["right"].set_visible(False)
    right.set_ylabel("Probability of rank 1", fontsize=9)
    title = style.format_group_title(ax, "Segments ranked by prevalence", classes, index)
    y_label = f"The first {len(table)} of {segment_count:,}" * (len(table) < segment_count)
    return style.add_titles_and_legend(ax, title, "Rank, where 1 is the highest", y_label)
