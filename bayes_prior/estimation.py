"""Estimation of the posterior distribution of the prevalence."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bayes_prior.errors import InputError
from bayes_prior.inference.nuts import DEFAULT_DRAW_COUNT
from bayes_prior.inference.program import import_function
from bayes_prior.inputs.columns import Column, Name, Table, require_choice
from bayes_prior.inputs.priors import Prior, read_beta_prior, read_dirichlet_prior
from bayes_prior.prevalence.equations import compute_softmax
from bayes_prior.prevalence.population_data import PopulationData, list_score_terms, read_population
from bayes_prior.prevalence.priors import DriftPrior
from bayes_prior.prevalence.specification import Specification
from bayes_prior.reference.fitting import Rate
from bayes_prior.reference.population import require_reference
from bayes_prior.reference.population_rows import Rows
from bayes_prior.reference.raters import format_stated_errors, read_stated_errors
from bayes_prior.reference.reference import Reference
from bayes_prior.results import posterior_checks
from bayes_prior.results.axis import build_group_axis, build_result_axis
from bayes_prior.results.check import Check
from bayes_prior.results.hints import list_hints
from bayes_prior.results.model_fit import fit_model
from bayes_prior.results.point import build_point_results
from bayes_prior.results.posterior import Posterior
from bayes_prior.results.posterior_fields import get_sample_shares, summarize_fit
from bayes_prior.results.provenance import Seed, build_audit_record, resolve_seed
from bayes_prior.results.sampling import SamplerSettings
from bayes_prior.results.summary import StatedPrior, get_concentrations
from bayes_prior.threads import limit_blas_threads

if TYPE_CHECKING:
    import pymc


_DEFAULT_ODDS = {
    "sample": "drifting",
    "population": "drifting",
    "published": "estimated",
    "given": "fixed",
}


@limit_blas_threads
def estimate(
    reference: Reference | None,
    new_scores: Column | Table,
    *,
    counts: Column = None,
    weights: Column = None,
    labels: Column | Table = None,
    label_weights: Column = None,
    label_sensitivity: Rate = None,
    label_specificity: Rate = None,
    positive: Name = None,
    by: Column = None,
    periods: Column = None,
    ids: Column = None,
    covariates: Table = None,
    versions: Column = None,
    prior: Prior = None,
    drift_prior: DriftPrior | None = None,
    odds: str | None = None,
    method: str = "nuts",
    draws: int | None = None,
    tune: int | None = None,
    target_accept: float | None = None,
    rng: Seed = None,
) -> Posterior:
    """Estimate the prevalence's posterior in a population with scores and few or no labels.

    Parameters
    ----------
    reference
        The source of the relative odds, f(score | negative) / f(score | positive). With None,
        `labels` alone determine how the scores relate to the classes.
    new_scores
        The population's scores or grades. A Dask array or column is reduced on its workers.
    counts
        The number of rows that each entry of `new_scores` represents.
    weights
        Sampling weights or exposures. Only their proportions affect the prevalence, so they never
        add information. For exposures, weight the reference too.
    labels
        The classes of some rows, with None or NaN in all the others. They may be chosen at random
        or by score, segment or period, in any proportions. A table has a column for each rater,
        and most of its entries may be empty. The raters' error rates are then estimated too.
    label_weights
        Inverse selection probabilities, for labelled rows that were selected by anything other than
        score, segment or period. The values of unlabelled rows are ignored.
    label_sensitivity, label_specificity
        How often a rater labels a positive, and a negative, correctly, in any form that
        `Reference.from_test` takes. Without them, one column of labels is taken as exact.
    positive
        Without a reference, the label of the class to count. Not needed for 0/1 or booleans.
    by
        Each row's segment. Segments' prevalences are partially pooled.
    periods
        Each row's period. The prevalence varies between periods, and may jump. Can be combined
        with `by`. Labels in earlier periods inform the concept drift of later ones.
    ids
        Each row's cluster identifier, if rows are not independent: a customer in many months, an
        author, or a prompt that two models answer.
    covariates
        Columns that are constant within each segment or period, such as a trend or a season. The
        groups' log odds are regressed on them: see `parameters["covariate_effect"]`.
    versions
        Each row's version of the classifier, with a reference from `Reference.from_versions`.
    prior
        A `scipy.stats.beta`, or an interval (low, high) that you are 95% sure of. For several
        classes, a `scipy.stats.dirichlet`. It applies to the first period's prevalence, averaged
        over segments in log odds. With drifting odds and a labelled sample as the reference, the
        default is centred on the reference's prevalence, and `drift_prior` sets its width.
        Otherwise the default is flat.
    drift_prior
        With drifting odds, the expected magnitude of each kind of shift. See `DriftPrior`.
    odds
        "drifting" allows that the relative odds have changed, and is the default with `labels` or a
        labelled sample as the reference. "estimated" assumes that only the prevalence has changed,
        includes the reference's sampling error, and is the default for `Reference.from_test`.
        "fixed" takes the relative odds as exact, and is the default otherwise.
    method
        "nuts", or "quadrature" for one population of two classes.
    draws, tune, target_accept
        For NUTS: the draws and the tuning steps in each of four chains, and the acceptance rate
        to aim for. Each model has its own defaults.
    rng
        A seed or a `numpy.random.Generator`. The same seed gives the same result.

    Returns
    -------
    Posterior

    Notes
    -----
    With fixed odds the likelihood is (3.1) of Tasche's The Law of Total Odds (2014). Without
    labels, its maximum is the root of (2.3). Every result also has the fixed-odds posterior as
    `fixed`, and that root as `total_odds`. docs/method.md describes the models.

    Examples
    --------
    >>> import bayes_prior as bp
    >>> known, new = bp.example("spam_reference"), bp.example("spam_population")
    >>> reference = bp.Reference.from_scores(known["score"], known["label"])
    >>> low, high = bp.estimate(reference, new["score"], rng=0).interval()
    >>> bool(low < new["label"].mean() < high)
    True
    """
    require_choice(method, "method", ("nuts", "quadrature"))
    rows = Rows(
        new_scores, counts, weights, labels, by, periods, label_weights, ids, covariates, versions
    )
    seed = resolve_seed(rng)
    class_count = 2 if reference is None else len(require_reference(reference).classes)
    if method == "quadrature" and (
        class_count > 2 or any(x is not None for x in (by, periods, versions))
    ):
        raise InputError(
            "Quadrature integrates over one prevalence. For segments, periods or several classes, "
            "use method='nuts'."
        )
    sampling = SamplerSettings(draws, tune, target_accept)
    stated_errors = read_stated_errors(label_sensitivity, label_specificity)
    population, stated_prior, specification = specify_model(
        reference, rows, prior, drift_prior, odds, positive, stated_errors
    )
    reference, generator = population.reference, np.random.default_rng(seed)
    audit = build_audit_record(
        "estimate",
        {"reference": reference.sha256, "new_scores": population.sha256},
        seed,
        *rows.optional_columns,
        columns=vars(rows),
        positive=None if positive is None else repr(positive),
        prior=stated_prior.tolist()
        if isinstance(stated_prior, np.ndarray)
        else stated_prior and stated_prior.source_code,
        **format_stated_errors(stated_errors),
        drift_prior=specification.drift_prior and f"bp.{specification.drift_prior!r}",
        odds=repr(specification.odds),
        method=repr(method),
        **sampling.overrides,
    )
    axis = build_result_axis(
        population.dimension, population.names, population.layout, reference.classes
    )
    total_odds, total_probability = build_point_results(reference, axis, population.points)
    fit = fit_model(specification, method, sampling, generator)
    summary_fields = summarize_fit(fit, specification, reference, axis, generator)

    _, low, high = summary_fields["prevalence"].compute_band()
    checks = {"mode_matches_root": posterior_checks.check_mode(specification), **fit.checks}
    checks |= posterior_checks.check_prior_shift(
        population,
        total_odds,
        get_sample_shares(reference, axis, len(population.likelihoods)),
        float((high - low).mean()) if specification.drift_prior else None,
    )
    if (specification.concentrations != 1).any():
        checks["prior_fit"] = _check_prior(specification, reference, generator)
    return Posterior(
        reference=reference,
        odds=specification.odds,
        prior=stated_prior,
        drift_prior=specification.drift_prior,
        counts=population.counts,
        likelihoods=population.likelihoods,
        score_terms=list_score_terms(population.binary_groups),
        total_odds=total_odds,
        total_probability=total_probability,
        label_positions=population.label_positions,
        hints=list_hints(population, specification.odds),
        checks=checks,
        audit=audit,
        statistics=fit.statistics,
        **summary_fields,
    )


def _check_prior(
    specification: Specification, reference: Reference, rng: np.random.Generator
) -> Check:
    """Refit under a flat prior, and compare the stated prior with that posterior.

    The comparison is of the first period's prevalence, averaged over segments in log odds.
    """
    alpha, counts = specification.concentrations, specification.counts
    is_exact = specification.odds == "fixed" and counts.labelled_shares.shape == (1, 2)
    flat_specification = replace(specification, alpha=np.ones(len(alpha)))
    sampling = SamplerSettings(DEFAULT_DRAW_COUNT)  # The check depends on the posterior's tail.
    fit = fit_model(flat_specification, "quadrature" if is_exact else "nuts", sampling, rng)
    log_typical = np.log(fit.prevalence[:, counts.period_indices == 0].clip(1e-300)).mean(axis=1)
    return posterior_checks.check_prior(alpha, compute_softmax(np, log_typical), reference.classes)


@limit_blas_threads
def build_model(
    reference: Reference | None,
    new_scores: Column | Table,
    *,
    prior: Prior = None,
    drift_prior: DriftPrior | None = None,
    odds: str | None = None,
    positive: Name = None,
    label_sensitivity: Rate = None,
    label_specificity: Rate = None,
    **columns: Column,
) -> "pymc.Model":  # noqa: UP037 - `inspect.signature` would evaluate it, and PyMC is not imported.
    """Build the PyMC model that `estimate` would sample, to inspect or extend.

    Parameters
    ----------
    reference, new_scores, prior, drift_prior, odds, positive, **columns
        As for `estimate`.
    label_sensitivity, label_specificity
        As for `estimate`.

    Returns
    -------
    pymc.Model
        The prevalence is `model["prevalence"]`. `Posterior.with_draws` accepts the model's draws.

    Examples
    --------
    >>> import bayes_prior as bp
    >>> bp.build_model(bp.Reference.from_prevalence(0.5), [0.1, 0.3, 0.9]).free_RVs
    [prevalence]
    """
    rows = Rows(new_scores, **columns)
    stated_errors = read_stated_errors(label_sensitivity, label_specificity)
    population, _, specification = specify_model(
        reference, rows, prior, drift_prior, odds, positive, stated_errors
    )
    groups = build_group_axis(population.dimension, population.names, population.layout)
    coords = {"class": population.reference.classes, "group": groups.distinct_labels}
    if ratings := population.counts.ratings:
        coords |= {"rater": ratings.rater_names, "verdict": coords["class"]}
    program = replace(specification.program, coords={k: v for k, v in coords.items() if v})
    model = program.build_model()
    import_function("prevalence.hierarchy.add_result_prevalence")(model, population.dimension)
    return model


def specify_model(
    reference: Reference | None,
    rows: Rows,
    prior: Prior,
    drift_prior: DriftPrior | None,
    odds: str | None,
    positive: Name,
    stated_errors: np.ndarray | None = None,
) -> tuple[PopulationData, StatedPrior, Specification]:
    """Check the arguments of `estimate`, read the rows, and choose the model and its priors."""
    if not isinstance(drift_prior, DriftPrior | None):
        message = f"drift_prior is {drift_prior!r:.60}. Give a bayes_prior.DriftPrior."
        raise InputError(message, parameter="drift_prior")
    if reference is None:
        if rows.labels is None or odds not in (None, "drifting"):
            raise InputError(
                "Without a reference, only labels can say what the scores mean. Give labels= and "
                "leave odds= out, or give a Reference, such as Reference.from_scores(...)."
            )
        odds = "drifting"
    elif positive is not None:
        raise InputError("positive= is for labels without a reference. Give it to the reference.")
    else:
        odds = _choose_odds(require_reference(reference), rows, odds)
    if drift_prior is not None and odds != "drifting":
        message = f"drift_prior needs odds='drifting', and the odds are {odds}. Leave it out."
        raise InputError(message, parameter="drift_prior")
    if odds == "fixed" and rows.label_weights is not None:
        raise InputError("Fixed odds take no label weights. Use odds='drifting'.")
    population = read_population(reference, rows, positive, stated_errors)
    reference, counts = population.reference, population.counts
    if odds == "fixed" and counts.ratings:
        raise InputError("Fixed odds take the labels as exact. For raters, use odds='drifting'.")
    if not (reference.is_labelled or counts.label_counts.any()):
        # Without a labelled reference, only labels can show drift, and no row has one.
        odds = "fixed"
    stated_prior: StatedPrior = None
    if prior is not None or odds != "drifting" or reference.origin != "sample":
        class_count = len(reference.classes)
        stated_prior = (
            read_beta_prior(prior) if class_count == 2 else read_dirichlet_prior(prior, class_count)
        )
    drift_prior = drift_prior or DriftPrior() if odds == "drifting" else None
    alpha = get_concentrations(stated_prior)
    return (
        population,
        stated_prior,
        Specification(counts, population.likelihoods, odds, alpha, drift_prior),
    )


def _choose_odds(reference: Reference, rows: Rows, odds: str | None) -> str:
    """Return the requested `odds` model, or else the default for the reference and the labels."""
    has_labels = rows.labels is not None
    if odds is None:
        return "drifting" if has_labels else _DEFAULT_ODDS[reference.origin]
    require_choice(odds, "odds", ("drifting", "estimated", "fixed"))
    if not (reference.is_labelled or odds == "fixed" or (odds == "drifting" and has_labels)):
        raise InputError(
            f"{odds.capitalize()} odds need a labelled reference. Use Reference.from_scores or "
            "Reference.from_grades, or odds='fixed'."
        )
    return odds
