"""A report's table, with every cell formatted as text, and the tables that every report has."""

import re
from dataclasses import dataclass

import pandas as pd

from bayes_prior.plot_data.terminology import Terminology
from bayes_prior.ratings.calibration_result import MARGIN_COLUMNS
from bayes_prior.results.base import Result
from bayes_prior.results.exposure import Exposure
from bayes_prior.results.formatting import (
    format_amount,
    format_percent,
    format_table,
)

_MAX_ROW_COUNT = 2000
_MAX_CELL_LENGTH = 80
_HEADINGS = {
    "pluto tasche": "Pluto–Tasche",
    "scaled pd": "Scaled PD",
    "p-value": "p-value",
    "auc": "AUC",
    "stability index": "PSI",
    "pd": "PD",
    "margin a": "Category A",
    "margin b": "Category B",
    "margin c": "Category C",
    "probability highest": "Probability of rank 1",
    "rank low": "Rank, low",
    "rank high": "Rank, high",
}


@dataclass(frozen=True)
class Table:
    """The first `index_count` columns identify the rows. `note` says what was omitted."""

    columns: list[str]
    rows: list[list[str]]
    index_count: int = 1
    note: str = ""

    @classmethod
    def from_frame(
        cls, frame: pd.DataFrame, terms: Terminology | None = None, note: str = ""
    ) -> Table:
        cells = format_table(frame.iloc[:_MAX_ROW_COUNT])
        if len(frame) > _MAX_ROW_COUNT:
            note = f"The first {_MAX_ROW_COUNT:,} of {len(frame):,} rows. The saved result has all."
        renamed = {"probability": terms.probability, "obligors": terms.rows} if terms else {}
        columns = [_HEADINGS.get(x, capitalize_first(renamed.get(x, x))) for x in cells.columns]
        rows = [list(map(_shorten_cell, row)) for row in cells.to_numpy().tolist()]
        return cls(columns, rows, frame.index.nlevels, note)


def capitalize_first(text: str) -> str:
    """Uppercase the first character. Unlike `str.capitalize`, preserve the case of the rest."""
    return text[:1].upper() + text[1:]


def build_common_tables(result: Result, terms: Terminology) -> dict[str, Table]:
    """Return `result.table()` under the key "main", and any exposure under "exposure"."""
    main = result.table().drop(columns=list(MARGIN_COLUMNS), errors="ignore")
    tables = {"main": Table.from_frame(main, terms)}
    if exposure := getattr(result, "exposure", None):
        tables["exposure"] = _build_exposure_table(exposure, getattr(result, "level", 0.95), terms)
    return tables


def _build_exposure_table(exposure: Exposure, level: float, terms: Terminology) -> Table:
    labels = exposure.get_labels(credit=terms.is_credit_risk)
    rate_label, amount_label = map(capitalize_first, labels)
    rates, amounts = exposure.table(level).to_numpy()
    rows = [
        ["Exposure", format_amount(exposure.total), "", ""],
        [rate_label, *map(format_percent, rates)],
        [amount_label, *map(format_amount, amounts)],
    ]
    if exposure.observed is not None:
        rows.append(["Exposure that defaulted", format_amount(exposure.observed), "", ""])
    column_count = 4 if rates[2] - rates[1] > 1e-9 * rates[0] else 2
    columns = ["By exposure", "Estimate", "Low", "High"]
    return Table(columns[:column_count], [row[:column_count] for row in rows])


def _shorten_cell(text: str) -> str:
    """Replace a percentage in scientific notation by a bound, and truncate long text."""
    if re.fullmatch(r"\de-\d+%", text):
        return "< 0.0001%"
    if len(text) <= _MAX_CELL_LENGTH:
        return text
    return f"{text[: _MAX_CELL_LENGTH - 21]}…{text[-20:]}"
