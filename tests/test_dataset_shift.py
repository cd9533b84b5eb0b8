"""The dataset-shift model: its distributions, its reparameterization and its special cases."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from model_checks import INTERPRETED, assert_density_matches_pymc
from scipy import stats
from scipy.special import expit, softmax

import bayes_prior as bp
from bayes_prior.cli import main
from bayes_prior.estimation import specify_model
from bayes_prior.inference.nuts import sample_nuts
from bayes_prior.prevalence.distributions import observe_dirichlet_multinomial
from bayes_prior.prevalence.equations import compute_concentration
from bayes_prior.prevalence.programs import build_shift_program
from bayes_prior.reference.population_rows import Rows

CARD_DIRECTORY = Path(__file__).parents[1] / "models" / "dataset_shift"
CASES = {
    "one population": {},
    "no drift": {"odds": "estimated", "labels": True},
    "segments, labels and a prior": {"by": True, "labels": True, "prior": (0.1, 0.5)},
    "segments and periods": {"by": True, "periods": True},
    "three classes in periods": {"class_count": 3, "periods": True, "labels": True},
    "no reference": {"has_reference": False, "labels": True},
}


def build_arguments(class_count=2, has_reference=True, **options):
    """A reference and 360 rows. A column that is True in `options` is simulated."""
    rng = np.random.default_rng(0)
    truth = rng.integers(class_count, size=860)
    scores = softmax(rng.normal(size=(860, class_count)) + 1.5 * np.eye(class_count)[truth], 1)
    reference = bp.Reference.from_scores(scores[:500], truth[:500]) if has_reference else None
    columns = {
        "by": np.arange(360) % 2,
        "periods": np.array([1, 2, 4])[np.arange(360) % 3],
        "labels": np.where(np.arange(360) < 50, truth[500:], np.nan),
    }
    return reference, scores[500:], options | {x: columns[x] for x in options.keys() & columns}


def build_specification(**case):
    reference, scores, options = build_arguments(**case)
    prior, odds = options.pop("prior", None), options.pop("odds", None)
    return specify_model(reference, Rows(scores, **options), prior, None, odds, None)[2]


@pytest.mark.parametrize("concentration", [1e-3, 0.7, 40, 1e5])
def test_dirichlet_multinomial_matches_scipy(concentration):
    counts, alpha = np.array([[0.0, 3, 250, 1]]), concentration * np.array([0.1, 0.2, 0.6, 0.1])
    with pm.Model(coords={"g": [0], "j": range(counts.size)}):
        variable = observe_dirichlet_multinomial("x", alpha[None], pt.constant(counts), ("g", "j"))
    expected = stats.dirichlet_multinomial.logpmf(counts[0], alpha, 254)
    assert pm.logp(variable, counts).eval(mode=INTERPRETED)[0] == pytest.approx(expected, abs=1e-6)


def test_dirichlet_multinomial_without_drift_is_multinomial():
    counts, shares = np.array([[5.0, 0, 995]]), np.array([[0.01, 0.001, 0.989]])
    with pm.Model(coords={"g": [0], "j": range(counts.size)}):
        alpha = compute_concentration(3, 0) * shares
        variable = observe_dirichlet_multinomial("x", alpha, pt.constant(counts), ("g", "j"))
    expected = stats.multinomial.logpmf(counts[0], 1000, shares[0])
    assert pm.logp(variable, counts).eval(mode=INTERPRETED)[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_model_can_be_simulated(name):
    reference, scores, options = build_arguments(**CASES[name])
    model = bp.build_model(reference, scores, **options)
    assert not model.potentials
    with pytensor.config.change_flags(mode=INTERPRETED):
        tree = pm.sample_prior_predictive(
            5, model, random_seed=0, compile_kwargs={"mode": INTERPRETED}
        )
    assert ((tree["prior"]["prevalence"] >= 0) & (tree["prior"]["prevalence"] <= 1)).all()
    for variable in ("reference_rows", "rows", "labels"):
        simulated, observed = (
            tree[x][variable].to_numpy() for x in ("prior_predictive", "observed_data")
        )
        np.testing.assert_allclose(simulated.sum(axis=-1)[0, 0], observed.sum(axis=-1))
    assert np.ptp(tree["prior_predictive"]["rows"].to_numpy(), axis=1).any()


@pytest.mark.parametrize("name", ["one population", "segments, labels and a prior"])
def test_nuts_samples_the_density_of_the_pymc_model(name):
    assert_density_matches_pymc(build_specification(**CASES[name]).program, points=1)


@pytest.mark.parametrize(
    "name", ["one population", "segments and periods", "three classes in periods"]
)
def test_the_reparameterization_keeps_the_prior(name):
    """Without data the model is its prior, whatever data the coordinates were chosen for.

    So the density in the coordinates is normalized. A wrong Jacobian or auxiliary density would
    move the draws away from the standard normals of the model.
    """
    data = build_specification(**CASES[name]).shift_data
    weak = {x: getattr(data, x) / 100 for x in ("reference_counts", "row_counts", "label_counts")}
    program = build_shift_program(replace(data, **weak))
    no_counts = {x: 0 * values for x, values in weak.items()}
    no_counts |= {} if data.prior_counts is None else {"prior_counts": 0 * data.prior_counts}
    shapes = program.coordinate_shapes
    normals = {x: shapes[x] for x in shapes.keys() & program.build_model().named_vars if "_z" in x}
    program = replace(
        program, data=replace(data, **no_counts), outputs=dict(sorted(normals.items()))
    )
    draws = sample_nuts(
        program, np.random.default_rng(0), draws=400, target_accept=0.9
    ).flatten_draws()
    values = np.column_stack([x.reshape(1600, -1) for x in draws.values()])
    assert np.abs(values.mean(axis=0)).max() < 0.25
    assert np.abs(values.std(axis=0) - 1).max() < 0.2


def measure_card_error(**options):
    """The largest z-score of our draws below the quantiles of the card's plain PyMC model."""
    table = pd.read_csv(CARD_DIRECTORY / "data.csv")
    answer = json.loads((CARD_DIRECTORY / "answer.json").read_text("utf-8"))
    known, new = (table[(table["sample"] == "reference") == x] for x in (True, False))
    reference = bp.Reference.from_scores(known["score"], known["label"], counts=known["count"])
    columns = {"counts": new["count"], "labels": new["label"], "by": new["sample"]}
    posterior = bp.estimate(reference, new["score"], rng=0, **columns, **options)
    assert list(posterior.axis.labels) == answer["segments"]
    sizes = np.array(answer["ess"]), posterior.checks["sampler"].figures["ess_tail"]
    return max(
        np.max(
            np.abs((posterior.prevalence.draws < quantiles).mean(axis=0) - level)
            / np.sqrt(level * (1 - level) * (1 / sizes[0] + 1 / sizes[1]))
        )
        for level, quantiles in ((float(x), y) for x, y in answer["quantiles"].items())
    )


