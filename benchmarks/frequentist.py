"""Coverage of the 95% confidence intervals of total odds, and of those from labels alone.

    python benchmarks/frequentist.py DATA [--repeats 20]

For total odds, each pool in DATA/scores is resampled so that prior shift holds exactly. For labels,
each task in DATA/natural has rows resampled from its populations, with 200 labels that are chosen
at random or in proportion to the standard deviation that the reference predicts.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from natural_tasks import RESAMPLED_SIZES, list_populations, resample_population

import bayes_prior as bp
from bayes_prior.prevalence.population_data import read_population
from bayes_prior.reference.population_rows import Rows
from bayes_prior.results.axis import Axis
from bayes_prior.results.frequentist import tabulate_label_intervals

BOUNDARY_SIZES = [(2_000, 5_000, 0.0), (2_000, 5_000, 0.003)]
LABEL_COUNT, ROW_COUNT = 200, 5_000

type Trial = tuple[str, bool, float]
"""The case, whether the interval covers, and its width."""


def run_roots(path: Path, repeats: int, rng: np.random.Generator) -> Iterator[Trial]:
    pool = pd.read_csv(path)
    for sizes in (RESAMPLED_SIZES + BOUNDARY_SIZES) * repeats:
        sample = resample_population(pool, sizes, rng)
        reference = bp.Reference.from_scores(sample.reference_scores, sample.reference_labels)
        low, high = bp.total_odds(reference, sample.scores).interval()
        yield f"total odds {sizes}", low <= sizes[2] <= high, high - low


def run_labels(path: Path, repeats: int, rng: np.random.Generator) -> Iterator[Trial]:
    """The intervals need only the table of counts, so no model is fitted."""
    populations = list_populations(path, repeats)
    first = populations[0]
    reference = bp.Reference.from_scores(first.reference_scores, first.reference_labels)
    for population in np.resize(populations, repeats):
        rows = rng.integers(len(population.labels), size=ROW_COUNT)
        scores, truth = population.scores[rows], population.labels.mean()
        q = reference.recalibrate(scores)["probability"].to_numpy()
        deviations = np.sqrt(q * (1 - q))
        for design, weights in (
            ("random", 1 + 0 * q),
            ("by score", 3 * deviations + deviations.mean()),
        ):
            labels = np.full(ROW_COUNT, np.nan)
            chosen = rng.choice(ROW_COUNT, LABEL_COUNT, replace=False, p=weights / weights.sum())
            labels[chosen] = population.labels[rows[chosen]]
            counts = read_population(reference, Rows(scores, labels=labels), None).counts
            table = tabulate_label_intervals(counts, Axis(), 0.95, is_random=design == "random")
            for method, (_, low, high) in table.iterrows():
                yield f"{method}, {design}", low <= truth <= high, high - low


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--repeats", type=int, default=20)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    trials = [
        trial
        for run_trials, pattern in [(run_roots, "scores/*.csv"), (run_labels, "natural/*.csv.gz")]
        for path in sorted(options.data.glob(pattern))
        for trial in run_trials(path, options.repeats, rng)
    ]
    cases = pd.DataFrame(trials, columns=["case", "coverage", "width"]).groupby("case")
    print((100 * cases.mean()).round(1).assign(trials=cases.size()).to_string())


if __name__ == "__main__":
    main()
