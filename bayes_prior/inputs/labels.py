"""Class labels, the positive class, and hard predictions such as PASS or FAIL."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayes_prior.errors import InputError
from bayes_prior.inputs import columns
from bayes_prior.inputs.columns import Categories, Column, Name, Table, format_names, to_key

_UNKNOWN_LABEL_REMEDY = "Leave the label empty where it is not known."
_BINARY_SPELLINGS = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1, "n": 0, "y": 1}


def resolve_binary_classes(labels: Categories, positive: Name) -> tuple[str, str]:
    """Return the names of the negative and the positive class."""
    names = [to_key(name) for name in labels.names]
    is_yes_no = sorted(name[0].lower() for name in names) == ["n", "y"]
    if len(names) > 2 and not is_binary(names):
        raise InputError(
            f"The labels hold {len(names):,} classes ({format_names(names)}) for one column of "
            "scores. Give two classes, or one column of probabilities per class."
        )
    if positive is None:
        if is_binary(names):
            return "0", "1"
        if len(names) == 2:
            raise InputError(
                f"The labels are {names[0]!r} and {names[1]!r}, and either could be the class of "
                "interest. Name it with positive= (--positive on the command line).",
                parameter="positive",
            )
    elif is_binary([*names, to_key(positive)]) and not (is_yes_no and to_key(positive) in names):
        return ("0", "1") if parse_binary(positive) else ("1", "0")
    elif len(names) == 2 or is_binary(names):
        if to_key(positive) not in names:
            raise InputError(
                f"positive is {positive!r}. Choose {' or '.join(map(repr, names))}.",
                parameter="positive",
            )
        return names[1 - names.index(to_key(positive))], to_key(positive)
    raise InputError(f"The reference has one class only ({names[0]!r}). It needs rows of both.")


def encode_labels(
    labels: Categories, classes: Sequence[Name], remedy: str = _UNKNOWN_LABEL_REMEDY
) -> np.ndarray:
    """Return each row's index in `classes`, or -1 if it has no label."""
    by_value = {parse_binary(name): name for name in classes}
    if len(classes) == 2 and set(by_value) == {0, 1}:
        names = [by_value.get(parse_binary(name), name) for name in labels.names]
        labels = Categories(labels.codes, names)
    return labels.locate_in(classes, "label", remedy)


def is_binary(names: list[str]) -> bool:
    """Return whether every name is a spelling of 0 or 1."""
    return None not in map(parse_binary, names)


def parse_binary(label: Name) -> int | None:
    """Return 0 or 1 for a label such as 1.00, True, Yes or N, and None for any other."""
    return _BINARY_SPELLINGS.get(re.sub(r"(?<=\d)\.0*$", "", to_key(label).lower()))


def is_multiclass_prediction(scores: Column | Table, labels: Categories) -> bool:
    """Return whether `scores` is one column of predicted classes, with more than two classes."""
    values, classes = columns.read_array(scores, "scores"), [to_key(name) for name in labels.names]
    if values.ndim > 1 or len(classes) < 3 or is_binary(classes):
        return False
    return values.dtype.kind not in "biuf" or set(map(to_key, pd.unique(values))) <= set(classes)