def test_the_card_alone_reproduces_the_posterior():
    assert measure_card_error() < 3.5


def test_the_card_comparison_detects_another_prior():
    assert measure_card_error(drift_prior=bp.DriftPrior(concept_drift_scale=0.03)) > 5


def test_the_command_takes_fields_of_the_drift_prior(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("spam_reference", "spam_population"):
        bp.example(name).to_csv(f"{name}.csv", index=False)
    command = "estimate spam_population.csv --reference spam_reference.csv --json --seed 0"
    main([*command.split(), "--drift-prior", "tilt_ratio=0.5, prior-shift-scale=1"])
    expected = bp.DriftPrior(tilt_ratio=0.5, prior_shift_scale=1)
    assert json.loads(capsys.readouterr().out)["drift_prior"] == asdict(expected)


def test_covariate_shift_alone_gives_total_probability(spam_reference):
    prior = bp.DriftPrior(prior_shift_scale=0, concept_drift_scale=0)
    posterior = bp.estimate(
        spam_reference, bp.example("spam_population")["score"], drift_prior=prior, rng=0
    )
    assert posterior.median == pytest.approx(posterior.total_probability.prevalence, abs=0.03)
    assert abs(posterior.median - posterior.total_odds.prevalence) > 0.08
    assert "prior_shift_scale=0" in posterior.audit.options["drift_prior"]


def test_prior_shift_alone_gives_estimated_odds(spam_reference, spam_posterior):
    prior = bp.DriftPrior(covariate_shift_scale=0, concept_drift_scale=0)
    scores = bp.example("spam_population")["score"]
    posterior = bp.estimate(spam_reference, scores, drift_prior=prior, prior=stats.uniform(), rng=1)
    assert posterior.interval() == pytest.approx(spam_posterior.estimated.interval(), abs=0.004)


def test_a_narrow_prior_holds_despite_drift(spam_reference):
    prior = stats.beta(3000, 27_000)
    posterior = bp.estimate(
        spam_reference, bp.example("spam_population")["score"], prior=prior, rng=0
    )
    assert posterior.median == pytest.approx(0.1, abs=0.002)
    # The rows' own sampling error remains.
    assert np.ptp(posterior.interval()) < 0.03


def test_reweighted_sensitivity_matches_a_refit(spam_posterior):
    doubled = replace(bp.DriftPrior(), concept_drift_scale=2 * bp.DriftPrior().concept_drift_scale)
    table = spam_posterior.sensitivity([doubled])
    reweighted, refitted = table.loc["concept_drift_scale × 2"], table.loc[repr(doubled)]
    assert reweighted["low"] == pytest.approx(refitted["low"], abs=0.015)
    assert refitted["high"] > table.loc["As fitted", "high"] + 0.02
    assert reweighted["high"] > table.loc["As fitted", "high"] + 0.02


@pytest.mark.parametrize(
    ("options", "parameter"),
    [
        ({"drift_prior": 0.1}, "drift_prior"),
        ({"drift_prior": bp.DriftPrior(), "odds": "fixed"}, "drift_prior"),
    ],
)
def test_an_unusable_drift_prior_is_refused(spam_reference, options, parameter):
    with pytest.raises(bp.InputError) as error:
        bp.estimate(spam_reference, expit([0.0, 1.0]), **options)
    assert error.value.parameter == parameter


@pytest.mark.parametrize("value", [-0.1, np.nan, "0.1", 101])
def test_an_invalid_scale_is_refused(value):
    with pytest.raises(bp.InputError) as error:
        bp.DriftPrior(tilt_ratio=value)
    assert error.value.parameter == "tilt_ratio"
