"""Estimate `DriftPrior` from populations that shifted naturally, and validate it by task.

    python benchmarks/drift_prior.py DATA_DIRECTORY [--max-populations 12] [--cache FILE]

Each population is fitted once, under a wide prior. The posterior under a candidate prior follows by
reweighting those draws and redrawing the concept drift, on which no data bear without labels. The
estimate is the candidate with the lowest mean log interval score, over the populations as they are
and with a large prior shift added. Where prior shift holds exactly, its intervals must be at most
`MAX_WIDTH_RATIO` times as wide as those without drift. Each source of tasks is then left out of
that choice in turn.
"""

import argparse
import pickle
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from natural_tasks import (
    RESAMPLED_SIZES,
    Population,
    compute_band,
    list_populations,
    resample_population,
    score_intervals,
)
from scipy.special import expit
from scipy.stats import norm, qmc

import bayes_prior as bp
from bayes_prior.inference.nuts import sample_nuts
from bayes_prior.prevalence import draws as summaries
from bayes_prior.prevalence import equations, priors
from bayes_prior.prevalence.population_data import read_population
from bayes_prior.prevalence.specification import Specification
from bayes_prior.reference.population_rows import Rows

WIDE_PRIOR = bp.DriftPrior(
    prior_shift_scale=0.17,
    covariate_shift_scale=0.12,
    prior_shift_log_sd=1.8,
    covariate_shift_log_sd=1.7,
    tilt_ratio=1.2,
)
RANGES = {
    "prior_shift_scale": (0.12, 0.4),
    "covariate_shift_scale": (0.05, 0.16),
    "concept_drift_scale": (0.07, 0.2),
    "prior_shift_log_sd": (1.2, 1.9),
    "covariate_shift_log_sd": (1.2, 1.8),
    "tilt_ratio": (0.6, 1.4),
    "concept_drift_growth": (4, 10),
    "slope_ratio": (0.8, 1.6),
}
THINNINGS = (1, 5)
MAX_WIDTH_RATIO = 2.8
BEST_COUNT = 12
"""The estimate averages this many of the best candidates, since the best alone is noisy."""


@dataclass(frozen=True)
class WideFit:
    """One population's draws under `WIDE_PRIOR`. Cell arrays hold the log odds of class 1."""

    shift_sd: np.ndarray
    visible_drift: np.ndarray
    tilt: np.ndarray
    log_odds: np.ndarray
    shares: np.ndarray
    slope_features: np.ndarray
    row_count: int


def fit_population(population: Population) -> WideFit:
    reference = bp.Reference.from_scores(population.reference_scores, population.reference_labels)
    counts = read_population(reference, Rows(population.scores), None).counts
    specification = Specification(counts, (), "drifting", None, WIDE_PRIOR)
    data, rng, everyone = specification.shift_data, np.random.default_rng(0), slice(None)
    draws = sample_nuts(specification.program, rng, tune=150, draws=400).flatten_draws()
    alpha = summaries.compute_expected_shares(draws, data, everyone)
    alpha *= summaries.compute_row_concentration(draws, data, everyone)
    return WideFit(
        draws["prior_shift_sd"] * WIDE_PRIOR.prior_shift_scale / data.common_shift_scale,
        draws["visible_drift"],
        draws["covariate_shift"][:, 0] @ [-1, 1],
        (draws["reference_log_probability"][:, 0] + draws["prior_shift"]) @ [-1, 1],
        equations.draw_dirichlet(alpha + data.row_counts, rng)[:, 0],
        data.slope_features[0] @ [-1, 1] / data.slope_units[0],
        len(population.scores),
    )


def compute_log_prior(fit: WideFit, prior: bp.DriftPrior) -> np.ndarray:
    def compute_normal(values, sd):
        return -((values / sd) ** 2) / 2 - np.log(sd)

    return (
        compute_normal(np.log(fit.shift_sd / prior.prior_shift_scale), prior.prior_shift_log_sd)
        + compute_normal(
            np.log(fit.visible_drift / prior.covariate_shift_scale), prior.covariate_shift_log_sd
        )
        + compute_normal(fit.tilt, prior.tilt_ratio * fit.visible_drift)
    )


def compute_intervals(fit: WideFit, candidates: list[bp.DriftPrior]) -> np.ndarray:
    """Under each candidate: the median, and the 95% interval of the realised share."""
    draw_count, cell_count = fit.log_odds.shape
    normals = norm.ppf(qmc.Sobol(5 + cell_count, rng=0).random(2048))[:draw_count]
    wide, intervals = compute_log_prior(fit, WIDE_PRIOR), []
    fixed_part = normals[:, :1] + priors.CELL_DRIFT_RATIO * normals[:, 5:]
    for prior in candidates:
        scale = equations.compute_concept_scale(
            prior.concept_drift_scale, prior.concept_drift_growth, fit.visible_drift
        ) * np.exp(priors.CONCEPT_DRIFT_LOG_SD * normals[:, 1])
        drift = fixed_part + prior.slope_ratio * normals[:, 2:3] * fit.slope_features
        q = expit(fit.log_odds + scale[:, None] * drift)
        errors = np.sqrt((fit.shares * q * (1 - q)).sum(axis=1) / fit.row_count)
        means = ((fit.shares * q).sum(axis=1) + errors * normals[:, 3]).clip(0, 1)
        log_weights = compute_log_prior(fit, prior) - wide
        order = np.argsort(means)
        levels = np.exp(log_weights - log_weights.max())[order].cumsum()
        quantiles = means[order][np.searchsorted(levels / levels[-1], [0.5, 0.025, 0.975])]
        intervals.append((quantiles * fit.row_count).round() / fit.row_count)
        intervals[-1][0] = quantiles[0]
    return np.array(intervals)


