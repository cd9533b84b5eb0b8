"""Coverage of 95% intervals when labelling stops as soon as the interval is narrow enough.

    python benchmarks/stopping.py TASK.csv.gz... [--batch 50] [--max-labels 300] [--draws 250]

Each population of two classes gets planned labels in batches, with a fit after each. A rule stops
at the first interval that meets it, or else at `--max-labels`. The baselines are fixed numbers of
labels on the same paths. The truth is the realised share, and every task has the same weight.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from natural import compute_seed, get_intervals, mask_labels
from natural_tasks import Population, disable_retries, iter_populations

import bayes_prior as bp

WIDTHS = (0.05, 0.10, 0.15)
RELATIVE_WIDTH = 0.5
"""The width of one more rule, as a fraction of the median."""


def label_in_batches(
    reference: bp.Reference, population: Population, seed: int, options
) -> Iterator[tuple[float, ...]]:
    """Yield the label count, the median and the interval after each batch."""
    rng, rows, scores = np.random.default_rng(seed), np.empty(0, int), population.scores
    posterior = bp.estimate(reference, scores, draws=options.draws, rng=rng)
    while len(rows) + options.batch <= min(options.max_labels, len(scores)):
        rows = np.append(rows, posterior.plan(scores, options.batch, rng=rng).rows)
        labels = mask_labels(population, rows)
        posterior = bp.estimate(reference, scores, labels=labels, draws=options.draws, rng=rng)
        yield len(rows), *get_intervals(posterior)[0]


def apply_rules(path: np.ndarray, truth: float) -> Iterator[dict]:
    counts, medians, lows, highs = path.T
    is_covered = (lows - 1e-12 <= truth) & (truth <= highs + 1e-12)
    rules = {f"{count:.0f} labels": counts == count for count in counts}
    rules |= {f"width {width}": highs - lows <= width for width in WIDTHS}
    rules[f"width {RELATIVE_WIDTH} of the median"] = highs - lows <= RELATIVE_WIDTH * medians
    rules["excludes the truth"] = ~is_covered
    for rule, is_met in rules.items():
        index = is_met.argmax() if is_met.any() else -1
        yield {
            "rule": rule,
            "coverage": is_covered[index],
            "labels": counts[index],
            "is_met": is_met.any(),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="+", type=Path)
    parser.add_argument("--batch", type=int, default=50)
    parser.add_argument("--max-labels", type=int, default=300)
    parser.add_argument("--max-populations", type=int)
    parser.add_argument("--draws", type=int, help="for each chain; also turns retries off")
    options = parser.parse_args()
    if options.draws:
        disable_retries()
    trials, population_count = [], 0
    for path, reference, population in iter_populations(options.tasks, options.max_populations):
        steps = label_in_batches(reference, population, compute_seed(path, population, 0), options)
        results = apply_rules(np.array(list(steps)), population.labels.mean())
        trials += [result | {"task": path.name} for result in results]
        population_count += 1
    by_task = pd.DataFrame(trials).groupby(["rule", "task"], sort=False).mean()
    print(by_task.groupby("rule", sort=False).mean().round(3).to_string())
    print(f"{population_count} populations.")


if __name__ == "__main__":
    main()
