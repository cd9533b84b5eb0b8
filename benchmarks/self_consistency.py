"""Simulation-based calibration (Talts and others 2018).

    python benchmarks/self_consistency.py [--repeats 100] [--draws 1000] [--models PATTERN]

The parameters and the counts are drawn from the prior predictive distribution of the model that
`build_model` returns. If the fit is right, the true prevalence's rank among the posterior draws is
uniform.
"""

import argparse
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats
from scipy.special import expit, softmax

import bayes_prior as bp
from bayes_prior.estimation import specify_model
from bayes_prior.inference.nuts import sample_nuts
from bayes_prior.prevalence.draws import draw_prevalence
from bayes_prior.prevalence.programs import build_shift_program
from bayes_prior.ratings.cycle_definition import compute_grade_log_odds
from bayes_prior.reference.population_rows import Rows

REFERENCE_ROW_COUNT, GROUP_ROW_COUNT, LABEL_COUNT = 1000, 500, 60
OBSERVED = {"reference_rows": "reference_counts", "rows": "row_counts", "labels": "label_counts"}


def rank_prevalence(
    rng: np.random.Generator,
    options: argparse.Namespace,
    class_count: int,
    group_count: int,
    has_labels: bool,
) -> Iterator[float]:
    """The last class in the last group. One sample of scores fixes the cells and the totals."""
    row_count = group_count * GROUP_ROW_COUNT
    classes = rng.integers(class_count, size=REFERENCE_ROW_COUNT + row_count)
    noise = rng.normal(size=(len(classes), class_count))
    scores = softmax(noise + 1.5 * np.eye(class_count)[classes], axis=1)
    reference = bp.Reference.from_scores(scores[row_count:], classes[row_count:])
    indices = np.arange(row_count)
    rows = Rows(
        scores[:row_count],
        by=indices % group_count if group_count > 1 else None,
        labels=np.where(indices < LABEL_COUNT, classes[:row_count], np.nan) if has_labels else None,
    )
    specification = specify_model(reference, rows, None, None, None, None)[2]
    model = specification.program.build_model()
    variables = [model[name] for name in ("class_prevalence", *OBSERVED)]
    simulated = pm.draw(variables, options.repeats, rng, mode="FAST_COMPILE")
    for prevalence, *counts in zip(*simulated, strict=True):
        data = replace(
            specification.shift_data, **dict(zip(OBSERVED.values(), counts, strict=True))
        )
        trace = sample_nuts(build_shift_program(data), rng, draws=options.draws, target_accept=0.9)
        draws = draw_prevalence(trace.flatten_draws(), data, specification.counts, rng)
        yield np.mean(draws[:, -1, -1] < prevalence[-1, -1])


def rank_fixed_odds(
    rng: np.random.Generator, options: argparse.Namespace, class_count: int
) -> Iterator[float]:
    reference = bp.Reference.from_prevalence(np.full(class_count, 1 / class_count))
    for shares in rng.dirichlet(np.ones(class_count), options.repeats):
        means = 1.5 * np.eye(class_count)[rng.choice(class_count, GROUP_ROW_COUNT, p=shares)]
        scores = softmax(1.5 * rng.normal(means), axis=1)
        posterior = bp.estimate(reference, scores, draws=options.draws, rng=rng)
        yield np.mean(posterior.prevalence.draws[:, -1] < shares[-1])


def rank_default_rate(rng: np.random.Generator, options: argparse.Namespace) -> Iterator[float]:
    """The credit cycle's realised rate. The curve, its level and the profile are fixed."""
    sizes, curve = np.array([1500, 1500, 800, 200]), np.array([-3.5, -2, -0.5, 1])
    for _ in range(options.repeats):
        persistence, volatility = rng.beta(4, 4), rng.gamma(12, 1 / 30)
        loading_slope, grade_volatility = rng.normal(0.1, 0.1), rng.gamma(2, 1 / 8)
        lag_2, factor = np.tanh(rng.normal(-0.2, 0.25)), [0, 0]
        for shock in rng.normal(0, volatility, 60):
            factor.append(persistence * (1 - lag_2) * factor[-1] + lag_2 * factor[-2] + shock)
        log_odds = compute_grade_log_odds(-3, curve, np.array(factor)[-11:, None], loading_slope)
        defaults = rng.binomial(sizes, expit(rng.normal(log_odds, grade_volatility)))
        period, grade = np.indices(defaults.shape).reshape(2, -1)
        table = pd.DataFrame({"period": period, "grade": grade, "obligors": sizes[grade]})
        table["defaults"] = defaults.ravel()
        forecast = bp.forecast(table[:-4], table[-4:], draws=options.draws, rng=rng)
        draws = forecast.rate.draws * sizes.sum()
        # Uniform noise breaks the ties between whole counts.
        truth = defaults[-1].sum() + rng.random()
        yield np.mean(draws + rng.random(draws.shape) < truth)


def print_ranks(name: str, ranks: np.ndarray) -> None:
    inside = [np.mean(abs(ranks - 0.5) <= level / 2) for level in (0.5, 0.95)]
    p_value = stats.kstest(ranks, "uniform").pvalue
    print(f"{name:<48}{inside[0]:7.1%}{inside[1]:7.1%}{p_value:9.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--draws", type=int, default=1000, help="for each of four chains")
    parser.add_argument("--models", default="", help="a regular expression for the models' names")
    options = parser.parse_args()
    models = {
        f"default: {classes} classes, {groups} groups, {labels * LABEL_COUNT} labels": partial(
            rank_prevalence, class_count=classes, group_count=groups, has_labels=labels
        )
        for classes, groups, labels in product((2, 3), (1, 3), (False, True))
    }
    models |= {f"fixed odds: {x} classes": partial(rank_fixed_odds, class_count=x) for x in (2, 4)}
    models["credit cycle"] = rank_default_rate
    print(f"{'model':<48}{'50%':>7}{'95%':>7}{'p-value':>9}")
    pooled = []
    for seed, (name, rank_model) in enumerate(models.items()):
        if re.search(options.models, name):
            pooled.append(np.fromiter(rank_model(np.random.default_rng(seed), options), float))
            print_ranks(name, pooled[-1])
    print_ranks("all of these", np.concatenate(pooled))


if __name__ == "__main__":
    main()
