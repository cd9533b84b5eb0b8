"""Coverage of the 95% intervals of `estimate`, in simulated scenarios with a known truth.

Each trial draws a new reference and a new population. The standard error is over trials, so it
allows for the correlation between the intervals of one fit.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, softmax

import bayes_prior as bp

type Interval = tuple[Any, Any]
type Sample = tuple[np.ndarray, np.ndarray]
"""Scores and labels."""

CLASS_PREVALENCES = np.array([0.1, 0.3, 0.6])


@dataclass(frozen=True)
class Trial:
    """The arguments of `estimate`, and the true value of the interval that `select` returns."""

    arguments: dict[str, Any]
    truth: Any
    select: Callable[[bp.Posterior], Interval] = bp.Posterior.interval


def draw_binormal(
    rng: np.random.Generator, row_count: int, prevalence: Any, separation: float = 1.5
) -> Sample:
    labels = rng.random(row_count) < prevalence
    return rng.normal(size=row_count) + separation * labels, labels


def draw_class_scores(
    rng: np.random.Generator, row_count: int, prevalences: np.ndarray, drift: float = 0
) -> Sample:
    """With `drift`, the classes are closer, and all scores move by a random vector."""
    labels = rng.choice(3, row_count, p=prevalences)
    means = (2 - drift) * np.eye(3)[labels] + rng.normal(0, drift / 2, 3)
    return softmax(2 * rng.normal(means), axis=1), labels


def draw_class_reference(rng: np.random.Generator, row_count: int = 1500) -> bp.Reference:
    return bp.Reference.from_scores(*draw_class_scores(rng, row_count, CLASS_PREVALENCES[::-1]))


def keep_labels(labels: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
    """`labels` at the indices `rows` and NaN elsewhere, or None if there are no `rows`."""
    return np.where(np.isin(np.arange(len(labels)), rows), labels, np.nan) if len(rows) else None


def simulate_population(
    rng: np.random.Generator,
    *,
    odds: str = "drifting",
    row_count: int = 5000,
    prevalence: float = 0.3,
    reference_positives: int = 200,
    drift: float = 0,
    label_count: int = 0,
    selection: str = "random",
    target: str = "prevalence",
) -> Trial:
    """Two classes, with 1,000 reference rows. `drift` is added to every score."""
    reference_labels = np.arange(1000) < reference_positives
    reference = bp.Reference.from_scores(rng.normal(1.5 * reference_labels), reference_labels)
    scores, labels = draw_binormal(rng, row_count, prevalence)
    arguments = {"reference": reference, "new_scores": scores + drift, "odds": odds}
    rows = np.arange(label_count)
    if selection == "score":
        inclusion = np.where(scores > 1, 5.0, 1.0)
        rows = rng.choice(row_count, label_count, replace=False, p=inclusion / inclusion.sum())
    elif selection == "plan":
        rows = bp.estimate(**arguments, rng=rng).plan(scores + drift, label_count, rng=rng).rows
    arguments["labels"] = keep_labels(labels, rows)
    probes = np.array([-1.4, 0.4, 2.4])

    def select_rows(posterior: bp.Posterior) -> Interval:
        table = posterior.recalibrate(probes + drift)
        return table["low"], table["high"]

    def select_threshold(posterior: bp.Posterior) -> Interval:
        table = posterior.at_threshold(scores + drift, 1.2 + drift).loc[["precision", "recall"]]
        return table["low"], table["high"]

    is_flagged, log_odds = scores >= 1.2, np.log(prevalence / (1 - prevalence))
    if target == "threshold":
        metrics = labels[is_flagged].mean(), is_flagged[labels].mean()
        return Trial(arguments, np.array(metrics), select_threshold)
    return {
        "prevalence": Trial(arguments, prevalence),
        "share": Trial(arguments, labels.mean(), bp.Posterior.share_interval),
        "rows": Trial(arguments, expit(log_odds + 1.5 * probes - 1.125), select_rows),
    }[target]


def simulate_weighted_sample(rng: np.random.Generator) -> Trial:
    """Calibrated scores, of which only a tenth of the low ones are sampled."""
    scores = draw_binormal(rng, 4000, 0.2)[0]
    inclusion = np.where(scores > 1, 1, 0.1)
    is_sampled = rng.random(4000) < inclusion
    arguments = {
        "reference": bp.Reference.from_prevalence(0.5),
        "new_scores": expit(1.5 * scores[is_sampled] - 1.125),
        "weights": 1 / inclusion[is_sampled],
    }
    return Trial(arguments, 0.2)


def simulate_covariate_shift(rng: np.random.Generator) -> Trial:
    """Lower PDs, each of which is still correct."""
    reference_pds, pds = expit(rng.normal([[-3.6], [-3.65]], 1, (2, 20_000)))
    reference = bp.Reference.from_scores(reference_pds, rng.random(20_000) < reference_pds)
    return Trial({"reference": reference, "new_scores": pds}, pds.mean())


def simulate_clusters(rng: np.random.Generator) -> Trial:
    """Forty authors with a hundred posts each."""
    ids = np.arange(40).repeat(100)
    arguments = {
        "reference": bp.Reference.from_scores(*draw_binormal(rng, 50_000, 0.3, 2)),
        "new_scores": draw_binormal(rng, len(ids), rng.beta(0.5, 2, 40)[ids], 2)[0],
    }
    return Trial(arguments | {"ids": ids, "odds": "estimated"}, 0.2)


def simulate_groups(rng: np.random.Generator, *, grouping: str) -> Trial:
    """Thirty similar segments and a large outlier, or 36 periods with a trend and a jump."""
    indices = np.arange(36)
    prevalences = 0.15 + 0.05 * np.sin(indices / 6) + 0.25 * (indices >= 24)
    groups = indices.repeat(500)
    if grouping == "by":
        prevalences = np.append(expit(rng.normal(-1.5, 0.15, 30)), 0.7)
        groups = np.arange(31).repeat([100] * 30 + [20_000])
    arguments = {
        "reference": bp.Reference.from_scores(*draw_binormal(rng, 50_000, 0.3)),
        "new_scores": draw_binormal(rng, len(groups), prevalences[groups])[0],
    }
    return Trial(arguments | {grouping: groups, "odds": "estimated"}, prevalences)


def draw_flag_arguments(
    rng: np.random.Generator, prevalences: np.ndarray, row_counts: Any, reference_size: int
) -> dict[str, Any]:
    """Segments of hard predictions, with a TPR of 0.85 and an FPR of 0.1."""
    class_sizes = (reference_size * np.array([0.3, 0.7])).astype(int)
    reference_flags = rng.binomial(class_sizes, [0.85, 0.1])
    counts = np.append(reference_flags, class_sizes - reference_flags)
    flags = rng.binomial(row_counts, 0.1 + 0.75 * prevalences)
    return {
        "reference": bp.Reference.from_scores([1, 1, 0, 0], [1, 0, 1, 0], counts=counts),
        "new_scores": np.repeat([1, 0], len(flags)),
        "counts": np.append(flags, row_counts - flags),
        "by": np.tile(np.arange(len(flags)), 2),
        "odds": "estimated",
    }


def simulate_small_outlier(rng: np.random.Generator) -> Trial:
    prevalences, row_counts = np.array([0.15] + [0.02] * 8), np.array([150] + [3000] * 8)
    arguments = draw_flag_arguments(rng, prevalences, row_counts, 5000)
    return Trial(arguments, 0.15, lambda x: tuple(end[0] for end in x.interval()))


def simulate_total(rng: np.random.Generator, *, is_rare: bool) -> Trial:
    """Twenty segments of a rare class, or eight equal batches with a small reference."""
    prevalences = expit(rng.normal(-5.3, 0.5, 20)) if is_rare else np.full(8, 0.2)
    arguments = draw_flag_arguments(rng, prevalences, *((2000, 5000) if is_rare else (5000, 500)))
    return Trial(arguments, prevalences.mean(), lambda x: x.total.interval())


def simulate_rise(rng: np.random.Generator) -> Trial:
    """A rise from 0.3% to 0.4% in the last of four periods of five million rows."""
    grid, prevalences = np.linspace(-4, 8, 241), np.array([0.003, 0.003, 0.003, 0.004])[:, None]
    densities = prevalences * stats.norm.pdf(grid, 3) + (1 - prevalences) * stats.norm.pdf(grid)
    counts = rng.multinomial(5_000_000, densities / densities.sum(axis=1, keepdims=True))
    arguments = {
        "reference": bp.Reference.from_scores(*draw_binormal(rng, 1000, 0.3, 3)),
        "new_scores": np.tile(grid, 4),
        "counts": counts.ravel(),
        "periods": np.arange(4).repeat(len(grid)),
    }
    return Trial(arguments | {"odds": "estimated"}, 0.001, lambda x: x.change(2, 3).interval())


def simulate_lenient_judge(rng: np.random.Generator, *, label_count: int) -> Trial:
    """Two models with equal pass rates. The judge's FPR is 0.25 for one, and 0.5 for the other."""

    def draw_verdicts(labels: np.ndarray, fpr: Any) -> np.ndarray:
        return rng.random(len(labels)) < np.where(labels, 0.95, fpr)

    reference_labels, labels = rng.random(1000) < 0.6, rng.random(4000) < 0.6
    reference = bp.Reference.from_scores(draw_verdicts(reference_labels, 0.25), reference_labels)
    by = np.arange(4000) % 2
    arguments = {
        "reference": reference,
        "new_scores": draw_verdicts(labels, 0.25 + 0.25 * by),
        "labels": keep_labels(labels, np.arange(2 * label_count)),
    }
    return Trial(arguments | {"by": by}, 0, lambda x: x.change(0, 1).interval())


