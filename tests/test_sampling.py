"""The sampler against exact posteriors, its fallback, and the failure of each computation check."""

import io
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytest
from arviz_stats.base import array_stats
from model_checks import assert_density_matches_pymc, assert_draws_match_pymc
from samples import compute_relative_odds, draw_binormal
from scipy import stats
from scipy.signal import lfilter
from toy_model import build_toy_program

import bayes_prior as bp
from bayes_prior import progress, threads
from bayes_prior.inference import nuts
from bayes_prior.inference.diagnostics import compute_diagnostics
from bayes_prior.inference.nuts import Trace, sample_coordinates, sample_nuts
from bayes_prior.inference.program import Program
from bayes_prior.inference.quadrature import Grid, integrate_by_importance, integrate_on_grid
from bayes_prior.results.computation_checks import (
    check_grid_resolution,
    check_importance_weights,
    check_log_likelihood,
    check_sampler,
)
from bayes_prior.results.sampling import SamplerSettings, sample_with_retries

REFERENCE = bp.Reference.from_relative_odds()
NO_DIVERGENCES = Trace({}, {"diverging": np.zeros((4, 1000), bool)})


@pytest.fixture
def odds(rng):
    return compute_relative_odds(draw_binormal(rng, 300, 0.2)[0])


@pytest.mark.parametrize("group_count", [1, 2, 7])
def test_one_graph_gives_the_conjugate_posterior_at_any_size(rng, group_count):
    trials = rng.integers(5, 300, group_count)
    successes = rng.binomial(trials, 0.3)
    program = build_toy_program(trials, successes)
    trace, check = sample_with_retries(program, rng, SamplerSettings())
    levels = stats.beta.cdf(trace.flatten_variable("rate"), 1 + successes, 1 + trials - successes)
    assert check.passed
    assert program.graph is build_toy_program().graph
    standard_error = np.sqrt(0.25 * 0.75 / check.figures["ess_tail"])
    np.testing.assert_allclose((levels < 0.25).mean(axis=0), 0.25, atol=4 * standard_error)


def test_grid_quadrature_gives_the_conjugate_posterior():
    log_density = build_toy_program([10], [3]).build_log_density(jacobian=True)
    grid = integrate_on_grid(lambda logits: np.array([log_density(x)[0] for x in logits]))
    levels, exact = np.array([0.001, 0.5, 0.975]), stats.beta(4, 8)
    np.testing.assert_allclose(grid.quantile(levels), exact.ppf(levels), rtol=1e-4)
    np.testing.assert_allclose([grid.mean, grid.sd], [exact.mean(), exact.std()], rtol=1e-8)


def test_importance_quadrature_gives_the_conjugate_posterior(rng):
    program = build_toy_program()
    points, weights = integrate_by_importance(program, sample_coordinates(program, rng), rng)
    means = weights @ program.compute_outputs(points, rng)["rate"]
    np.testing.assert_allclose(means, [4 / 12, 151 / 202], atol=0.002)
    assert check_importance_weights(weights).passed
    assert not check_importance_weights(np.ones(399)).passed


@pytest.mark.parametrize("change", ["version", "attribute", "signature", "module"])
@pytest.mark.parametrize("group_count", [1, 2], ids=["diagonal", "low_rank"])
def test_public_interface_gives_the_same_trace_if_nutpie_changes(monkeypatch, change, group_count):
    program = build_toy_program([10] * group_count, [3] * group_count)

    def sample_program():
        return vars(sample_nuts(program, np.random.default_rng(0), tune=300, draws=20, thin=2))

    # A failure here means that this release of nutpie only gets the slower fallback.
    with monkeypatch.context() as patch:
        patch.setattr(nuts, "_sample_with_public_interface", None)
        expected = sample_program()
    extension = SimpleNamespace(**vars(nuts._import_nutpie_extension()))

    def import_changed_extension():
        match change:
            case "version":
                extension.__version__, extension.LogpFunc = (
                    "0.160.0",
                    lambda *_: pytest.fail("Called"),
                )
            case "attribute":
                del extension.PyMcModel
            case "signature":
                extension.ExpandFunc = lambda size: None
            case "module":
                raise ModuleNotFoundError("nutpie._lib")
        return extension

    monkeypatch.setattr(nuts, "_import_nutpie_extension", import_changed_extension)
    np.testing.assert_equal(sample_program(), expected)


def test_diagnostics_match_arviz(rng):
    noise = rng.standard_t(3, size=(4, 4, 1000))
    draws = np.array([lfilter([1], [1, -x], noise[0]) for x in (0, 0.5, 0.9)] + [noise[1].round()])
    draws[1, 0] *= 2
    r_hat, bulk_ess, tail_ess = compute_diagnostics(draws)
    np.testing.assert_allclose(r_hat, array_stats.rhat(draws), rtol=1e-10)
    # ArviZ adds the last positive autocorrelation after Geyer's sequence ends.
    np.testing.assert_allclose(bulk_ess, array_stats.ess(draws, method="bulk"), rtol=0.03)
    expected_tail_ess = array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
    np.testing.assert_allclose(tail_ess, expected_tail_ess, rtol=0.03)


