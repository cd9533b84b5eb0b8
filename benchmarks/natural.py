"""Coverage and interval score of 95% intervals on populations that shifted naturally.

    python benchmarks/natural.py TASK.csv.gz... [--labels 200 [--planned]] [--grouped | --late]

The truth is each class's share of a population's own rows. `--grouped` fits a task's populations
together, as segments. `--late` fits them as periods, with labels in all but the newest. Every task
has the same weight, and ratios to the baseline are geometric means over tasks.
"""

import argparse
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from natural_tasks import (
    Population,
    compute_band,
    compute_prediction_powered,
    compute_total_probability,
    disable_retries,
    list_populations,
    score_intervals,
)

import bayes_prior as bp

type Trial = tuple[np.ndarray, np.ndarray, np.ndarray, list[bool]]
"""The product's intervals, the baseline's, the truths, and whether each fit's sampler passed."""


def compute_seed(path: Path, population: Population, repeat: int) -> int:
    return zlib.crc32(f"{path.name}{population.name}{repeat}".encode())


def sample_rows(population: Population, count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).choice(len(population.labels), count, replace=False)


def mask_labels(population: Population, rows: np.ndarray) -> np.ndarray:
    return np.where(np.isin(np.arange(len(population.labels)), rows), population.labels, np.nan)


def get_intervals(posterior: bp.Posterior) -> np.ndarray:
    """The median of the prevalence and the interval of the realised share, in a row for each."""
    return np.column_stack(
        [posterior.prevalence.compute_band()[0], *posterior.share.compute_band()[1:]]
    )


def fit_together(
    populations: list[Population], labels: list, column: str, **options
) -> bp.Posterior:
    first = populations[0]
    reference = bp.Reference.from_scores(first.reference_scores, first.reference_labels)
    groups = np.repeat(np.arange(len(populations)), [len(x.labels) for x in populations])
    scores, labels = np.concatenate([x.scores for x in populations]), np.concatenate(labels)
    return bp.estimate(reference, scores, labels=labels, rng=0, **{column: groups}, **options)


def run_separate(path: Path, populations: list[Population], options) -> Iterator[Trial]:
    reference = bp.Reference.from_scores(
        populations[0].reference_scores, populations[0].reference_labels
    )
    settings = {"odds": options.odds, "draws": options.draws, "rng": 0}
    for population in populations:
        truths = population.indicators.mean(axis=0)
        if options.planned or not options.labels:
            unlabelled = bp.estimate(reference, population.scores, **settings)
        if not options.labels:
            passed = [unlabelled.checks["sampler"].passed]
            yield get_intervals(unlabelled), compute_band(population), truths, passed
        for repeat in range(options.repeats if options.labels else 0):
            seed = compute_seed(path, population, repeat)
            rows = sample_rows(population, options.labels, seed)
            baseline = compute_prediction_powered(population, rows)
            if options.planned:
                rows = unlabelled.plan(population.scores, options.labels, rng=seed).rows
            labels = mask_labels(population, rows)
            posterior = bp.estimate(reference, population.scores, labels=labels, **settings)
            yield get_intervals(posterior), baseline, truths, [posterior.checks["sampler"].passed]


def run_grouped(path: Path, populations: list[Population], options) -> Iterator[Trial]:
    rows = [sample_rows(x, options.labels, compute_seed(path, x, 0)) for x in populations]
    labels = list(map(mask_labels, populations, rows, strict=True))
    posterior = fit_together(populations, labels, "by", odds=options.odds, draws=options.draws)
    baselines = (
        map(compute_prediction_powered, populations, rows, strict=True)
        if options.labels
        else map(compute_band, populations)
    )
    truths = np.concatenate([x.indicators.mean(axis=0) for x in populations])
    yield (
        get_intervals(posterior),
        np.vstack(list(baselines)),
        truths,
        [posterior.checks["sampler"].passed],
    )


def run_late(path: Path, populations: list[Population], options) -> Iterator[Trial]:
    """The baselines are the last rate, and total probability from then and from the reference."""
    for count in np.unique(np.linspace(3, len(populations), options.repeats).round().astype(int)):
        *earlier, newest = populations[:count]
        labels = [*(1.0 * x.labels for x in earlier), np.full(len(newest.labels), np.nan)]
        posterior = fit_together(populations[:count], labels, "periods", draws=options.draws)
        last = earlier[-1]
        from_last = Population("", last.scores, last.labels, newest.scores, newest.labels)
        rate = last.labels.mean()
        recalibrated = compute_total_probability(from_last)[0] if 0 < rate < 1 else rate
        baseline = np.array([[rate, recalibrated, compute_total_probability(newest)[0]]])
        passed = [posterior.checks["sampler"].passed]
        yield get_intervals(posterior)[-1:], baseline, newest.indicators.mean(axis=0), passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="+", type=Path)
    parser.add_argument("--labels", type=int, default=0)
    parser.add_argument("--planned", action="store_true")
    parser.add_argument("--grouped", action="store_true")
    parser.add_argument("--late", action="store_true")
    parser.add_argument("--repeats", type=int, default=2, help="with --late, the newest periods")
    parser.add_argument("--max-populations", type=int)
    parser.add_argument("--thinning", type=int, default=1)
    parser.add_argument("--odds")
    parser.add_argument("--draws", type=int, help="for each chain; also turns retries off")
    options = parser.parse_args()
    if options.draws:
        disable_retries()
    run_trials = run_late if options.late else run_grouped if options.grouped else run_separate
    rows, passes = {}, []
    for path in options.tasks:
        populations = list_populations(path, options.max_populations, options.thinning)
        intervals, baselines, truths, passed = map(
            np.concatenate, zip(*run_trials(path, populations, options), strict=True)
        )
        row = score_intervals(intervals, truths) | {"sampler_failures": (~passed).sum()}
        if options.late:
            names = ("last_rate", "total_probability_from_last", "total_probability")
            row |= dict(zip(names, np.abs(baselines.T - truths).mean(axis=1), strict=True))
        else:
            row |= {f"baseline_{k}": v for k, v in score_intervals(baselines, truths).items()}
        rows[path.name.split(".")[0]] = row
        passes += list(passed)
    table = pd.DataFrame(rows).T
    print(table.round(3).to_string(), table.mean().round(4).to_string(), sep="\n\n")
    for name in () if options.late else ("interval_score", "width", "error"):
        print(f"{name} ratio {np.exp(np.log(table[name] / table[f'baseline_{name}']).mean()):.3f}")
    print(f"The sampler failed its check in {passes.count(False)} of {len(passes)} fits.")


if __name__ == "__main__":
    main()