def simulate_classes(
    rng: np.random.Generator, *, odds: str = "drifting", drift: float = 0, selection: str = ""
) -> Trial:
    """With a `selection` of 300 labels, 30% of the last class has become the first."""
    scores, labels = draw_class_scores(rng, 3000, CLASS_PREVALENCES, drift)
    arguments = {"reference": draw_class_reference(rng), "new_scores": scores, "odds": odds}
    if not selection:
        return Trial(arguments, CLASS_PREVALENCES)
    labels, rows = np.where((labels == 2) & (rng.random(3000) < 0.3), 0, labels), np.arange(300)
    if selection == "score":
        rows = np.union1d(rows[:150], np.argsort(scores[:, 0])[-150:])
    elif selection == "plan":
        rows = bp.estimate(**arguments, rng=rng).plan(scores, 300, rng=rng).rows
    return Trial(arguments | {"labels": keep_labels(labels, rows)}, np.array([0.28, 0.3, 0.42]))


def simulate_class_segments(rng: np.random.Generator) -> Trial:
    """Thirty similar segments of a hundred rows."""
    prevalences = softmax(rng.normal([0, 0.5, 1], 0.1, (30, 3)), axis=1)
    arguments = {
        "reference": draw_class_reference(rng, 6000),
        "new_scores": np.vstack([draw_class_scores(rng, 100, row)[0] for row in prevalences]),
    }
    return Trial(arguments | {"by": np.arange(30).repeat(100), "odds": "estimated"}, prevalences)


