"""Interval width and coverage with one score, three scores, and a useless extra score.

Each score is normal, independent given the class, and `SEPARATION` standard deviations higher for
positives. The labels are either a random sample of the population, or a reference.

Usage: python benchmarks/multiple_scores.py {labels,reference} [REPLICATE_COUNT]
"""

import sys

import numpy as np
import pandas as pd

import bayes_prior as bp

SEPARATION = 1.5
PREVALENCE = 0.3
REFERENCE_PREVALENCE = 0.4
ROW_COUNT = 10_000
LABEL_COUNT = 300
COLUMN_SETS = {"one": ["a"], "three": ["a", "b", "c"], "one and a useless one": ["a", "useless"]}


def simulate_rows(
    rng: np.random.Generator, row_count: int, prevalence: float
) -> tuple[pd.DataFrame, np.ndarray]:
    labels = rng.random(row_count) < prevalence
    scores = rng.normal(size=(row_count, 4)) + SEPARATION * np.outer(labels, [1, 1, 1, 0])
    return pd.DataFrame(scores, columns=["a", "b", "c", "useless"]), labels.astype(float)


def run_replicate(seed: int, has_reference: bool) -> list[tuple[float, float]]:
    """Return the 95% interval for each of `COLUMN_SETS`, all fitted to the same rows."""
    rng, intervals = np.random.default_rng(seed), []
    table, labels = simulate_rows(rng, ROW_COUNT, PREVALENCE)
    labels[LABEL_COUNT:] = np.nan
    known, known_labels = simulate_rows(rng, LABEL_COUNT, REFERENCE_PREVALENCE)
    for headers in COLUMN_SETS.values():
        if has_reference:
            build = bp.Reference.from_multiple_scores if headers[1:] else bp.Reference.from_scores
            reference = build(known[headers], known_labels)
            posterior = bp.estimate(
                reference, table[headers], odds="estimated", draws=250, rng=seed
            )
        else:
            posterior = bp.estimate(None, table[headers], labels=labels, draws=250, rng=seed)
        intervals.append(posterior.interval())
    return intervals


def main() -> None:
    has_reference = {"labels": False, "reference": True}[sys.argv[1]]
    replicate_count = int(sys.argv[2]) if sys.argv[2:] else 200
    low, high = np.array([run_replicate(seed, has_reference) for seed in range(replicate_count)]).T
    widths = high - low
    ratios = widths.mean(axis=1) / widths[0].mean()
    residuals = (widths - ratios[:, None] * widths[0]) / widths[0].mean()
    summary = {
        "width": widths.mean(axis=1),
        "ratio": ratios,
        "ratio_standard_error": residuals.std(axis=1) / np.sqrt(replicate_count),
        "coverage": ((low <= PREVALENCE) & (high >= PREVALENCE)).mean(axis=1),
    }
    print(pd.DataFrame(summary, list(COLUMN_SETS)).round(3).to_string())


if __name__ == "__main__":
    main()
