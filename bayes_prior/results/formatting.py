"""Formatting of numbers and tables as text, and conversion to JSON types."""

import html
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

_NON_PERCENT_COLUMNS = {
    *("p_value", "predictive_p_value", "adjusted_p_value", "statistic", "value", "at_development"),
    *("scale", "auc", "gini", "stability_index", "herfindahl_index"),
    *("upper_bandwidth", "lower_bandwidth"),
}
_COUNT_COLUMNS = {"rows", "obligors", "defaults", "forecasts", "covered", "positives", "population"}


def format_percent(value: float) -> str:
    """Format a share as a percentage, with more decimals near 0 or 1: 10.1%, 0.548%, 99.45%."""
    if math.isnan(value):
        return "–"
    distance = float(f"{100 * min(abs(value), abs(1 - value)):.3g}")
    if distance == 0:
        return f"{abs(value):.0%}"
    if abs(value) < 1e-6:
        return f"{100 * value:.1g}%"
    decimals = min(max(2 - math.floor(math.log10(distance)), 1), 4 if abs(value) < 0.5 else 2)
    return f"{value:.{decimals}%}"


def format_amount(value: float) -> str:
    """Format a monetary amount, without decimals from 1,000."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def is_default_label(label: object) -> bool:
    """Return whether `label` names the class of defaulted obligors."""
    return str(label).strip().lower() in ("default", "defaults", "defaulted")


def format_interval(band: ArrayLike) -> str:
    """Format a median with its 95% interval."""
    return "{} (95% interval {} to {})".format(*map(format_percent, np.ravel(band)))


def format_p_value(value: float) -> str:
    return "p < 1e-16" if value < 1e-16 else f"p = {value:.2g}"


def format_table(table: pd.DataFrame) -> pd.DataFrame:
    """Convert the values and the index to text.

    Floats become percentages, except in columns of counts or amounts and in `_NON_PERCENT_COLUMNS`.
    """

    def format_cell(name: str, value: object) -> str:
        if pd.isna(value):
            return ""
        if name in _COUNT_COLUMNS:
            return f"{value:,.0f}"
        if isinstance(value, float) and name in ("exposure", "expected_loss", "expected_amount"):
            return format_amount(value)
        if isinstance(value, float):
            return f"{value:.3g}" if name in _NON_PERCENT_COLUMNS else format_percent(value)
        return ("no", "yes")[int(value)] if isinstance(value, bool | np.bool_) else str(value)

    index = table.index.to_frame(index=False).astype(str) if any(table.index.names) else {}
    cells = {name: [format_cell(name, value) for value in values] for name, values in table.items()}
    joined = pd.DataFrame({**{name: list(index[name]) for name in index}, **cells})
    return joined.rename(columns=lambda name: name.replace("p_value", "p-value").replace("_", " "))


def render_html(title: str, tables: Iterable[pd.DataFrame], notes: Iterable[str] = ()) -> str:
    """Return a notebook's display of formatted `tables`. All text is escaped."""
    parts = [f"<p><strong>{html.escape(title)}</strong></p>"]
    parts += [table.to_html(index=False, border=0, max_rows=60) for table in tables if len(table)]
    parts += [f"<p>{html.escape(note)}</p>" for note in notes]
    # Without the class, MathJax would typeset the text between dollar signs in a name.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def render_table(table: pd.DataFrame, max_rows: int | None = None) -> str:
    """Render at most `max_rows` rows for a terminal, with the first column left-aligned."""
    cells = format_table(table.iloc[:max_rows])
    lines = [list(cells.columns), *cells.to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    rows = [
        "  ".join(
            [line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:], strict=True)]
        ).rstrip()
        for line in lines
    ]
    return "\n".join(rows + [f"… and {len(table) - len(cells):,} more"] * (len(cells) < len(table)))


def to_json_types(value: Any) -> Any:
    """Convert `value` to the types of strict JSON. NaN and infinity become None."""
    if isinstance(value, pd.DataFrame):
        value = (value.reset_index() if any(value.index.names) else value).to_dict("records")
    elif hasattr(value, "dims"):
        names = value[value.dims[0]].to_index()
        value = dict(zip(names, value if value.ndim > 1 else value.to_numpy(), strict=True))
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if hasattr(value, "items"):
        return {str(name): to_json_types(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_types(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def format_probability(probability: float) -> str:
    """Format a probability estimated from draws, which cannot distinguish it from 0 or 1."""
    if probability > 0.99:
        return "over 99%"
    return "under 1%" if probability < 0.01 else f"{probability:.0%}"


def format_percentage_points(band: np.ndarray) -> list[str]:
    """Format a change's median and bounds, precise to two digits of the interval's width."""
    decimals = int(np.clip(1 - np.floor(np.log10(100 * np.ptp(band) + 1e-9)), 1, 6))
    return [f"{100 * value:+.{decimals}f}" for value in band]
