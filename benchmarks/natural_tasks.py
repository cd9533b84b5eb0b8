"""Populations that shifted naturally, the baselines for them, and how intervals are scored."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri
from sklearn.linear_model import LogisticRegression

import bayes_prior as bp
from bayes_prior.results import sampling

BAND_HALF_WIDTH = 1.2
"""Of the baseline without labels, in log odds."""


@dataclass(frozen=True)
class Population:
    """Scores are one column for two classes, and otherwise one for each class."""

    name: str
    reference_scores: np.ndarray
    reference_labels: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    @property
    def indicators(self) -> np.ndarray:
        """By row: whether it is positive, or whether it is of each class."""
        classes = [1] if self.scores.ndim == 1 else range(self.scores.shape[1])
        return 1.0 * np.equal.outer(self.labels, classes)


def list_populations(
    path: Path, max_count: int | None = None, thinning: int = 1
) -> list[Population]:
    """Evenly spaced populations of a task. They alternately keep 1 / `thinning` of class 1, or of
    the other classes."""
    table = pd.read_csv(path, dtype={"sample": str})
    columns = "score" if "score" in table else list(table.filter(regex=r"^p\d+$"))
    reference = table[table["sample"] == "reference"]
    names = sorted(set(table["sample"]) - {"reference"})
    indices = np.linspace(0, len(names) - 1, min(max_count or len(names), len(names))).round()
    populations = []
    for position, index in enumerate(indices.astype(int)):
        rows = table[table["sample"] == names[index]]
        is_thinned = (rows["label"] == 1) ^ bool(position % 2)
        rows = rows[~is_thinned | (is_thinned.cumsum() % thinning == 0)]
        arrays = (
            part[column].to_numpy() for part in (reference, rows) for column in (columns, "label")
        )
        populations.append(Population(names[index], *arrays))
    return populations


def iter_populations(
    paths: list[Path], max_count: int | None
) -> Iterator[tuple[Path, bp.Reference, Population]]:
    """Yield each task's populations, with its reference, which is fitted once for the task."""
    for path in paths:
        populations = list_populations(path, max_count)
        first = populations[0]
        reference = bp.Reference.from_scores(first.reference_scores, first.reference_labels)
        for population in populations:
            yield path, reference, population


def disable_retries() -> None:
    """Keep each fit's first run. Short chains would otherwise be repeated at greater length."""
    sampling._RETRY_TARGET_ACCEPTS = sampling._RETRY_THINNING_FACTORS = ()


def score_intervals(intervals: np.ndarray, truths: np.ndarray) -> dict[str, float]:
    """Of rows of median, low and high. The interval score is Gneiting and Raftery's (2007)."""
    medians, lows, highs = intervals.T
    distances = np.abs(truths - np.clip(truths, lows - 1e-12, highs + 1e-12))
    return {
        "coverage": (distances == 0).mean(),
        "width": (highs - lows).mean(),
        "interval_score": (highs - lows + 40 * distances).mean(),
        "error": np.abs(medians - truths).mean(),
    }


def compute_total_probability(population: Population) -> np.ndarray:
    """The mean probability after logistic calibration on the reference."""
    known, new = (
        logit(x.clip(1e-4, 1 - 1e-4))[:, None] if x.ndim == 1 else np.log(x.clip(1e-4, 1 - 1e-4))
        for x in (population.reference_scores, population.scores)
    )
    model = LogisticRegression(max_iter=500).fit(known, population.reference_labels)
    return model.predict_proba(new).mean(axis=0)[int(population.scores.ndim == 1) :]


def compute_band(population: Population) -> np.ndarray:
    """The baseline without labels: total probability, with a constant width in log odds."""
    centres = logit(compute_total_probability(population))
    return expit(np.add.outer(centres, [0, -BAND_HALF_WIDTH, BAND_HALF_WIDTH]))


def compute_prediction_powered(population: Population, rows: np.ndarray) -> np.ndarray:
    """The baseline with random labels: a regression estimator for a finite population."""
    scores, intervals = population.scores.reshape(len(population.scores), -1), []
    for column, outcomes in zip(scores.T, population.indicators[rows].T, strict=True):
        slope = max(np.cov(column[rows], outcomes)[0, 1] / (column[rows].var(ddof=1) + 1e-12), 0)
        residuals = outcomes - slope * column[rows]
        error = np.sqrt(residuals.var(ddof=2) * (1 / len(rows) - 1 / len(column)))
        estimate = slope * column.mean() + residuals.mean()
        intervals.append(estimate + ndtri(0.975) * error * np.array([0, -1, 1]))
    return np.clip(intervals, 0, 1)


RESAMPLED_SIZES = [
    (5_000, 1_000, 0.3),
    (2_000, 20_000, 0.1),
    (10_000, 20_000, 0.02),
    (500, 5_000, 0.6),
    (5_000, 100_000, 0.4),
]
"""Reference rows, population rows and prevalence."""


def resample_population(
    pool: pd.DataFrame, sizes: tuple[int, int, float], rng: np.random.Generator
) -> Population:
    """Draw a reference at random and a population by class, so that prior shift holds exactly."""
    reference_count, row_count, prevalence = sizes
    scores, labels = pool["score"].to_numpy(), pool["label"].to_numpy()
    known = rng.integers(len(pool), size=reference_count)
    weights = np.where(labels, prevalence / labels.sum(), (1 - prevalence) / (1 - labels).sum())
    rows = rng.choice(len(pool), row_count, p=weights)
    return Population("", scores[known], labels[known], scores[rows], labels[rows])
