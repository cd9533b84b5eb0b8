"""The heat map of a migration matrix, which counts obligors by grade in two periods."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from bayes_prior.plot_data.selection import require_applicable_plot
from bayes_prior.plots import style
from bayes_prior.ratings.migrations import Migrations
from bayes_prior.ratings.validation_result import Validation

_MAX_ANNOTATED_GRADES = 22
_COLORS = LinearSegmentedColormap.from_list("shares", ["white", "#56a7d9"])


def migrations(result: Validation | Migrations, ax: Axes | None = None) -> Axes:
    """Plot the share of each start grade's obligors by end grade, as a heat map.

    Parameters
    ----------
    result
        What `compute_migrations` returned, or `validate` with `ids=` and consecutive periods.
    ax
        The axes to draw on. By default, those of a new figure.
    """
    require_applicable_plot("migrations", result)
    matrix = result if isinstance(result, Migrations) else result.migrations
    assert matrix is not None
    counts, labels = matrix.counts, list(matrix.grades)
    for label, column in ("Default", matrix.defaults), ("Exit", matrix.exits):
        if column.any():
            counts, labels = np.column_stack([counts, column]), [*labels, label]
    shares, grade_count = counts / matrix.obligors.clip(1)[:, None], len(matrix.grades)
    ax = style.prepare_axes(ax, min(1.6 + 0.28 * grade_count, 6))
    # The square root keeps rare migrations, such as those across many grades, visible.
    ax.pcolormesh(np.sqrt(shares), cmap=_COLORS, vmin=0, vmax=1)
    if len(labels) > grade_count:
        ax.axvline(grade_count, color=style.GREY, linewidth=0.8)
    ax.set_ylim(grade_count, 0)
    for row, column in np.argwhere(counts) if grade_count <= _MAX_ANNOTATED_GRADES else ():
        percent = 100 * shares[row, column]
        text = f"{percent:.0f}" if percent >= 1 else "<1"
        ax.text(column + 0.5, row + 0.5, text, ha="center", va="center", fontsize=8)
    style.set_labelled_ticks(ax.xaxis, np.arange(len(labels)) + 0.5, labels)
    if len(labels) <= 12 and max(map(len, matrix.grades)) <= 5:
        ax.tick_params(axis="x", labelrotation=0)
    style.set_labelled_ticks(ax.yaxis, np.arange(grade_count) + 0.5, matrix.grades)
    start, end = [f"Grade in {x}" for x in matrix.periods] or ["Start grade", "End grade"]
    return style.add_titles(ax, "Migrations, in percent of each start grade", end, start)
