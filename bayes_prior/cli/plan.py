"""The command `plan`, which chooses the rows to label."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from scipy.special import ndtri

from bayes_prior.cli import analyses
from bayes_prior.cli.estimate import fit_posterior, has_labels, has_reference, open_population
from bayes_prior.cli.files.writing import write_selected_rows
from bayes_prior.cli.inputs import Inputs
from bayes_prior.cli.outputs import SummaryAndWriter
from bayes_prior.cli.plan_labels import KEY_HEADER, LABEL_HEADER
from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import Name, format_names
from bayes_prior.prevalence.planning import MAX_LABELS, Plan
from bayes_prior.results.contrasts import NEWEST_PERIOD
from bayes_prior.results.posterior import Posterior

_MODEL_OPTIONS = ("by", "periods", "ids", "weights", "positive", "class_labels", "covariates")
"""Options that affect only a fit. `plan` rejects them if it draws a simple random sample."""


def run_plan(inputs: Inputs) -> SummaryAndWriter:
    options, rng = inputs.options, np.random.default_rng(inputs.options.seed)
    # Only the chosen rows are written, so the population need not fit the output's format.
    population = replace(open_population(inputs), output=None)
    keys, fields, width_remarks = population.keys, {}, []
    if has_reference(inputs) or has_labels(inputs):
        posterior = fit_posterior(inputs, population, "nuts")
        target = _read_plan_target(inputs, posterior)
        plan = posterior.plan(
            population.batches, options.budget, width=options.width, target=target, rng=options.seed
        )
        lines = [posterior.answer()]
        if not posterior.reliable:
            lines.insert(0, posterior.verdict)
        fields = {"prevalence": posterior.prevalence.to_dict(), "verdict": posterior.verdict}
        if target is not None:
            selections = options.change or [options.target]
            subject = "the change from " if options.change else "the prevalence in "
            width_remarks.append(
                f"That is the interval of {subject}{' to '.join(map(repr, selections))}."
            )
        elif posterior.axis.name:
            width_remarks.append("That is the mean width of the separate intervals.")
        if posterior.odds != "drifting" and not inputs.has_option("odds"):
            width_remarks.append(
                "With labels the odds may drift, so the interval can be wider than now."
            )
    else:
        inputs.reject_options("needs a reference or labels", *_MODEL_OPTIONS, "target", "change")
        plan = _plan_random_sample(keys.row_count, options.budget, options.width, rng)
        lines = [
            "Without a reference or labels the rows are drawn at random, and the width is that of "
            "the worst case, a prevalence of 50%."
        ]
    write = None
    if len(plan.rows):
        # Shuffling keeps the sample valid if only the first rows are labelled.
        order = rng.permutation(len(plan.rows))
        rows, headers = plan.rows[order], options.rater_columns or [LABEL_HEADER]
        assert plan.inclusion_probabilities is not None
        added = {
            KEY_HEADER: pa.array([keys.format_key(row) for row in rows.tolist()]),
            **dict.fromkeys(headers, pa.nulls(len(rows), pa.string())),
            "inclusion_probability": pa.array(plan.inclusion_probabilities[order]),
        }
        write = partial(write_selected_rows, reader=population.reader, rows=rows, added=added)
        lines += [
            " ".join([str(plan), *width_remarks]),
            f"Fill in the column{'s' * (len(headers) > 1)} {format_names(map(repr, headers))} of "
            f"{options.output}. Then run estimate or plan with the same population, and add "
            f"--labels {options.output}.",
        ]
    else:
        lines.append("The interval is narrow enough already, so no file was written.")
    return ("\n".join(lines), {"rows": len(plan.rows), "width": plan.width, **fields}), write


def _read_plan_target(inputs: Inputs, posterior: Posterior) -> Name:
    """Return the argument `target` of `Posterior.plan`, from --target or --change."""
    options, axis = inputs.options, posterior.group_axis
    if axis.name is None:
        inputs.reject_options("needs --by or --periods", "target", "change")
    if options.change:
        return analyses.compute_change(posterior, options.change)
    if options.target is None or (options.target == NEWEST_PERIOD and axis.name != "segment"):
        return options.target
    return analyses.parse_selection(axis, options.target, "--target")


def _plan_random_sample(
    row_count: int, budget: int | None, width: float | None, rng: np.random.Generator
) -> Plan:
    """Plan a simple random sample. Its width is the Wald 95% interval's at a prevalence of 0.5."""
    max_count, z_value = min(row_count, MAX_LABELS), float(ndtri(0.975))
    count = math.ceil((z_value / width) ** 2) if width else budget or 0
    if not 1 <= count <= max_count:
        raise InputError(
            f"The plan needs {count:,} rows, but must have from 1 to {max_count:,}. Give a "
            "--budget in that range."
        )
    return Plan(
        np.sort(rng.choice(row_count, count, replace=False)),
        min(z_value / count**0.5, 1),
        inclusion_probabilities=np.full(count, count / row_count),
    )
