"""Which plots apply to a result, and which segment, period or class a plot shows."""

import numpy as np

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import Categories, Name, to_key
from bayes_prior.ratings.calibration_result import Calibration
from bayes_prior.ratings.forecast_result import Backtest, Forecast
from bayes_prior.ratings.migrations import Migrations
from bayes_prior.ratings.validation_result import Validation
from bayes_prior.reference.grouping import CROSSED_DIMENSION
from bayes_prior.results.axis import Axis, ClassAxis, CrossedAxis
from bayes_prior.results.base import Result
from bayes_prior.results.distribution import Distribution
from bayes_prior.results.posterior import Posterior


def list_applicable_plots(result: object) -> list[str]:
    """The names in `bayes_prior.plots` that accept `result`."""
    if isinstance(result, Forecast):
        return ["forecast", "curve"]
    if isinstance(result, Backtest):
        return ["backtest"]
    if isinstance(result, Validation):
        return ["curve", *list_applicable_plots(result.migrations)]
    if isinstance(result, Migrations):
        return ["migrations"]
    if not isinstance(result, Posterior | Calibration):
        return []
    is_posterior, is_binary = isinstance(result, Posterior), len(result.reference.classes) == 2
    uses_mixture = isinstance(result, Posterior) and not result.all_labelled
    uses_mixture &= result.reference.origin != "population"
    is_applicable = {
        "posterior": is_posterior,
        "rank_segments": is_posterior and _count_segments(result.axis.groups) > 1,
        "periods": result.axis.groups.name in ("period", CROSSED_DIMENSION),
        "changes": is_posterior and len(result.axis.later_period_indices) > 0,
        "curve": result.reference.is_labelled or is_binary,
        "long_run": isinstance(result, Calibration) and result.long_run is not None,
        "pooled_roc": result.reference.segments is not None,
        "mixture": uses_mixture,
        "total_odds": uses_mixture and is_binary,
    }
    return [name for name, applies in is_applicable.items() if applies]


def _count_segments(axis: Axis) -> int:
    if isinstance(axis, CrossedAxis):
        return len(axis.segments)
    return len(set(axis.labels)) if axis.name == "segment" else 0


def list_distinct_labels(axis: Axis) -> tuple[Name, ...]:
    """The labels of `axis`, each with its classifier version if any group has several."""
    if isinstance(axis, ClassAxis) and axis.outer.has_mixed_versions:
        return ClassAxis.from_groups(Axis("group", axis.outer.distinct_labels), axis.classes).labels
    return axis.distinct_labels


def require_applicable_plot(name: str, result: object) -> None:
    """Raise `InputError` unless the plot `name` accepts `result`."""
    if not (names := list_applicable_plots(result)):
        raise InputError(
            f"result is a {type(result).__name__}, which cannot be plotted. Give the result of "
            "estimate, calibrate, forecast, backtest or validate."
        )
    if name not in names:
        raise InputError(
            f"plots.{name} does not apply to this result. Applicable plots: {', '.join(names)}."
        )


def get_score_plot_axis(result: Result) -> Axis:
    """Return the `Axis` that `group=` selects from in `curve` and `mixture`.

    It holds the classes if there are more than two, and otherwise any segments or periods.
    """
    if not isinstance(result, Posterior | Calibration):
        return Axis()
    return result.axis.class_axis if result.axis.class_axis.name else result.axis


def find_group_index(result: Result, axis: Axis, group: Name) -> int:
    """The index of `group` on `axis`: by default the largest segment or class, or last period."""
    if axis.name is None:
        if group is not None:
            raise InputError(
                f"group is {group!r}, but the result has no segments, periods or classes."
            )
        return 0
    if isinstance(group, tuple) or (group is not None and axis.class_axis.name):
        return int(axis.locate_label(group)[0])
    if group is not None:
        categories = Categories.from_column([group], "groups", 1)
        # A label alone selects the first of its versions, which has the most rows.
        keys = list(map(to_key, (*axis.labels, *axis.distinct_labels)))
        index = categories.locate_in(keys, axis.name, "Choose one of those.")[0]
        return keys.index(keys[index]) % len(axis.labels)
    if isinstance(axis, CrossedAxis) and isinstance(result, Posterior):
        segment_index = np.bincount(axis.pairs[0], result.weights).argmax()
        return int(np.flatnonzero(axis.pairs[0] == segment_index)[-1])
    if isinstance(result, Posterior):
        return result.featured_index % len(axis.labels)
    assert isinstance(result, Calibration)
    return int(get_group_weights(result).argmax())


def get_group_weights(result: Posterior | Calibration) -> np.ndarray:
    """Each segment's or period's weight in the population."""
    if isinstance(result, Posterior):
        return result.weights
    return np.array([profile.sum() for profile in result.population_counts])


def compute_group_band(result: Posterior, index: int) -> np.ndarray:
    """Return the median and 95% interval at `index`, without sorting the other groups' draws."""
    prevalence = result.prevalence
    return Distribution(prevalence.draws[:, [index]], grid=prevalence.grid).compute_band()[:, 0]


def select_first_version(result: Posterior) -> tuple[np.ndarray, np.ndarray]:
    """Return the groups' weights, and each class's median prevalence under those weights.

    A group whose version of the classifier differs from the first group's has the weight 0.
    """
    indices = result.counts.reference_indices
    weights = result.weights * (indices == indices[0])
    return weights, np.median(np.average(result.group_draws, 1, weights), axis=0)
