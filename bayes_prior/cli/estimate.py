"""The command `estimate`. `plan` shares its fit."""

from dataclasses import replace
from functools import partial

import bayes_prior as bp
from bayes_prior.cli import analyses
from bayes_prior.cli.files.cells import normalize_name
from bayes_prior.cli.inputs import Inputs
from bayes_prior.cli.label_files import read_label_files
from bayes_prior.cli.outputs import CommandResult
from bayes_prior.cli.population import PopulationFile
from bayes_prior.cli.references import read_reference
from bayes_prior.errors import InputError
from bayes_prior.inputs.priors import BetaPrior
from bayes_prior.results.posterior import Posterior

_REFERENCE_OPTIONS = ("reference", "reference_prevalence", "sensitivity", "specificity")


def run_estimate(inputs: Inputs) -> CommandResult:
    if not (has_reference(inputs) or has_labels(inputs)):
        raise InputError(
            "Give --reference FILE, --reference-prevalence, --sensitivity and --specificity, or "
            "--relative-odds. Or give some rows' labels, with --audit-labels or --labels."
        )
    analyses.validate_analysis_options(inputs)
    population = open_population(inputs)
    result = fit_posterior(inputs, population, inputs.options.method)
    return CommandResult(
        result,
        partial(population.write_output, result=result),
        analyses.summarize_analyses(inputs, population, result),
    )


def has_reference(inputs: Inputs) -> bool:
    return inputs.options.relative_odds or any(map(inputs.has_option, _REFERENCE_OPTIONS))


def has_labels(inputs: Inputs) -> bool:
    return any(map(inputs.has_option, ("audit_labels", "labels", "rater_columns")))


def open_population(inputs: Inputs) -> PopulationFile:
    """Open the population with its reference, if any, and the labels from --labels."""
    if not inputs.has_option("labels"):
        inputs.reject_options("needs --labels FILE", "join_on")
    if not has_labels(inputs):
        inputs.reject_options("needs labels", "label_sensitivity", "label_specificity")
    if not has_labels(inputs) or (inputs.has_option("labels") and not inputs.has_option("join_on")):
        inputs.reject_options(
            "needs labels that are not from a plan: planned rows need no weights", "label_weights"
        )
    reference = None
    if has_reference(inputs):
        reference = read_reference(inputs)
    else:
        inputs.reject_options("needs --reference FILE", "reference_by", "smoother", "versions")
    population = PopulationFile.from_inputs(inputs, reference)
    if not inputs.has_option("labels"):
        return population
    return replace(population, file_labels=read_label_files(inputs, population))


def fit_posterior(inputs: Inputs, population: PopulationFile, method: str) -> Posterior:
    options = inputs.options
    if population.is_multiclass:
        inputs.reject_options("is for two classes", "prior", "prior_beta")
    else:
        inputs.reject_options("is for three classes or more", "prior_dirichlet")
    if method == "quadrature":
        inputs.reject_options(
            "is for NUTS, and this fit uses quadrature", "draws", "tune", "target_accept"
        )
    prior = BetaPrior(*options.prior_beta) if options.prior_beta else options.prior
    positive = options.positive if population.reference is None else None
    posterior: Posterior = population.fit_model(
        bp.estimate,
        positive=positive and normalize_name(positive),
        prior=prior or options.prior_dirichlet,
        drift_prior=None if options.drift_prior is None else bp.DriftPrior(**options.drift_prior),
        label_sensitivity=options.label_sensitivity,
        label_specificity=options.label_specificity,
        odds=options.odds,
        method=method,
        **inputs.get_sampler_options(),
        rng=options.seed,
    )
    if inputs.has_option("score_columns") and not posterior.reference.combiner:
        raise InputError(
            "In most rows --score-columns add up to 1, so they are one classifier's class "
            "probabilities. Give them as --class-columns or, for two classes, give the positive "
            "class's as --score-column."
        )
    return posterior
