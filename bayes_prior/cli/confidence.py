"""Conversion of confidences in the predicted class to probabilities of the positive class."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bayes_prior.cli.files import cells
from bayes_prior.cli.files.reading import Reader
from bayes_prior.cli.files.source import translate_read_errors
from bayes_prior.cli.files.table import Column, Table, normalize_header
from bayes_prior.cli.inputs import Inputs
from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import format_names, raise_for_invalid_rows
from bayes_prior.inputs.labels import parse_binary

_CLASS_INDICES_BY_NAME = {
    "positive": 1,
    "pos": 1,
    "label_1": 1,
    "negative": 0,
    "neg": 0,
    "label_0": 0,
}
_PREDICTION_HEADER = re.compile(r"(.*[ .])?(pred|predicted|prediction|yhat|y hat)([ .].*)?")
_CLASS_HEADER = re.compile(r"(.*[ .])?(label|class|sentiment|verdict|decision|category)")


def get_predicted_columns(inputs: Inputs) -> list[Column]:
    """Return the column of --predicted-column. In a file without it, scores are not converted."""
    names = tuple(vars(inputs.options)["predicted_column"] or ())
    return (
        [Column("predicted", names, "--predicted-column", "name", required=False)] if names else []
    )


def convert_confidence(inputs: Inputs, reader: Reader) -> Reader:
    """Return a reader that converts confidences to probabilities of the positive class.

    A *confidence* is the probability of the predicted class, as Hugging Face's pipelines return.
    Without --predicted-column, reject scores that appear to be such confidences.
    """
    kinds = {column.role: column.kind for column in reader.column_indices}
    if kinds.get("score") not in ("number", "score"):
        if "predicted" in kinds:
            inputs.reject_options("needs one column of numeric scores", "predicted_column")
        return reader
    if "predicted" in kinds:
        positive = inputs.options.positive and cells.normalize_name(inputs.options.positive)
        return replace(reader, transform=_ConfidenceConverter(reader.table, positive))
    scores = (values["score"].to_pandas().dropna() for values in reader.read_values())
    is_at_least_half = all(batch.between(0.5, 1).all() for batch in scores)
    if is_at_least_half and (header := _find_predicted_header(reader)):
        raise InputError(
            f"No score in {reader.table.name} is under 0.5, and column {header!r} looks like "
            "predicted classes, so the scores may be the confidence in those classes. Give "
            f"--predicted-column {header!r} to convert them. If they are probabilities of the "
            "positive class already, remove that column.",
            parameter="predicted_column",
        )
    return reader


def _parse_class_index(name: str) -> int | None:
    return _CLASS_INDICES_BY_NAME.get(name.casefold(), parse_binary(name))


def _find_predicted_header(reader: Reader) -> str | None:
    """Return the header of an unused binary column that appears to hold predicted classes."""
    table = reader.table
    unused = [
        index for index in range(len(table.header)) if index not in reader.column_indices.values()
    ]
    # The distinct values of each unused column, until it has more than two.
    values: dict[int, set[str]] = {index: set() for index in unused}
    with translate_read_errors(table.name):
        for batch in table.read_batches(unused, lambda _: None) if unused else ():
            for index in values.keys() & batch.cells.keys():
                distinct = cells.to_text(batch.cells[index]).unique()[:5].to_pylist()
                values[index] |= {cells.parse_label(cell).casefold() for cell in distinct} - {""}
            values = {index: names for index, names in values.items() if len(names) <= 2}
    for index, names in values.items():
        header, classes = normalize_header(table.header[index]), set(map(_parse_class_index, names))
        # Skip a column that is empty or has numbers other than 0 and 1. Also skip one with only
        # positive predictions, for which the confidence equals the probability.
        if (
            not names
            or classes == {1}
            or any(set(cells.parse_number(name).values()) - {0, 1} for name in names)
        ):
            continue
        # A column of 0 and 1 that is called label is more likely the true class.
        is_named_class = _CLASS_HEADER.fullmatch(header) and classes == {None}
        if (
            names <= _CLASS_INDICES_BY_NAME.keys()
            or is_named_class
            or _PREDICTION_HEADER.fullmatch(header)
        ):
            return table.header[index].strip()
    return None


@dataclass(frozen=True)
class _ConfidenceConverter:
    """Replaces `score` by 1 - `score` where the negative class is predicted."""

    table: Table
    positive: str | None
    negative_names: set[str] = field(default_factory=set)

    def __call__(self, frame: pd.DataFrame) -> pd.DataFrame:
        scores = frame["score"].to_numpy()
        with self.table.locate_errors(frame.index):
            remedy = "Leave out --predicted-column if they are probabilities of the positive class."
            raise_for_invalid_rows(
                (scores < 0.5) | (scores > 1), scores, "confidences", "outside 0.5 to 1", remedy
            )
        positives = [name for name in frame["predicted"].unique() if self._is_positive(name)]
        converted = np.where(frame["predicted"].isin(positives), scores, 1 - scores)
        return frame.drop(columns="predicted").assign(score=converted)

    def _is_positive(self, name: str) -> bool:
        value, positive = _parse_class_index(name), self.positive or "1"
        if value is not None and _parse_class_index(positive) is not None:
            return value == _parse_class_index(positive)
        if name.casefold() == positive.casefold():
            return True
        self.negative_names.add(name.casefold())
        if (
            len(self.negative_names) > 1
            or value is not None
            or _parse_class_index(positive) is not None
        ):
            raise InputError(
                f"The predicted classes of {self.table.name} include "
                f"{format_names(map(repr, sorted(self.negative_names)))}. Give two classes, and "
                "name the one to count with --positive.",
                parameter="positive",
            )
        return False
