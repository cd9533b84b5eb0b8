"""The plots' shared style and layout. Lines differ in dash and marker as well as in colour."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import axis as mpl_axis
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from bayes_prior.inputs.columns import to_key
from bayes_prior.plot_data.selection import list_distinct_labels
from bayes_prior.plots.svg import WebCanvas
from bayes_prior.results.axis import Axis

type Style = dict[str, Any]
"""Keyword arguments for a drawing method of Matplotlib."""

# Adapted from Okabe and Ito's palette, which is designed for the common kinds of colour blindness.
BLUE, SKY_BLUE, ORANGE, GREEN = "#0072b2", "#8cc3e6", "#d55e00", "#007a59"
BLACK, GREY, LIGHT_GREY, LIGHT_BLUE = "#1c2126", "#68717a", "#dfe3e6", "#c4deee"

SOLID: Style = {"color": BLUE, "linewidth": 1.8, "linestyle": "-"}
DASHED: Style = {"color": ORANGE, "linewidth": 1.3, "linestyle": "--"}
DASH_DOTTED: Style = {"color": GREEN, "linewidth": 1.3, "linestyle": "-."}
DOTTED: Style = {"color": GREY, "linewidth": 1.2, "linestyle": ":"}
BAND: Style = {"color": LIGHT_BLUE, "linewidth": 0}

_MARKER: Style = {"linestyle": "none", "markersize": 5.5, "zorder": 4, "clip_on": False}
OBSERVED: Style = _MARKER | {"marker": "o", "color": BLACK, "markersize": 3.8}
ESTIMATE: Style = _MARKER | {"marker": "o", "color": BLUE}
TOTAL_ODDS: Style = _MARKER | {"marker": "D", "color": ORANGE, "markerfacecolor": "white"}
TOTAL_PROBABILITY: Style = _MARKER | {"marker": "s", "color": GREEN}
REFERENCE: Style = _MARKER | {"marker": "^", "color": GREY, "markersize": 6.5}

_WIDTH_INCHES, _HEIGHT_INCHES = 6.8, 3.7
FONT_SIZE = 8.5
_MAX_LABEL_LENGTH = 24
_PLAIN_TEXT: Style = {"parse_math": False, "usetex": False}


def override_style(style: Style, **changes: object) -> Style:
    return style | changes


def prepare_axes(ax: Axes | None, height: float = _HEIGHT_INCHES) -> Axes:
    """Style `ax`, or new axes. `height`, in inches, applies only to a new or a report's figure."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(_WIDTH_INCHES, height), layout="constrained")[1]
    elif isinstance(ax.figure.canvas, WebCanvas):
        ax.figure.canvas.figure.set_size_inches(_WIDTH_INCHES, height)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(labelsize=FONT_SIZE, color=GREY, length=3)
    ax.set_axisbelow(True)
    return ax


def add_titles_and_legend(ax: Axes, title: str, x_label: str, y_label: str) -> Axes:
    """Add the title, axis labels and a legend. The legend is above the axes, to cover no data."""
    labels = ax.get_legend_handles_labels()[1]
    widths = np.array([0.55 * FONT_SIZE * len(label) + 34 for label in labels])
    for row_count in range(1, len(labels) + 1):
        columns = np.array_split(widths, math.ceil(len(labels) / row_count))
        if sum(map(max, columns)) <= 1.05 * _measure_axis_length(ax.xaxis):
            break
    legend = ax.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=len(columns),
        frameon=False,
        fontsize=FONT_SIZE,
        borderaxespad=0.6,
        borderpad=0,
        columnspacing=1.4,
        handlelength=2.2,
        handletextpad=0.6,
        labelspacing=0.45,
    )
    for text in legend.get_texts():
        text.update(_PLAIN_TEXT)
    return add_titles(ax, title, x_label, y_label, 10 + 1.5 * FONT_SIZE * len(columns[0]))


def add_titles(ax: Axes, title: str, x_label: str, y_label: str, padding: float = 8) -> Axes:
    ax.set_title(title, loc="left", fontsize=10, fontweight="bold", pad=padding, **_PLAIN_TEXT)
    ax.set_xlabel(x_label, fontsize=9)
    ax.set_ylabel(y_label, fontsize=9)
    return ax


def set_percent_ticks(axis: mpl_axis.Axis) -> None:
    if axis.get_scale() == "linear":
        axis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10]))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(_format_percent))
    axis.grid(True, color=LIGHT_GREY, linewidth=0.6)


def set_labelled_ticks(axis: mpl_axis.Axis, ticks: np.ndarray, labels: Sequence[object]) -> None:
    """Label as many `ticks` as fit without overlap, starting from the right or the top."""
    texts, is_horizontal = [format_label(axis.axes, x) for x in labels], axis is axis.axes.xaxis
    offsets = ticks * _measure_axis_length(axis) / np.ptp(axis.get_view_interval())
    min_spacing, is_rotated = 1.3 * FONT_SIZE, False
    if is_horizontal:
        width = max(sum(0.66 if c.isascii() else 1 for c in x) for x in texts) * FONT_SIZE + 5
        # If 8 to 32 labels overlap, rotate them to show every grade. Subsample other lists.
        is_rotated = width > np.diff(offsets).min(initial=np.inf) and 7 < len(texts) <= 32
        min_spacing = min_spacing if is_rotated else width
    indices: list[int] = []
    for index in range(len(texts))[:: -1 if is_horizontal else 1]:
        if not indices or abs(offsets[indices[-1]] - offsets[index]) >= min_spacing:
            indices.append(index)
    indices.sort()
    texts = [texts[index] for index in indices]
    axis.set_ticks(ticks[indices], texts, rotation=90 * is_rotated, **_PLAIN_TEXT)


def format_group_title(ax: Axes, title: str, axis: Axis, index: int) -> str:
    """Return `title`, followed by the label at `index` if `axis` has labels."""
    if axis.name is None:
        return title
    return f"{title}: {axis.name} {format_label(ax, list_distinct_labels(axis)[index])}"


def format_label(ax: Axes, label: object) -> str:
    """Return `label` on one line, truncated in the middle since labels often differ at the end."""
    text = "".join(c if c.isprintable() else " " for c in to_key(label))
    if not (text.isascii() or isinstance(ax.figure.canvas, WebCanvas)):
        families = font_manager.FontProperties().get_family()
        paths = [font_manager.findfont(font_manager.FontProperties(family=[x])) for x in families]
        fonts = [font_manager.get_font(path) for path in paths]
        # Matplotlib would warn, and draw the same empty box for every missing glyph.
        text = "".join(
            c if any(font.get_char_index(ord(c)) for font in fonts) else ascii(c)[1:-1]
            for c in text
        )
    if len(text) <= _MAX_LABEL_LENGTH:
        return text
    return f"{text[: _MAX_LABEL_LENGTH - 9]}…{text[-8:]}"


def _measure_axis_length(axis: mpl_axis.Axis) -> float:
    """Return the length of `axis` in points, before the layout engine has run."""
    box = axis.axes.bbox
    return (box.width if axis is axis.axes.xaxis else box.height) * 72 / axis.axes.figure.dpi


def _format_percent(value: float, _: object) -> str:
    return np.format_float_positional(round(100 * value, 10) + 0.0, trim="-") + "%"
