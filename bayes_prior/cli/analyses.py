"""The results that `estimate` adds on request: changes, ranks, metrics and confidence intervals.

A *group* is a segment, a period or a pair of them.
"""

import math
from collections.abc import Iterator

import pandas as pd

from bayes_prior.cli.files.cells import normalize_name, parse_number
from bayes_prior.cli.inputs import Inputs
from bayes_prior.cli.outputs import Summary
from bayes_prior.cli.population import PopulationFile
from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import Name, format_names, to_key
from bayes_prior.plot_data.roots import insert_versions, tabulate_roots
from bayes_prior.results.axis import Axis, CrossedAxis
from bayes_prior.results.distribution import Change
from bayes_prior.results.formatting import format_probability, render_table
from bayes_prior.results.posterior import Posterior
from bayes_prior.results.threshold import DEFAULT_THRESHOLD

_MAX_PRINTED_ROW_COUNT = 60


def validate_analysis_options(inputs: Inputs) -> None:
    """Reject, before the fit, options that lack a required option or conflict with --weights."""
    options = inputs.options
    has_segments = inputs.has_option("by") or inputs.has_option("reference_by")
    if options.rank_segments and not has_segments:
        raise InputError("--rank-segments needs segments. Give --by COLUMN.")
    if not (options.rank_segments and inputs.has_option("periods")):
        inputs.reject_options("needs --rank-segments and --periods", "rank_periods")
    if not _is_metrics_requested(inputs):
        inputs.reject_options("needs --metrics", "metrics_scope", "metrics_class")
    elif inputs.has_option("weights"):
        raise InputError("Metrics give every row equal weight. Leave out --weights.")


def parse_selection(axis: Axis, text: str, option: str) -> Name:
    """Parse a name on `axis`, or a list of names, SEGMENT:PERIOD pairs and FIRST..LAST ranges."""
    if axis.name is None:
        raise InputError(f"{option} needs segments or periods. Give --by or --periods.")
    names, pairs = axis.labels, {}
    periods = axis.labels if axis.name == "period" else ()
    if isinstance(axis, CrossedAxis):
        names, periods = (*axis.segments, *axis.periods), axis.periods
        for segment, period in axis.pairs.T:
            pair = axis.segments[segment], periods[period]
            pairs[":".join(map(to_key, pair))] = pair
    names_by_key = pairs | {to_key(name): name for name in names}
    if normalize_name(text) in names_by_key:
        return names_by_key[normalize_name(text)]
    selected, period_keys = [], list(dict.fromkeys(map(to_key, periods)))
    for item in map(normalize_name, text.split(",")):
        bounds = [normalize_name(bound) for bound in item.split("..")]
        if item in names_by_key:
            selected.append(names_by_key[item])
        elif len(bounds) == 2 and set(bounds) <= set(period_keys):
            first, last = sorted(map(period_keys.index, bounds))
            selected += [names_by_key[key] for key in period_keys[first : last + 1]]
        else:
            raise InputError(
                f"{option} has {item!r:.60}, which is not in the population. Choose from "
                f"{format_names(map(repr, dict.fromkeys(map(to_key, names))), 40)}."
            )
    return selected


def compute_change(posterior: Posterior, texts: list[str]) -> Change:
    """Return the change in prevalence between the two selections in `texts`, from one --change."""
    start, end = (parse_selection(posterior.axis.groups, text, "--change") for text in texts)
    return posterior.change(start, end)


def summarize_analyses(
    inputs: Inputs, population: PopulationFile, posterior: Posterior
) -> Iterator[Summary]:
    """Yield the text and the JSON fields of each analysis that an option requests."""
    options = inputs.options
    if changes := [compute_change(posterior, texts) for texts in options.change or ()]:
        records = [
            {
                "start": change.start,
                "end": change.end,
                **change.to_dict(),
                "rise": change.probability_above(),
            }
            for change in changes
        ]
        yield "\n".join(map(repr, changes)), {"changes": records}
    if options.rank_segments:
        yield _summarize_ranks(posterior, options.rank_periods)
    if _is_metrics_requested(inputs):
        yield _summarize_metrics(inputs, population, posterior)
    if options.confidence_intervals:
        yield from _summarize_intervals(posterior)


def _is_metrics_requested(inputs: Inputs) -> bool:
    return inputs.options.metrics or inputs.has_option("threshold")


def _format_section(heading: str, table: pd.DataFrame) -> str:
    return f"{heading}\n{render_table(table, _MAX_PRINTED_ROW_COUNT)}"


def _summarize_ranks(posterior: Posterior, text: str | None) -> Summary:
    periods, axis = None, posterior.group_axis
    if text is not None and isinstance(axis, CrossedAxis):
        periods = parse_selection(Axis("period", axis.periods), text, "--rank-periods")
    ranks = posterior.rank_segments(periods=periods)
    printed = ranks.assign(probability_highest=ranks["probability_highest"].map(format_probability))
    heading = "Ranks by prevalence, with 95% intervals. Rank 1 is the highest."
    return _format_section(heading, printed), {"ranks": ranks}


def _parse_threshold(posterior: Posterior, text: str | None) -> Name:
    if text is None:
        return DEFAULT_THRESHOLD
    if names := posterior.reference.grades or posterior.reference.predictions:
        if normalize_name(text).casefold() not in (to_key(name).casefold() for name in names):
            raise InputError(f"--threshold is {text!r:.60}. Choose from {format_names(names, 40)}.")
        return normalize_name(text)
    if not math.isfinite(value := parse_number(text).get(".", math.nan)):
        raise InputError(f"--threshold is {text!r:.60}. Give one score, such as 0.5.")
    return value


def _summarize_metrics(inputs: Inputs, population: PopulationFile, posterior: Posterior) -> Summary:
    options, is_binary = inputs.options, posterior.class_count == 2
    if is_binary:
        inputs.reject_options("is for three classes or more", "metrics_class")
    else:
        inputs.reject_options("is for two classes; use --metrics", "threshold")
    threshold = _parse_threshold(posterior, options.threshold)
    rows = population.read_all_rows()
    metrics = posterior.compute_metrics(
        rows.scores,
        threshold,
        counts=rows.counts,
        labels=rows.labels,
        by=rows.by,
        periods=rows.periods,
        versions=rows.versions,
        scope=options.metrics_scope or "group",
        positive=options.metrics_class and normalize_name(options.metrics_class),
    )
    printed = metrics.map("{:.3f}".format, na_action="ignore")
    if options.metrics_scope in (None, "group", posterior.group_axis.name):
        metrics, printed = (
            insert_versions(table, posterior.group_axis) for table in (metrics, printed)
        )
    heading = "Metrics" + f" at the threshold {threshold}" * is_binary + ", with 95% intervals."
    fields = {"metrics": metrics, "threshold": threshold if is_binary else None}
    return _format_section(heading, printed), fields


def _summarize_intervals(posterior: Posterior) -> Iterator[Summary]:
    if posterior.reference.origin != "population":
        roots = tabulate_roots(posterior.total_odds)
        heading = "The total-odds root, with its 95% confidence interval under prior shift alone."
        yield _format_section(heading, roots), {"root_intervals": roots}
    if posterior.labels and not posterior.counts.ratings:
        intervals = insert_versions(posterior.compute_label_intervals(), posterior.group_axis)
        heading = "95% confidence intervals from the labels, assuming that no label is wrong."
        yield _format_section(heading, intervals), {"label_intervals": intervals}
