"""Comparisons between sets of segments, periods or classes.

A *selection* is one name or a collection of names, as `Posterior.change` takes them.
`bayes_prior.results` defines *group*.
"""

from collections.abc import Set

import numpy as np
import pandas as pd

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import Name, group_rows, read_fraction, to_key
from bayes_prior.results.axis import Axis, ClassAxis, CrossedAxis
from bayes_prior.results.distribution import Change
from bayes_prior.results.summary import PosteriorSummary

NEWEST_PERIOD = "newest"


def read_selection(selection: Name) -> Name:
    """Return a collection of names as a list, and one name, which may be a tuple, unchanged."""
    if isinstance(selection, Set):
        return sorted(selection, key=to_key)
    if isinstance(selection, tuple) or not pd.api.types.is_list_like(selection):
        return selection
    return pd.Index(list(selection), tupleize_cols=False).tolist()


def locate_selection(axis: Axis, selection: Name) -> np.ndarray:
    """Return the distinct indices on `axis` of one name, or of a collection of names."""
    names = read_selection(selection)
    if not isinstance(names, list) or (isinstance(axis, CrossedAxis) and axis.is_pair(names)):
        return axis.locate_label(names)
    if not names:
        raise InputError("A set of segments or periods is empty. Give at least one name.")
    return np.unique(np.concatenate([axis.locate_label(name) for name in names]))


def _compute_coefficients(posterior: PosteriorSummary, indices: np.ndarray) -> np.ndarray:
    """The coefficients that average the groups at `indices` by size, or add up those classes."""
    is_selected = np.isin(np.arange(len(posterior.axis.groups.labels)), indices)
    if posterior.group_axis.name is None:
        return 1.0 * is_selected
    return is_selected * posterior.weights / posterior.weights[indices].sum()


def _compute_contrast(posterior: PosteriorSummary, start: Name, end: Name) -> np.ndarray:
    before, after = (
        _compute_coefficients(posterior, locate_selection(posterior.axis.groups, selection))
        for selection in (start, end)
    )
    return after - before


def compute_change(posterior: PosteriorSummary, start: Name, end: Name) -> Change:
    if posterior.axis.name is None:
        raise InputError("A change needs two periods or segments. Fit with periods= or by=.")
    start, end = read_selection(start), read_selection(end)
    contrast, draws = _compute_contrast(posterior, start, end), posterior.prevalence.draws
    indices = np.flatnonzero(contrast)
    changes = contrast[indices] @ draws.reshape(len(draws), len(contrast), -1)[:, indices]
    return Change(changes, posterior.axis.class_axis, start=start, end=end)


def average_versions(posterior: PosteriorSummary) -> np.ndarray:
    """Return `group_draws`, with the weighted mean over the versions in a segment and period."""
    draws, axis = posterior.group_draws, posterior.group_axis
    if not axis.has_mixed_versions:
        return draws
    draws, codes = draws.copy(), pd.factorize(pd.Index(axis.labels, tupleize_cols=False))[0]
    for _, members in group_rows(codes):
        weights = posterior.weights[members]
        draws[:, members] = np.average(draws[:, members], 1, weights, keepdims=True)
    return draws


def read_plan_target(posterior: PosteriorSummary, target: Name) -> np.ndarray | None:
    """Return each group's coefficient in the `target` of `Posterior.plan`, if it is not None."""
    if target is None:
        return None
    if (axis := posterior.group_axis).name is None:
        message = "target= needs segments or periods. Fit with by= or periods=, or leave it out."
        raise InputError(message, parameter="target")
    if isinstance(target, Change):
        if not (contrast := _compute_contrast(posterior, target.start, target.end)).any():
            message = "The start and the end of target are the same rows. Give two different sets."
            raise InputError(message, parameter="target")
        return contrast
    if isinstance(target, str) and target == NEWEST_PERIOD and axis.name != "segment":
        periods = posterior.counts.period_indices
        return _compute_coefficients(posterior, np.flatnonzero(periods == periods.max()))
    return _compute_coefficients(posterior, locate_selection(axis, target))


def rank_segments(posterior: PosteriorSummary, level: float, periods: Name) -> pd.DataFrame:
    axis, draws = posterior.group_axis, posterior.group_draws
    tail = (1 - read_fraction(level, "level")) / 2
    if axis.name in (None, "period"):
        raise InputError("rank_segments() needs segments. Fit with by=.")
    if isinstance(axis, CrossedAxis):
        weights, (segments, period_indices) = posterior.weights, axis.pairs
        if periods is not None:
            selected = locate_selection(Axis("period", axis.periods), periods)
            weights = weights * np.isin(period_indices, selected)
        present = np.unique(segments[weights > 0])
        members = (segments == segment for segment in present)
        draws = np.stack([np.average(draws[:, x], 1, weights[x]) for x in members], axis=1)
        axis = Axis("segment", tuple(axis.segments[index] for index in present))
    elif periods is not None:
        message = "periods= needs a fit with both by= and periods=. Leave it out."
        raise InputError(message, parameter="periods")
    elif axis.has_mixed_versions:
        is_first = ~axis.index.duplicated()
        draws = average_versions(posterior)[:, is_first]
        axis = Axis("segment", tuple(axis.index[is_first]))
    ranks = 1 + np.argsort(np.argsort(-draws, axis=1), axis=1)
    is_highest = draws == draws.max(axis=1, keepdims=True)
    low, high = np.quantile(ranks, [tail, 1 - tail], axis=0, method="inverted_cdf").astype(int)
    table = {
        "probability_highest": (is_highest / is_highest.sum(axis=1, keepdims=True)).mean(axis=0),
        "rank_low": low,
        "rank_high": high,
    }
    if posterior.class_count > 2:
        axis = ClassAxis.from_groups(axis, posterior.reference.classes)
    return pd.DataFrame({name: values.ravel() for name, values in table.items()}, axis.index)
