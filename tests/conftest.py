import gc
import os
import signal
from pathlib import Path

import numpy as np
import pytensor
import pytest
from hypothesis import settings

import bayes_prior as bp
from bayes_prior.results import computation_checks, sampling

# PyTensor would only print a failed rewrite, as it would to a user.
pytensor.config.on_opt_error = "raise"
# A shell ignores Ctrl-C in a background job, and the tests of stopping would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Compiles make millions of objects, and each full collection would walk all that was imported.
gc.freeze()
gc.set_threshold(50_000, 20, 20)
# Tests start dozens of processes, which would each compile the package's source anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(20270102)


@pytest.fixture(scope="module")
def _accept_short_chains():
    """Relax the sampler's check for tests whose tolerances need few draws, so that few fits repeat.

    test_sampling.py and test_difficult_posteriors.py use the real thresholds.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(computation_checks, "_MAX_R_HAT", 1.1)
        patch.setattr(computation_checks, "_MIN_ESS", 50)
        patch.setattr(computation_checks, "_MAX_DIVERGENCES", 20)
        patch.setattr(sampling, "_MIN_RETRY_TUNE", 0)
        yield


@pytest.fixture
def _disable_retries(monkeypatch):
    """Keep each fit's first run, where retries take minutes and convergence is not under test."""
    monkeypatch.setattr(sampling, "_RETRY_TARGET_ACCEPTS", ())
    monkeypatch.setattr(sampling, "_RETRY_THINNING_FACTORS", ())


@pytest.fixture(scope="session")
def shared_data():
    """Data that may not be redistributed, from a directory beside the checkout."""
    beside = Path(__file__).parents[2] / "shared" / "data"
    directory = Path(os.environ.get("BAYES_PRIOR_DATA", beside))
    if not directory.is_dir():
        reason = f"{directory} is absent; set BAYES_PRIOR_DATA to run this test"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return directory


@pytest.fixture(scope="session")
def spam_reference():
    table = bp.example("spam_reference")
    return bp.Reference.from_scores(table["score"], table["label"])


@pytest.fixture(scope="session")
def spam_posterior(spam_reference):
    return bp.estimate(spam_reference, bp.example("spam_population")["score"], rng=0)
