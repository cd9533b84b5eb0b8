"""`datatree` against ArviZ's schema and functions, for each kind of sampled result."""

import warnings
from functools import cache

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from samples import draw_class_scores
from scipy import stats

import bayes_prior as bp

pytestmark = pytest.mark.usefixtures("_accept_short_chains")
KNOWN, NEW = bp.example("spam_reference"), bp.example("spam_population")
LABELS = NEW["label"].where(NEW.index < 100)
GROUPS = {"posterior", "sample_stats", "observed_data", "posterior_predictive", "log_likelihood"}
GROUPS |= {"log_prior", "prior", "prior_predictive"}


def fit_spam(**options):
    reference = bp.Reference.from_scores(KNOWN["score"], KNOWN["label"])
    return bp.estimate(reference, NEW["score"], draws=150, rng=0, **options)


def fit_classes(**options):
    rng = np.random.default_rng(0)
    reference = bp.Reference.from_scores(*draw_class_scores(rng, 600, [0.3, 0.3, 0.4]))
    scores, _ = draw_class_scores(rng, 600, [0.6, 0.3, 0.1])
    return bp.estimate(reference, scores, draws=150, rng=0, **options)


def fit_forecast():
    table = {"year": np.arange(2015, 2023).repeat(2), "grade": ["A", "B"] * 8, "obligors": 500}
    defaults = np.random.default_rng(0).binomial(500, [0.01, 0.05] * 8)
    history = {**table, "obligors": [500] * 16, "defaults": defaults}
    return bp.forecast(history, {"grade": ["A", "B"], "obligors": [400, 600]}, draws=150, rng=0)


FITS = {
    "default": fit_spam,
    "labels": lambda: fit_spam(labels=LABELS),
    "fixed odds": lambda: fit_spam(odds="fixed", prior=stats.beta(2, 8)),
    "given odds": lambda: bp.estimate(
        bp.Reference.from_prevalence(0.4), NEW["score"], draws=150, rng=0
    ),
    "raters and covariates": lambda: fit_spam(
        labels=np.column_stack([LABELS, LABELS]), periods=NEW.index % 3, covariates=NEW.index % 3
    ),
    "fixed odds in segments": lambda: fit_spam(odds="fixed", by=NEW.index % 2),
    "classes": lambda: fit_classes(odds="estimated"),
    "classes with fixed odds": lambda: fit_classes(odds="fixed"),
    "forecast": fit_forecast,
}


@cache
def get_result(name):
    return FITS[name]()


@pytest.mark.parametrize("name", FITS)
def test_the_tree_follows_the_schema(name):
    tree = get_result(name).datatree
    assert set(tree.children) == GROUPS
    assert set(tree["prior"].data_vars) == set(tree["posterior"].data_vars)
    assert {"lp", "tree_depth", "diverging", "energy"} <= set(tree["sample_stats"].data_vars)
    for group in tree.children.values():
        assert set(group.dims) <= set(group.coords)
        assert all(np.isfinite(x).all() for x in group.data_vars.values())
    for variable, observed in tree["observed_data"].data_vars.items():
        predicted = tree["posterior_predictive"][variable]
        assert observed.dtype.kind == predicted.dtype.kind == "i"
        assert predicted.shape == (4, 150, *observed.shape)
        errors = abs(predicted.mean(["chain", "draw"]) - observed)
        assert (errors <= 5 * predicted.std(["chain", "draw"]) + 2).all()


@pytest.mark.parametrize("name", FITS)
def test_arviz_accepts_the_tree(name):
    tree = get_result(name).datatree
    main = "default_rate" if name == "forecast" else "prevalence"
    with warnings.catch_warnings(action="ignore"):
        assert az.summary(tree, var_names=main)["r_hat"].astype(float).max() < 1.1
        diagnostics = az.diagnose(tree, return_diagnostics=True, show_diagnostics=False)[1]
        assert diagnostics["treedepth"]["n_max"] == 0
        assert -1000 < az.loo(tree).elpd < 0
        assert np.isfinite(az.psense(tree, var_names=main, group="likelihood")[main]).all()
        assert len(az.psense_summary(tree, var_names=main))
        plots = [az.plot_trace(tree, var_names=main), az.plot_prior_posterior(tree, var_names=main)]
        plots.append(az.plot_ppc_dist(tree, num_samples=5))
        if tree["observed_data"].get("rows", np.eye(2)).ndim == 1:
            plots.append(az.plot_ppc_interval(tree, var_names="rows"))
    assert all(plot.viz["figure"].item().axes for plot in plots)
    plt.close("all")


def test_the_log_densities_are_those_of_a_beta_and_the_mixture():
    posterior = get_result("fixed odds")
    tree = posterior.datatree
    p = tree["posterior"]["prevalence"].to_numpy()
    np.testing.assert_allclose(tree["log_prior"]["parameters"], stats.beta.logpdf(p, 2, 8))
    rows = posterior.reference.recalibrate(NEW["score"], prevalence=0.5)["probability"].to_numpy()
    expected = np.log(p[..., None] * rows + (1 - p[..., None]) * (1 - rows)).sum(axis=-1)
    assert np.ptp(tree["log_likelihood"]["rows"].sum("cell").to_numpy() - expected) < 1e-3
    assert stats.kstest(tree["prior"]["prevalence"][0], stats.beta(2, 8).cdf).pvalue > 0.001


def test_the_prior_is_centred_on_the_reference_and_ignores_the_labels():
    unlabelled, labelled = (
        get_result(x).datatree["prior"]["prevalence"] for x in ("default", "labels")
    )
    assert float(unlabelled.median()) == pytest.approx(KNOWN["label"].mean(), abs=0.03)
    np.testing.assert_allclose(
        labelled.quantile([0.25, 0.75]), unlabelled.quantile([0.25, 0.75]), atol=0.04
    )


def test_draws_that_are_not_markov_chains_form_one_sequence():
    tree = fit_spam(odds="fixed", method="quadrature").datatree
    assert tree["posterior"].sizes["chain"] == 1
    assert "sample_stats" not in tree


def test_a_loaded_result_has_the_same_tree(tmp_path):
    result = get_result("raters and covariates")
    result.save(tmp_path / "result.nc")
    assert bp.load(tmp_path / "result.nc").datatree.identical(result.datatree)