def test_density_assertion_detects_other_data(monkeypatch):
    assert_density_matches_pymc(build_toy_program())
    other_model = build_toy_program(successes=(4, 150)).build_model()
    monkeypatch.setattr(Program, "build_model", lambda _: other_model)
    with pytest.raises(AssertionError):
        assert_density_matches_pymc(build_toy_program())


def test_draws_assertion_detects_a_shift(rng):
    exact = rng.beta([4, 151], [8, 51], size=(4000, 2))
    assert_draws_match_pymc(build_toy_program().build_model(), {"rate": exact})
    with pytest.raises(AssertionError, match="standard errors"):
        assert_draws_match_pymc(build_toy_program().build_model(), {"rate": exact + 0.03})


def test_likelihood_check_detects_other_data(rng):
    def build_log_likelihood(successes):
        return lambda draw: stats.binom.logpmf(successes, [10, 200], draw["rate"]).sum()

    trace = sample_nuts(build_toy_program(), rng, draws=100)
    assert check_log_likelihood(trace, build_log_likelihood([3, 150])).passed
    assert not check_log_likelihood(trace, build_log_likelihood([4, 150])).passed


def test_callers_open_model_is_not_modified(odds):
    with pm.Model("outer", coords={"group": ["a"]}) as outer:
        pm.Normal("prevalence")
        models = bp.build_model(REFERENCE, odds), build_toy_program().build_model()
        posterior = bp.estimate(REFERENCE, odds, rng=0)
        assert pm.modelcontext(None) is outer
    assert (list(outer.named_vars), outer.coords) == (["outer::prevalence"], {"group": ("a",)})
    assert [x.name for model in models for x in model.free_RVs] == ["prevalence", "rate"]
    assert posterior.median == bp.estimate(REFERENCE, odds, rng=0).median


def test_mode_check_detects_inverted_odds(odds, monkeypatch):
    original = Program.build_log_density

    def build_inverted_density(self, jacobian):
        density = original(self, jacobian=jacobian)
        return lambda point: (density(-point)[0], -density(-point)[1])

    monkeypatch.setattr(Program, "build_log_density", build_inverted_density)
    assert not bp.estimate(REFERENCE, odds, rng=0).checks["mode_matches_root"].passed


def test_mode_check_detects_an_included_jacobian(odds, monkeypatch):
    original = Program.build_log_density
    monkeypatch.setattr(Program, "build_log_density", lambda x, **_: original(x, jacobian=True))
    assert not bp.estimate(REFERENCE, odds, rng=0).checks["mode_matches_root"].passed


def test_sampler_check_detects_each_failure(rng):
    draws = rng.normal(size=(4, 1000))
    assert check_sampler(NO_DIVERGENCES, {"x": draws}).passed
    shifted = check_sampler(NO_DIVERGENCES, {"x": draws + np.eye(4, 1)})
    # Every half chain is the same, so R-hat passes.
    repeated = check_sampler(NO_DIVERGENCES, {"x": np.tile(draws[0, :25].repeat(20), (4, 2))})
    diverged = check_sampler(Trace({}, {"diverging": np.eye(4, 1000, dtype=bool)}), {"x": draws})
    assert (shifted.passed, repeated.passed, diverged.passed) == (False, False, False)
    assert shifted.figures["r_hat"] > 1.01 > repeated.figures["r_hat"]
    assert repeated.figures["ess_bulk"] < 400
    assert diverged.figures["divergences"] == 4


def test_sampler_check_detects_disagreement_with_quadrature(rng):
    logits = np.linspace(-8, 8, 200)
    draws = {"prevalence": stats.logistic.cdf(rng.normal(size=(4, 1000)))}
    assert check_sampler(NO_DIVERGENCES, draws, Grid(logits, logits, 0.5, 0.2)).passed
    check = check_sampler(NO_DIVERGENCES, draws, Grid(logits + 0.3, logits, 0.5, 0.2))
    assert not check.passed
    assert check.figures["quadrature_z"] > 5


def test_grid_check_detects_a_coarse_grid():
    fine, coarse = (np.linspace(-8, 8, point_count) for point_count in (200, 12))
    assert check_grid_resolution(Grid(fine, fine, 0.5, 0.2)).passed
    assert not check_grid_resolution(Grid(coarse, coarse, 0.5, 0.2)).passed


def test_short_chains_are_retried_with_thinning(rng):
    program = build_toy_program([10], [3])
    trace, check = sample_with_retries(program, rng, SamplerSettings(draws=160))
    assert check.passed
    assert check.figures["attempts"][0]["ess_bulk"] < 400
    assert check.figures["settings"]["thin"] > 1
    assert trace.draws["rate"].shape[:2] == trace.statistics["diverging"].shape == (4, 160)