def simulate_class_bias(rng: np.random.Generator, *, label_count: int) -> Trial:
    """Two equal segments. In one, the first class's logit is raised by 1.2."""
    (scores, labels), by = draw_class_scores(rng, 6000, CLASS_PREVALENCES), np.arange(6000) % 2
    arguments = {
        "reference": draw_class_reference(rng, 6000),
        "new_scores": softmax(np.log(scores) + np.outer(by, [1.2, 0, 0]), axis=1),
        "labels": keep_labels(labels, np.arange(2 * label_count)),
    }
    return Trial(arguments | {"by": by}, 0, lambda x: x.change(0, 1).interval())


_simulate_estimated = partial(simulate_population, odds="estimated")
_simulate_labelled = partial(simulate_population, label_count=150)

SCENARIOS: dict[str, Callable[[np.random.Generator], Trial]] = {
    "fixed_weighted": simulate_weighted_sample,
    "estimated": _simulate_estimated,
    "estimated_share": partial(_simulate_estimated, target="share"),
    "estimated_rows": partial(_simulate_estimated, target="rows"),
    "estimated_threshold": partial(_simulate_estimated, target="threshold"),
    "estimated_few_positives": partial(_simulate_estimated, reference_positives=5),
    "estimated_few_rows": partial(_simulate_estimated, row_count=20),
    "estimated_rare": partial(_simulate_estimated, row_count=20_000, prevalence=0.005),
    "estimated_labels": partial(_simulate_labelled, odds="estimated", selection="score"),
    "prior_shift": partial(simulate_population, prevalence=0.1, reference_positives=400),
    "covariate_shift": simulate_covariate_shift,
    "labels_slight_drift": partial(_simulate_labelled, drift=0.05),
    "labels_moderate_drift": partial(_simulate_labelled, drift=0.25),
    "labels_large_drift": partial(_simulate_labelled, drift=0.8),
    "labels_share": partial(_simulate_labelled, drift=0.25, target="share"),
    "labels_threshold": partial(_simulate_labelled, drift=0.5, target="threshold"),
    "labels_by_score": partial(_simulate_labelled, drift=0.25, selection="score"),
    "labels_planned": partial(_simulate_labelled, drift=0.25, selection="plan"),
    "clusters": simulate_clusters,
    "segments": partial(simulate_groups, grouping="by"),
    "periods": partial(simulate_groups, grouping="periods"),
    "small_outlier": simulate_small_outlier,
    "total_of_rare_segments": partial(simulate_total, is_rare=True),
    "total_of_batches": partial(simulate_total, is_rare=False),
    "rise_in_rare_class": simulate_rise,
    "lenient_judge": partial(simulate_lenient_judge, label_count=0),
    "lenient_judge_labels": partial(simulate_lenient_judge, label_count=100),
    "classes_estimated": partial(simulate_classes, odds="estimated"),
    "classes_prior_shift": simulate_classes,
    "classes_drift": partial(simulate_classes, drift=0.7),
    "classes_labels": partial(simulate_classes, selection="random"),
    "classes_labels_by_score": partial(simulate_classes, selection="score"),
    "classes_labels_planned": partial(simulate_classes, selection="plan"),
    "class_segments": simulate_class_segments,
    "class_bias": partial(simulate_class_bias, label_count=0),
    "class_bias_labels": partial(simulate_class_bias, label_count=300),
}


