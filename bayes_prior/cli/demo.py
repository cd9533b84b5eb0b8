"""The command `demo`."""

import textwrap
from functools import partial

import numpy as np
import pandas as pd

import bayes_prior as bp
from bayes_prior.results.formatting import format_percent, render_table

_SEED = 0
_LABEL_BUDGET = 100

_estimate = partial(bp.estimate, rng=_SEED)


def run_demo() -> str:
    """Estimate two bundled populations' prevalences, and compare them with the truth."""
    next_steps = [
        "With your own files:  bayes-prior estimate new.csv --reference labelled.csv",
        "To choose labels:     bayes-prior plan new.csv --reference labelled.csv --budget 100 "
        "--output a.csv",
    ]
    return "\n".join([*_format_spam_example(), "", *_format_flights_example(), "", *next_steps])


def _format_spam_example() -> list[str]:
    reference_rows, population = bp.example("spam_reference"), bp.example("spam_population")
    reference = bp.Reference.from_scores(reference_rows["score"], reference_rows["label"])
    posterior = _estimate(reference, population["score"])
    assumptions = {
        "drifting": "Default model, allowing for drift",
        "estimated": "Assuming that only the prevalence changed",
        "fixed": "Assuming also that the reference is exact",
    }
    distributions = {posterior.odds: posterior.prevalence, **posterior.narrower}
    intervals = {
        assumptions[odds]: distribution.compute_band()[:, 0]
        for odds, distribution in distributions.items()
    }
    scores = np.array([0.3, 0.9])
    score_texts = map(str, scores)
    probability_texts = map(format_percent, posterior.recalibrate(scores)["probability"])
    return [
        _wrap_text(
            f"SPAM. A filter scored {len(reference_rows):,} labelled e-mails, of which "
            f"{format_percent(reference.prevalence)} were spam. Then {len(population):,} more "
            "arrive without labels. How many of those are spam?"
        ),
        "",
        posterior.answer(),
        "",
        _format_comparison(intervals, population, "Spam"),
        "",
        f"Scores of {' and '.join(score_texts)} recalibrate to "
        f"probabilities of {' and '.join(probability_texts)}.",
    ]


def _format_flights_example() -> list[str]:
    reference_rows, population = bp.example("flights_reference"), bp.example("flights_population")
    reference = bp.Reference.from_scores(reference_rows["score"], reference_rows["label"])
    unlabelled = _estimate(reference, population["score"])
    rows = unlabelled.plan(population["score"], _LABEL_BUDGET, rng=_SEED).rows
    labelled = _estimate(
        reference,
        population["score"],
        labels=population["label"].where(population.index.isin(rows)),
    )
    prior_shift = unlabelled.narrower["estimated"]
    intervals = {
        f"With {_LABEL_BUDGET} labels chosen by plan": labelled.prevalence.compute_band()[:, 0],
        "Without labels": unlabelled.prevalence.compute_band()[:, 0],
        "Without, assuming only the prevalence changed": prior_shift.compute_band()[:, 0],
    }
    return [
        _wrap_text(
            "FLIGHTS. Real populations shift in other ways too. A model of late arrivals from New "
            f"York was trained in January, when {format_percent(reference.prevalence)} were late. "
            f"How many of {len(population):,} flights in July are late?"
        ),
        "",
        _wrap_text(f"Without labels, the checks say: {unlabelled.verdict}"),
        "",
        _format_comparison(intervals, population, "Late"),
    ]


def _format_comparison(
    intervals: dict[str, np.ndarray], population: pd.DataFrame, title: str
) -> str:
    point_estimates = {
        "The mean score": population["score"],
        "The truth, from labels that were hidden": population["label"],
    }
    rows = intervals | {
        name: np.array([values.mean(), np.nan, np.nan]) for name, values in point_estimates.items()
    }
    return render_table(pd.DataFrame(rows, ["estimate", "95% low", "high"]).T.rename_axis(title))


def _wrap_text(text: str) -> str:
    return textwrap.fill(text, 100)
