"""The draws of a fit: their likelihood check, their ArviZ groups, and `with_draws`."""

import warnings
from dataclasses import replace

import arviz
import numpy as np
import pymc as pm
import pytensor
import pytest
from model_checks import INTERPRETED
from samples import draw_class_scores

import bayes_prior as bp
from bayes_prior.results import model_fit
from bayes_prior.results.sampling import SamplerSettings

SPAM = bp.example("spam_population")
LABELS = SPAM["label"].where(SPAM.index < 150)


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"odds": "fixed"}, "densities"),
        ({"odds": "fixed", "by": SPAM.index % 2}, "densities"),
        ({"odds": "estimated"}, "row_counts"),
        ({"odds": "estimated"}, "reference_counts"),
        ({"labels": LABELS}, "label_counts"),
    ],
)
def test_sampling_reversed_data_fails_the_likelihood_check(
    spam_reference, monkeypatch, options, field
):
    sample_with_retries = model_fit.sample_with_retries

    def sample_reversed(program, *arguments, **settings):
        data = replace(program.data, **{field: getattr(program.data, field)[..., ::-1].copy()})
        return sample_with_retries(replace(program, data=data), *arguments, **settings)

    monkeypatch.setattr(model_fit, "sample_with_retries", sample_reversed)
    monkeypatch.setattr("bayes_prior.results.sampling._RETRY_THINNING_FACTORS", ())
    monkeypatch.setattr("bayes_prior.results.sampling._RETRY_TARGET_ACCEPTS", ())
    posterior = bp.estimate(spam_reference, SPAM["score"], rng=0, draws=100, tune=50, **options)
    check = posterior.checks["likelihood"]
    assert (check.passed, check.kind, posterior.reliable) == (False, "computation", False)


def test_the_sampler_records_its_settings(spam_posterior):
    figures = spam_posterior.checks["sampler"].figures
    assert figures["settings"].items() <= figures["attempts"][-1].items()


def test_predictive_counts_cover_the_observed_counts(spam_posterior):
    tree = spam_posterior.datatree
    observed, predicted = tree["observed_data"]["rows"], tree["posterior_predictive"]["rows"]
    assert observed.sum() == len(SPAM)
    errors = abs(predicted.mean(["chain", "draw"]) - observed)
    assert (errors <= 4 * predicted.std(["chain", "draw"]) + 1).all()


def sample_model(model):
    """Run PyMC's own NUTS on an interpreted graph, since compiling takes longer than sampling."""
    settings = {"chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}
    settings |= {"nuts_sampler": "pymc", "compile_kwargs": {"mode": INTERPRETED}}
    with warnings.catch_warnings(action="ignore"), pytensor.config.change_flags(mode=INTERPRETED):
        return pm.sample(200, tune=100, model=model, compute_convergence_checks=False, **settings)


def compute_mean_probability(posterior):
    return posterior.recalibrate(SPAM["score"])["probability"].mean()


def test_the_draws_of_an_extended_model_become_a_posterior(spam_reference, spam_posterior):
    options = {"new_scores": SPAM["score"], "odds": "fixed"}
    posterior = bp.estimate(spam_reference, **options, rng=0)
    with bp.build_model(spam_reference, **options) as model:
        pm.Binomial("survey", 3000, model["prevalence"], observed=390)
    trace = sample_model(model)
    extended = posterior.with_draws(trace)
    assert extended.median == pytest.approx(float(trace["posterior"]["prevalence"].median()))
    assert posterior.median + 0.01 < extended.median < 0.13
    assert compute_mean_probability(extended) > compute_mean_probability(posterior) + 0.005
    assert extended.audit.inputs.keys() - posterior.audit.inputs.keys() == {"trace"}
    with pytest.raises(bp.InputError, match="has no curve_slope"):
        spam_posterior.with_draws(trace)
    with pytest.raises(bp.InputError, match="no posterior draws"):
        posterior.with_draws(np.ones(5))


def test_other_draws_of_the_shift_model_move_the_share_and_the_rows(rng, spam_reference):
    posterior = bp.estimate(spam_reference, SPAM["score"], odds="estimated", rng=0)
    specification = replace(posterior.specification, alpha=np.array([2610.0, 390.0]))
    fit = model_fit.fit_model(specification, "nuts", SamplerSettings(), rng)
    draws = {**fit.draws, "prevalence": fit.prevalence[:, 0, 1]}
    chains = {name: x.reshape(4, -1, *x.shape[1:]) for name, x in draws.items()}
    updated = posterior.with_draws(arviz.from_dict({"posterior": chains}))
    assert updated.median == pytest.approx(np.median(draws["prevalence"]))
    assert updated.median > posterior.median + 0.01
    assert updated.share.median > posterior.share.median + 0.005
    assert compute_mean_probability(updated) > compute_mean_probability(posterior) + 0.005


def test_other_draws_of_several_classes_move_the_shares_and_the_rows(rng):
    reference = bp.Reference.from_prevalence([1 / 3] * 3)
    scores = draw_class_scores(rng, 500, [0.5, 0.35, 0.15])[0]
    posterior = bp.estimate(reference, scores, rng=0)
    other = bp.estimate(reference, scores, prior=[1, 1, 600], rng=0)
    updated = posterior.with_draws(other.datatree)
    np.testing.assert_allclose(updated.median, other.median)
    np.testing.assert_allclose(updated.share.median, other.share.median, atol=0.01)
    before, after = (x.recalibrate(scores)["probability"].mean() for x in (posterior, updated))
    assert after.iloc[2] > before.iloc[2] + 0.05
    binary = bp.estimate(bp.Reference.from_prevalence(0.5), [0.2], rng=0)
    with pytest.raises(bp.InputError, match="right shape"):
        posterior.with_draws(binary.datatree)