def run_trial(name: str, seed: int, trial_index: int) -> dict[str, float]:
    """The coverage and mean width of one fit's intervals, and whether its sampler failed."""
    rng = np.random.default_rng([seed, trial_index])
    trial = SCENARIOS[name](rng)
    posterior = bp.estimate(**trial.arguments, rng=rng)
    low, high = map(np.asarray, trial.select(posterior))
    return {
        "coverage": float(np.mean((low <= trial.truth) & (trial.truth <= high))),
        "width": float(np.mean(high - low)),
        "failed": not posterior.checks["sampler"].passed,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400, help="per scenario (default: 400)")
    parser.add_argument(
        "--only", nargs="+", choices=SCENARIOS, metavar="NAME", help="any of %(choices)s"
    )
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.trials < 2:
        parser.error(f"--trials is {options.trials}. A standard error needs at least 2.")
    print(f"{'scenario':<26}{'coverage':>9}{'s.e.':>8}{'width':>9}{'sampler failures':>18}")
    for name in options.only or SCENARIOS:
        table = pd.DataFrame([run_trial(name, options.seed, i) for i in range(options.trials)])
        coverage, failures = table["coverage"], f"{table['failed'].sum()} of {len(table)}"
        print(
            f"{name:<26}{coverage.mean():>9.1%}{coverage.sem():>8.1%}"
            f"{table['width'].mean():>9.4f}{failures:>18}",
            flush=True,
        )


if __name__ == "__main__":
    main()