def list_candidates(count: int) -> list[bp.DriftPrior]:
    bounds = np.log(list(RANGES.values()))
    points = np.exp(qmc.scale(qmc.Sobol(len(RANGES), rng=0).random(count), *bounds.T))
    return [bp.DriftPrior(**dict(zip(RANGES, map(float, x), strict=True))) for x in points]


def evaluate_priors(cases: list[tuple[Population, WideFit]], candidates: list) -> pd.DataFrame:
    """One task's metrics under each candidate, with ratios to the baseline band."""
    truths = np.array([population.labels.mean() for population, _ in cases])
    intervals = np.array([compute_intervals(fit, candidates) for _, fit in cases])
    baseline = score_intervals(np.vstack([compute_band(x) for x, _ in cases]), truths)
    table = pd.DataFrame([score_intervals(x, truths) for x in intervals.swapaxes(0, 1)])
    for name in ("width", "interval_score", "error"):
        table[name] = np.log(table[name].clip(1e-9) / baseline[name])
    return table


def fit_resampled_pools(directory: Path) -> list[tuple[float, WideFit]]:
    """Under exact prior shift: the interval's width without drift, and the draws with it."""
    rng, fits = np.random.default_rng(0), []
    for path in sorted(directory.glob("*.csv")):
        for sizes in RESAMPLED_SIZES:
            x = resample_population(pd.read_csv(path), sizes, rng)
            reference = bp.Reference.from_scores(x.reference_scores, x.reference_labels)
            posterior = bp.estimate(reference, x.scores, odds="estimated", rng=0)
            fits.append((np.ptp(posterior.interval()), fit_population(x)))
    return fits


def compute_width_ratios(fits: list[tuple[float, WideFit]], candidates: list) -> np.ndarray:
    ratios = [np.ptp(compute_intervals(fit, candidates), axis=1) / width for width, fit in fits]
    return np.exp(np.log(ratios).mean(axis=0))


def estimate_prior(tables: dict, candidates: list, sources: set[str]) -> bp.DriftPrior:
    loss = sum(
        table["interval_score"]
        for (task, _), table in tables.items()
        if get_source(task) in sources
    )
    best = pd.DataFrame([asdict(candidates[index]) for index in loss.nsmallest(BEST_COUNT).index])
    return bp.DriftPrior(
        **{name: float(f"{x:.2g}") for name, x in np.exp(np.log(best).mean()).items()}
    )


def get_source(task: str) -> str:
    """Tasks with one prefix share a source, except the judges."""
    return task if task.startswith("judge_") else task.split("_")[0]


def summarize_tasks(rows: dict) -> pd.DataFrame:
    means = pd.DataFrame(rows).T.groupby(level=1).mean().rename_axis("thinning")
    return means.assign(**np.exp(means.drop(columns="coverage"))).round(3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--max-populations", type=int, default=12)
    parser.add_argument("--candidates", type=int, default=256)
    parser.add_argument("--cache", type=Path, help="keeps the fits between runs")
    options = parser.parse_args()
    if options.cache and options.cache.exists():
        cases, resampled = pickle.loads(options.cache.read_bytes())
    else:
        cases = {
            (path.name.split(".")[0], thinning): [
                (population, fit_population(population))
                for population in list_populations(path, options.max_populations, thinning)
            ]
            for path in sorted((options.data / "natural").glob("*.csv.gz"))
            for thinning in THINNINGS
        }
        resampled = fit_resampled_pools(options.data / "scores")
        if options.cache:
            options.cache.write_bytes(pickle.dumps((cases, resampled)))
    candidates = list_candidates(options.candidates)
    ratios = compute_width_ratios(resampled, candidates)
    candidates = [
        x for x, ratio in zip(candidates, ratios, strict=True) if ratio <= MAX_WIDTH_RATIO
    ]
    print(f"The default's width ratio: {compute_width_ratios(resampled, [bp.DriftPrior()])[0]:.2f}")
    tables = {key: evaluate_priors(task_cases, candidates) for key, task_cases in cases.items()}
    sources = {get_source(task) for task, _ in cases}
    print("Estimate:", estimate_prior(tables, candidates, sources))
    left_out = {x: estimate_prior(tables, candidates, sources - {x}) for x in sources}
    for title, get_prior in [
        ("The default, on all tasks", lambda task: bp.DriftPrior()),
        ("Each source left out of the estimate", lambda task: left_out[get_source(task)]),
    ]:
        rows = {key: evaluate_priors(x, [get_prior(key[0])]).iloc[0] for key, x in cases.items()}
        print(f"\n{title}\n{summarize_tasks(rows)}")


if __name__ == "__main__":
    main()
