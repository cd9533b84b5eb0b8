"""Bundled example datasets. `data/README.md` credits their sources."""

from importlib.resources import files

import numpy as np
import pandas as pd
from scipy.special import expit

from bayes_prior.inputs.columns import require_choice

_LOAN_COUNT = 50_000


def example(name: str) -> pd.DataFrame:
    """Load a bundled example table.

    Parameters
    ----------
    name
        "spam_reference" and "spam_population": `score` and `label` of e-mails, of which 40% and
        10% are spam. "flights_reference" and "flights_population": the same for late arrivals
        among flights from New York, in January and July 2013. "digits": ten class probabilities
        and the `label` of handwritten digits.
        "ratings": S&P's corporate obligors and defaults by `year` and `grade`, 2000 to 2025.
        "loans": a simulated bank's loans by `year`, with a `pd`, a `default` flag, the exposure
        `ead`, the loss given default `lgd`, and an `obligor` id with its `segment`.
        "master_scale": `grade` with `low` and `high` PDs.

    Returns
    -------
    pandas.DataFrame

    Examples
    --------
    >>> list(example("spam_reference"))
    ['score', 'label']
    """
    paired_names = ("spam_reference", "spam_population", "flights_reference", "flights_population")
    require_choice(name, "name", (*paired_names, "digits", "ratings", "loans", "master_scale"))
    if name == "loans":
        return _simulate_loans()
    with (files("bayes_prior") / "data" / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)


def _simulate_loans() -> pd.DataFrame:
    """Simulate ten years with a credit cycle, and PDs that are too low and rise too steeply."""
    # Unlike Generator, RandomState produces the same stream in every NumPy release.
    rng = np.random.RandomState(0)
    cycle = np.array([0.1, -0.2, -0.4, -0.1, 0.6, 0.3, -0.3, -0.2, 0.1, 0.0])
    year, risk = (
        np.arange(_LOAN_COUNT) * len(cycle) // _LOAN_COUNT,
        rng.standard_normal(_LOAN_COUNT),
    )
    loans = pd.DataFrame(
        {
            "loan": np.arange(1, _LOAN_COUNT + 1),
            "year": 2016 + year,
            "pd": expit(-4.7 + 1.2 * risk).round(6),
            "default": (rng.random(_LOAN_COUNT) < expit(-4.2 + risk + cycle[year])).astype(int),
            "ead": rng.lognormal(11 - 0.3 * risk, 1).round(-2),
            "lgd": rng.beta(4, 6, _LOAN_COUNT).round(2),
        }
    )
    shape = (len(cycle), -1)
    ids = _link_obligors(risk.reshape(shape), loans["default"].to_numpy().reshape(shape), rng)
    return loans.assign(obligor=ids, segment=np.array(["industry", "services", "trade"])[ids % 3])


def _link_obligors(
    risks: np.ndarray, defaults: np.ndarray, rng: np.random.RandomState
) -> np.ndarray:
    """Assign ids to loans by year and row, so that an obligor's rank by risk changes slowly.

    Defaulted obligors, and one in ten of the others, are replaced by new ones.
    """
    ids = np.arange(1, risks.size + 1).reshape(risks.shape)
    for year in range(1, len(risks)):
        order = np.argsort(risks[year - 1] + rng.normal(0, 0.3, risks.shape[1]))
        is_kept = (defaults[year - 1, order] == 0) & (rng.random(len(order)) > 0.1)
        ids[year, np.argsort(risks[year])[is_kept]] = ids[year - 1, order[is_kept]]
    return ids.ravel()
