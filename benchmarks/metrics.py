"""Coverage and error of `compute_metrics` on populations that shifted naturally.

    python benchmarks/metrics.py TASK.csv.gz... [--labels 200] [--max-populations 4] [--draws 250]

The truth is scikit-learn's metric on all of a population's labels. Each population is fitted with
random labels, which are then passed again or omitted, and without labels. The baseline takes the
scores, calibrated on the reference, at face value. Every task has the same weight.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from natural import compute_seed, mask_labels, sample_rows
from natural_tasks import Population, disable_retries, iter_populations
from sklearn import metrics

import bayes_prior as bp


def compute_expected_metrics(scores: np.ndarray, probabilities: np.ndarray) -> pd.Series:
    """The metrics if each row counts in each class with its entry of `probabilities`."""
    is_binary = scores.ndim == 1
    matrix = np.column_stack([1 - scores, scores]) if is_binary else scores
    row_count, class_count = matrix.shape
    weights = probabilities.T.ravel()
    labels = np.repeat(np.arange(class_count), row_count)[weights > 0]
    matrix, weights = np.tile(matrix, (class_count, 1))[weights > 0], weights[weights > 0]
    predicted = (matrix[:, 1] >= 0.5) * 1 if is_binary else matrix.argmax(axis=1)
    classes = [1] if is_binary else list(range(class_count))
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        labels,
        predicted,
        labels=classes,
        average="macro",
        sample_weight=weights,
        zero_division=np.nan,
    )
    areas = [
        metrics.roc_auc_score(labels == k, matrix[:, k], sample_weight=weights)
        for k in classes
        if 0 < (labels == k).mean() < 1
    ]
    errors = ((matrix - np.eye(class_count)[labels])[:, classes] ** 2).sum(axis=1)
    is_probability = 0 <= scores.min() <= scores.max() <= 1
    return pd.Series(
        {
            "accuracy": metrics.accuracy_score(labels, predicted, sample_weight=weights),
            "precision": precision,
            "recall": recall,
            "f1": f1,
            "roc_auc": np.mean(areas or np.nan),
            "brier_score": np.average(errors, weights=weights) if is_probability else np.nan,
        }
    )


def run_population(
    reference: bp.Reference, population: Population, seed: int, options
) -> Iterator[pd.DataFrame]:
    scores, one_hot = population.scores, np.eye(len(reference.classes))[population.labels]
    truth = compute_expected_metrics(scores, one_hot)
    calibrated = reference.recalibrate(scores).to_numpy()
    calibrated = np.hstack([1 - calibrated, calibrated]) if scores.ndim == 1 else calibrated
    labels = mask_labels(population, sample_rows(population, options.labels, seed))
    labelled, unlabelled = (
        bp.estimate(reference, scores, labels=x, draws=options.draws, rng=0) for x in (labels, None)
    )
    tables = {
        "labels passed": labelled.compute_metrics(scores, labels=labels),
        "labels omitted": labelled.compute_metrics(scores),
        "no labels": unlabelled.compute_metrics(scores),
        "face value": compute_expected_metrics(scores, calibrated).to_frame("estimate"),
    }
    for case, table in tables.items():
        table = table.reindex(columns=["estimate", "low", "high"])
        width = table["high"] - table["low"]
        is_covered = truth.between(table["low"] - 1e-9, table["high"] + 1e-9).where(width.notna())
        figures = {
            "coverage": is_covered,
            "width": width,
            "error": (table["estimate"] - truth).abs(),
        }
        result = pd.DataFrame(figures, dtype=float)[truth.notna()]
        yield result.rename_axis("metric").reset_index().assign(case=case)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="+", type=Path)
    parser.add_argument("--labels", type=int, default=200)
    parser.add_argument("--max-populations", type=int)
    parser.add_argument("--draws", type=int, help="for each chain; also turns retries off")
    options = parser.parse_args()
    if options.draws:
        disable_retries()
    trials, population_count = [], 0
    for path, reference, population in iter_populations(options.tasks, options.max_populations):
        tables = run_population(reference, population, compute_seed(path, population, 0), options)
        trials += [table.assign(task=path.name) for table in tables]
        population_count += 1
    by_task = pd.concat(trials).groupby(["case", "metric", "task"], sort=False).mean()
    table = 100 * by_task.groupby(["case", "metric"], sort=False).mean()
    print(table.round(1).to_string(), table.groupby("case").mean().round(1).to_string(), sep="\n\n")
    print(f"{population_count} populations. All figures are percentages.")


if __name__ == "__main__":
    main()
