"""Plan files: the keys that link their rows to a population, and the labels entered in them.

A *plan* is the file of rows to label that the command `plan` writes. A row's *position* is its
zero-based index in the population.
"""

import hashlib
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_prior.cli.files.cells import MISSING_VALUES
from bayes_prior.cli.files.table import Column, Table
from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import Categories, Name, to_key
from bayes_prior.inputs.labels import encode_labels, is_binary

KEY_HEADER, LABEL_HEADER = "plan_row", "label"
"""The headers of the two columns of a plan that are read back."""

KEY_COLUMN = Column("key", (KEY_HEADER,), "", "name or blank")

_KEY_PATTERN = re.compile(r"r([1-9]\d{0,15})-[0-9a-f]{8}")


@dataclass(frozen=True)
class RowKeys:
    """Row identifiers for one population, in a form that spreadsheets do not reformat.

    A key is the row number and a hash of that number with all the population's scores. A key that
    was mistyped, auto-filled or generated for other scores therefore matches no row.
    """

    digest: str
    row_count: int

    @classmethod
    def from_scores(cls, scores: Iterable[pd.DataFrame]) -> RowKeys:
        """Hash batches of score columns. The digest is independent of batch size and format."""
        digest, row_count = hashlib.sha256(), 0
        for frame in scores:
            digest.update(
                np.column_stack([_encode_column(frame[name]) for name in sorted(frame)]).tobytes()
            )
            row_count += len(frame)
        return cls(digest.hexdigest(), row_count)

    def format_key(self, position: int) -> str:
        checksum = hashlib.sha256(f"{self.digest} {position}".encode()).hexdigest()
        return f"r{position + 1}-{checksum[:8]}"

    def parse_key(self, text: str) -> int:
        """Return the zero-based position of the row with the key `text`, or -1."""
        parts = _KEY_PATTERN.fullmatch(text.lower())
        position = int(parts[1]) - 1 if parts else -1
        return position if self.format_key(position) == text.lower() else -1


def _encode_column(column: pd.Series) -> np.ndarray:
    """Encode each value in four bytes: a name as its CRC-32, and a number as a float32.

    Single precision keeps the keys valid after a spreadsheet rounds the scores to 15 digits.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        names = [zlib.crc32(name.encode()) for name in column.cat.categories]
        return np.array([*names, 0], "<u4")[column.cat.codes]  # A blank has the code -1.
    values = column.to_numpy() + 0.0  # Adding 0.0 converts -0.0 to 0.0.
    return np.where(np.isnan(values), np.nan, values).astype("<f4").view("<u4")


def reject_plan_file(table: Table) -> None:
    """Reject a plan as a population or reference, because its rows were selected by score."""
    if KEY_COLUMN.is_in(table.header):
        raise InputError(
            f"{table.name} has the column {KEY_HEADER!r} of a plan, so it is not a random sample. "
            f"Give the whole population, and add --labels {table.name}."
        )


def mask_missing_labels(labels: pd.Series, classes: Sequence[Name]) -> pd.Series:
    """Set labels such as NA to missing, unless they are in `classes`."""
    unknown = set(labels.cat.categories) - set(classes)
    return labels.cat.remove_categories(
        [label for label in unknown if label.lower() in MISSING_VALUES]
    )


def locate_plan_rows(
    table: Table, rows: pd.DataFrame, keys: RowKeys, population_name: str
) -> np.ndarray:
    """Return the position in the population of each of a plan's `rows`, by its `key`."""
    texts = rows["key"].astype(object).fillna("")
    positions = np.array([keys.parse_key(text) for text in texts], np.int64)
    if len(rows) and (positions < 0).all() and texts.str.lower().str.fullmatch(_KEY_PATTERN).any():
        raise InputError(
            f"{table.name} was not planned from these scores of {population_name}. Give the "
            "population that plan was given, with the same rows in the same order, and the same "
            "scores."
        )
    if (positions < 0).any():
        line = rows.index[positions.argmin()]
        raise InputError(
            f"The {KEY_HEADER} {texts[line]!r:.60} at {table.format_location(line)} matches no "
            f"row of {population_name}. Restore it, or remove that row."
        )
    return positions


def validate_labels(
    table: Table, labels: pd.Series, positions: np.ndarray, classes: Sequence[Name]
) -> pd.DataFrame:
    """Return the `label` and `location` of each row of `table`, indexed by `positions`.

    Labels are checked against `classes`, if there are two or more.
    """
    if len(classes) > 1:
        for line, label in labels.dropna().drop_duplicates().items():
            remedy = f"Correct {table.format_location(line)}, or leave its label empty."
            encode_labels(Categories.from_column([label], "labels", 1), classes, remedy)
    locations = [table.format_location(line) for line in labels.index]
    return pd.DataFrame({"label": labels.to_numpy(object), "location": locations}, positions)


@dataclass(frozen=True)
class FileLabels:
    """All files' labels for the column `role`, indexed by unique, sorted population position."""

    role: str
    rows: pd.DataFrame

    @classmethod
    def from_files(cls, role: str, files: Sequence[pd.DataFrame]) -> FileLabels:
        rows = pd.concat(files).dropna().sort_index(kind="stable")
        is_duplicate = rows.index.duplicated()
        first = rows[~is_duplicate]
        for position, label, location in rows[is_duplicate].itertuples():
            _require_same_label(label, location, *first.loc[position])
        return cls(role, first)

    def merge_into(self, frame: pd.DataFrame, start: int, table: Table) -> pd.DataFrame:
        """Add the labels to `frame`, which holds the population's rows from position `start`."""
        rows = self.rows.loc[start : start + len(frame) - 1]
        offsets = rows.index.to_numpy() - start
        existing = (
            frame[self.role] if self.role in frame else pd.Series(None, frame.index, "category")
        )
        for (line, label), new in zip(existing.iloc[offsets].items(), rows.to_numpy(), strict=True):
            if pd.notna(label):
                _require_same_label(label, table.format_location(line), *new)
        labels = existing.cat.add_categories(
            sorted(set(rows["label"]) - set(existing.cat.categories))
        )
        labels.iloc[offsets] = rows["label"].to_numpy(object)
        return frame.assign(**{self.role: labels})


def _require_same_label(label: str, location: str, other: str, other_location: str) -> None:
    if is_binary([label, other]):
        categories = Categories.from_column([label, other], "labels", 2)
        is_same = np.ptp(encode_labels(categories, ("0", "1"))) == 0
    else:
        is_same = to_key(label) == to_key(other)
    if not is_same:
        raise InputError(
            f"One row has two labels: {other!r} at {other_location}, and {label!r} at {location}. "
            "Correct one, or blank it."
        )
