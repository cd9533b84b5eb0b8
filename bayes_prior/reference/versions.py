"""Versions of a classifier, each with its own reference, in one population.

A segment or period that has rows of several versions becomes one group for each version. Those
groups are 0 steps apart in time, so the model gives them the same effects.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import Categories, Column, Name, format_names
from bayes_prior.inputs.hashing import hash_values
from bayes_prior.inputs.limits import check_limit
from bayes_prior.reference.grouping import read_groups

_WHOLE_POPULATION = "all"
_SHARED_FIELDS = ("classes", "predictions", "headers")


class VersionedName(NamedTuple):
    """The name of the rows of one version within a segment or period."""

    group: Name
    version: Name


def merge_versions(references: Mapping[Name, Any]) -> dict[str, Any]:
    """Return the fields of one `Reference` that has the odds of all `references`."""
    if not isinstance(references, Mapping) or not references:
        raise InputError("Give a dict that maps each version's name to its Reference.")
    first = next(iter(references.values()))
    for name, reference in references.items():
        is_sample = getattr(reference, "origin", None) == "sample"
        if not is_sample or len(reference.odds) > 1 or reference.combiner:
            raise InputError(
                f"The reference of version {name} must come from Reference.from_scores, without "
                "by=, or from Reference.from_grades."
            )
        if differing := [
            x for x in (*_SHARED_FIELDS, "grades") if getattr(reference, x) != getattr(first, x)
        ]:
            raise InputError(
                f"The reference of version {name} differs from the first in its "
                f"{format_names(differing)}. Give every version the same ones, in the same order."
            )
    odds = [reference.odds[0] for reference in references.values()]
    if any(reference.has_unscored_cell for reference in references.values()):
        odds = [x.add_unscored_cell() for x in odds]
    return {
        "odds": tuple(odds),
        "versions": tuple(references),
        "sha256": hash_values([(name, x.sha256) for name, x in references.items()]),
        "failure_codes": tuple(
            sorted({code for x in references.values() for code in x.failure_codes})
        ),
        **{name: getattr(first, name) for name in _SHARED_FIELDS},
    }


def read_versioned_groups(
    by: Column, periods: Column, versions: Column, row_count: int
) -> tuple[str | None, Categories]:
    """Like `read_groups`. With `versions`, each name is a `VersionedName`."""
    dimension, groups = read_groups(by, periods, row_count)
    if versions is None:
        return dimension, groups
    categories = Categories.from_column(versions, "versions", row_count)
    check_limit("versions", version_count := len(categories.names))
    used, codes = np.unique(groups.codes * version_count + categories.codes, return_inverse=True)
    check_limit("groups", len(used))
    group_names = groups.names if dimension else [_WHOLE_POPULATION]
    names: list[Name] = [
        VersionedName(group_names[code // version_count], categories.names[code % version_count])
        for code in used
    ]
    return dimension or "segment", Categories(codes, names)


def split_versions(names: Sequence[Name]) -> tuple[list[Name], tuple[Name, ...]]:
    """Return the groups' names without their versions, and the versions, if there are any."""
    if not (names and isinstance(names[0], VersionedName)):
        return list(names), ()
    return [name.group for name in names], tuple(name.version for name in names)
