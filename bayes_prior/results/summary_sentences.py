"""Sentences of a posterior's printed summary."""

from collections.abc import Iterator, Mapping

import numpy as np

from bayes_prior.inputs.columns import Name
from bayes_prior.printing import format_count
from bayes_prior.reference.count_table import CountTable
from bayes_prior.results.axis import Axis, CrossedAxis
from bayes_prior.results.check import Check
from bayes_prior.results.formatting import format_p_value, format_percent

PRIOR_SHIFT_CHECKS = ("mixture_fit", "overlap", "audit")
_MAX_LISTED_EFFECTS = 12


def describe_groups(axis: Axis) -> str:
    """Return a phrase such as " over 3 segments", or "" for one population."""
    if axis.name is None:
        return ""
    sizes = {axis.name: len(set(axis.labels))}
    if isinstance(axis, CrossedAxis):
        sizes = {"segment": len(axis.segments), "period": len(axis.periods)}
    return " over " + " and ".join(format_count(size, name) for name, size in sizes.items())


def describe_drift(checks: Mapping[str, Check]) -> str:
    """State whether the checks of prior shift detected drift."""
    shift_checks = [checks[name] for name in PRIOR_SHIFT_CHECKS if name in checks]
    if failures := [check.message for check in shift_checks if not check.passed]:
        return " ".join(["Drift was detected, and the interval allows for it.", *failures])
    figures = checks["mixture_fit"].figures if "mixture_fit" in checks else {}
    p_value = f" ({format_p_value(figures['p_value'])})" if figures.get("df") else ""
    return (
        f"No drift was detected{p_value}. The interval includes a prior allowance for "
        "undetectable drift."
    )


def describe_width(
    width_parts: np.ndarray, axis: Axis, *, has_labels: bool, has_future_outcomes: bool
) -> str:
    """State the sources of the interval's width, and what would reduce it most."""
    points = 100 * width_parts
    sources = ["sampling error", "reference error", "unlabelled rows" if has_labels else "drift"]
    digits = max(0, 2 - int(np.floor(np.log10(max(points.sum(), 1e-9)))))
    listed = ", ".join(
        f"{name} {part:.{digits}f}" for name, part in zip(sources, points, strict=True) if part
    )
    labels = "More labels" if has_labels else "Labels on some rows"
    remedies = [
        "More rows would narrow it most.",
        "A larger reference would narrow it most.",
        "More rows cannot narrow the part that is due to drift."
        if has_future_outcomes
        else f"{labels} would narrow it most; plan selects them.",
    ]
    subject = "Mean interval width" if axis.name else "Interval width"
    return f"{subject}: {points.sum():.{digits}f} points ({listed}). {remedies[points.argmax()]}"


def describe_optional_inputs(
    counts: CountTable, parameters: Mapping[str, np.ndarray], classes: tuple[Name, ...]
) -> Iterator[str]:
    """Yield sentences on the rows without a score, the raters and the covariates, if any."""
    if counts.unscored_counts.any():
        shares = counts.unscored_counts.sum(axis=1) / counts.row_counts.sum(axis=1)
        row_count = round(shares @ counts.row_totals)
        yield (
            f"No score or verdict: {format_count(row_count, 'row')}. They stay in the population, "
            "and only labels, or such rows in the reference, give information on their classes."
        )
    if counts.ratings:
        accuracy = np.median(parameters["rater_accuracy"], axis=0)
        ranges = (
            " to ".join(dict.fromkeys(map(format_percent, (x.min(), x.max()))))
            + f" of class “{name}”"
            for name, x in zip(classes[:_MAX_LISTED_EFFECTS], accuracy.T, strict=False)
        )
        listed = ", and ".join(ranges)
        yield f"The interval allows for raters' errors. The raters correctly label {listed}."
    if counts.covariates:
        bands = np.quantile(parameters["covariate_effect"], [0.5, 0.025, 0.975], axis=0)
        subjects = [f" of class “{name}”" for name in classes] if len(classes) > 2 else [""]
        names = [(subject, name) for subject in subjects for name in counts.covariates.names]
        for (subject, name), band in zip(
            names[:_MAX_LISTED_EFFECTS], bands.reshape(3, -1).T, strict=False
        ):
            yield (
                "One unit of {} changes the log odds{} by {:+.3g} "
                "(95% interval {:+.3g} to {:+.3g})."
            ).format(name, subject, *band)