@pytest.mark.parametrize(("group_count", "expected"), [(1, [1, 3, 9, 27]), (200, [1, 3, 9])])
def test_only_a_small_model_gets_the_last_thinning_factor(rng, monkeypatch, group_count, expected):
    """These chains have an ESS of about 280 if `thin` is 9, and 820 if it is 27."""

    def sample_autoregression(program, rng, *, draws, thin, **_):
        rate = lfilter([1], [1, -(0.87 ** (thin / 9))], rng.normal(size=(4, 2 * draws)))
        return Trace({"rate": rate[:, draws:]}, NO_DIVERGENCES.statistics)

    monkeypatch.setattr("bayes_prior.results.sampling.sample_nuts", sample_autoregression)
    program = build_toy_program([10] * group_count, [3] * group_count)
    _, check = sample_with_retries(program, rng, SamplerSettings())
    assert [attempt["thin"] for attempt in check.figures["attempts"]] == expected
    assert check.passed == (group_count == 1)


def test_thinning_keeps_the_divergences_of_discarded_draws(monkeypatch):
    run_chains = nuts._run_chains

    def run_with_one_divergence(*arguments):
        return run_chains(*arguments) | {"diverging": np.arange(1200).reshape(4, 300) == 308}

    monkeypatch.setattr(nuts, "_run_chains", run_with_one_divergence)
    full, thinned = (
        sample_nuts(build_toy_program(), np.random.default_rng(0), draws=300 // thin, thin=thin)
        for thin in (1, 3)
    )
    assert np.argwhere(thinned.statistics["diverging"]).tolist() == [[1, 2]]
    np.testing.assert_array_equal(thinned.draws["rate"], full.draws["rate"][:, ::3])


def test_failure_to_initialize_is_raised_without_the_fallback(rng, monkeypatch):
    monkeypatch.setattr(nuts, "_sample_with_public_interface", None)
    with pytest.raises(RuntimeError, match="initialization"):
        sample_nuts(build_toy_program([np.inf], [3]), rng)


def test_concurrent_fits_equal_sequential_fits(rng):
    populations = [
        compute_relative_odds(draw_binormal(rng, 2000, x)[0]) for x in np.linspace(0.1, 0.9, 4)
    ]

    def fit_population(odds):
        return bp.estimate(REFERENCE, odds, rng=1).to_dict()

    with ThreadPoolExecutor(4) as executor:
        actual = list(executor.map(fit_population, populations))
    assert actual == list(map(fit_population, populations))


@pytest.mark.parametrize(
    ("stream_module", "is_fallback"),
    [("ipykernel.iostream", False), ("terminal", False), ("ipykernel.iostream", True)],
)
def test_sampling_shows_progress_and_stops_on_interrupt(
    rng, monkeypatch, stream_module, is_fallback
):
    program, timers = build_toy_program([50] * 300, [9] * 300), []

    class InterruptingStream(io.StringIO):
        __module__ = stream_module

        def isatty(self):
            return stream_module == "terminal"

        def write(self, text):
            if "%" in text and " 0%" not in text and not timers:
                timers.append(threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]))
                timers[0].start()
            return super().write(text)

    program.build_log_density(jacobian=True)  # Compile first, so that sampling is interrupted.
    if is_fallback:
        monkeypatch.setattr(nuts, "_VERIFIED_NUTPIE_SERIES", ())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream := InterruptingStream())
    monkeypatch.setattr(progress, "NOTEBOOK_DELAY_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        sample_nuts(program, rng, draws=1000, thin=15)
    assert "Sampling" in stream.getvalue()
    assert "100%" not in stream.getvalue()


def test_progress_after_the_block_prints_nothing_in_a_notebook(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_is_notebook", lambda: True)
    monkeypatch.setattr(progress, "NOTEBOOK_DELAY_SECONDS", 0)
    with progress.show_progress("Sampling", 2) as advance:
        advance(1)
    assert "50%" in capsys.readouterr().err
    advance(1)
    assert not capsys.readouterr().err


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no affinity on this platform")
def test_draws_do_not_depend_on_the_processor_count():
    program, original_affinity = build_toy_program(), os.sched_getaffinity(0)
    expected = sample_nuts(program, np.random.default_rng(0))
    os.sched_setaffinity(0, {min(original_affinity)})
    try:
        assert threads.count_processors() == 1
        actual = sample_nuts(program, np.random.default_rng(0))
    finally:
        os.sched_setaffinity(0, original_affinity)
    np.testing.assert_array_equal(actual.draws["rate"], expected.draws["rate"])


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [2]),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, [3]),
        (
            "4:cpu,cpuacct:/a",
            {"cpu/a/cpu.cfs_quota_us": "5\n", "cpu/a/cpu.cfs_period_us": "9"},
            [1],
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_cgroup_cpu_quotas_are_read(tmp_path, groups, files, expected):
    for name, text in ({"../../../proc/self/cgroup": groups} | files).items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert threads._read_cpu_quotas(tmp_path) == expected
