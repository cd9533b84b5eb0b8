"""Coverage and width of 95% intervals on real scores, resampled so that prior shift holds exactly.

    python benchmarks/intervals.py POOL.csv... [--repeats 20] [--drifting-repeats 6]

Each pool is drawn at five sizes and prevalences. The baseline is the probabilistic adjusted count,
with the normal limit of a bootstrap of both samples. Ratios are geometric means over those cells.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from natural_tasks import (
    RESAMPLED_SIZES,
    Population,
    disable_retries,
    resample_population,
    score_intervals,
)

import bayes_prior as bp


def compute_adjusted_count(population: Population, rng: np.random.Generator) -> np.ndarray:
    known, is_positive = population.reference_scores, population.reference_labels == 1
    positive, negative, mixed = (
        rng.normal(sample.mean(), sample.std() / np.sqrt(len(sample)), 4000)
        for sample in (known[is_positive], known[~is_positive], population.scores)
    )
    return np.quantile(((mixed - negative) / (positive - negative)).clip(0, 1), [0.5, 0.025, 0.975])


def run_cell(pool: pd.DataFrame, sizes: tuple, options, rng: np.random.Generator) -> dict:
    bands, passes = {"baseline": [], "fixed": [], "estimated": [], "drifting": []}, []
    for repeat in range(options.repeats):
        population = resample_population(pool, sizes, rng)
        reference = bp.Reference.from_scores(
            population.reference_scores, population.reference_labels
        )
        bands["baseline"].append(compute_adjusted_count(population, rng))
        for odds in ("estimated", "drifting")[: 1 + (repeat < options.drifting_repeats)]:
            posterior = bp.estimate(
                reference, population.scores, odds=odds, draws=options.draws, rng=0
            )
            bands[odds].append(posterior.prevalence.compute_band()[:, 0])
            passes.append({name: check.passed for name, check in posterior.checks.items()})
        bands["fixed"].append(posterior.fixed.compute_band()[:, 0])
    scores = {name: score_intervals(np.array(x), sizes[2]) for name, x in bands.items() if x}
    row = {f"{name} coverage": score["coverage"] for name, score in scores.items()}
    row["estimated score ratio"] = (
        scores["estimated"]["interval_score"] / scores["baseline"]["interval_score"]
    )
    if "drifting" in scores:
        row["drifting width ratio"] = scores["drifting"]["width"] / scores["estimated"]["width"]
    failures = 1 - pd.DataFrame(passes)[["sampler", "mixture_fit", "overlap"]].mean()
    return row | failures.add_suffix(" fails").to_dict()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pools", nargs="+", type=Path)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--drifting-repeats", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, help="for each chain; also turns retries off")
    options = parser.parse_args()
    if options.draws:
        disable_retries()
    rng = np.random.default_rng(options.seed)
    rows = {
        (path.stem, *sizes): run_cell(pd.read_csv(path), sizes, options, rng)
        for path in options.pools
        for sizes in RESAMPLED_SIZES
    }
    table = pd.DataFrame(rows).T
    ratios = np.exp(np.log(table.filter(like="ratio")).mean())
    print(table.round(2).to_string(), ratios.combine_first(table.mean()).round(3), sep="\n\n")


if __name__ == "__main__":
    main()
