"""Simulated scores with known prevalences, and summaries of intervals."""

import numpy as np
from scipy.special import expit, logit, softmax

import bayes_prior as bp


def draw_binormal(rng, row_count, prevalence, separation=1.5):
    """Unit normal scores whose class means are 0 and `separation`, and their labels."""
    labels = rng.random(row_count) < prevalence
    return rng.normal(size=row_count) + separation * labels, labels


def compute_probabilities(scores, prevalence, separation=1.5):
    """The true probabilities of binormal scores at `prevalence`."""
    return expit(logit(prevalence) + separation * scores - separation**2 / 2)


def compute_relative_odds(scores, separation=1.5):
    return np.exp(separation**2 / 2 - separation * scores)


def draw_class_scores(rng, row_count, prevalences, separation=1.5):
    """Class probabilities that are calibrated under equal prevalences, and their labels."""
    class_count = len(prevalences)
    labels = rng.choice(class_count, row_count, p=prevalences)
    points = rng.normal(size=(row_count, class_count)) + separation * np.eye(class_count)[labels]
    return softmax(separation * points, axis=1), labels


def draw_groups(rng, prevalences, row_counts):
    """Binormal scores, their labels, and each row's index in `prevalences`."""
    groups = np.repeat(np.arange(len(prevalences)), row_counts)
    return *draw_binormal(rng, len(groups), np.asarray(prevalences)[groups]), groups


def keep_labels(labels, rows):
    """`labels` at the indices `rows`, and NaN elsewhere."""
    return np.where(np.isin(np.arange(len(labels)), rows), labels, np.nan)


def build_flag_reference(true_positives, false_negatives, false_positives, true_negatives):
    """A reference of hard predictions, from its confusion matrix."""
    counts = [true_positives, false_negatives, false_positives, true_negatives]
    return bp.Reference.from_scores([1, 0, 1, 0], [1, 1, 0, 0], counts=counts)


def build_flag_columns(flag_counts, row_counts, grouping="by"):
    """The arguments of `estimate` for hard predictions, with a group for each flag count."""
    return {
        "new_scores": np.repeat([1, 0], len(flag_counts)),
        "counts": np.append(flag_counts, np.subtract(row_counts, flag_counts)),
        grouping: np.tile(np.arange(len(flag_counts)), 2),
    }


def compute_min_coverage(trial_count, level=0.95):
    """`level` less three binomial standard errors."""
    return level - 3 * np.sqrt(level * (1 - level) / trial_count)


def covers_truth(interval, truth):
    low, high = map(np.asarray, interval)
    return (low <= truth) & (truth <= high)


def compute_width(interval):
    return np.asarray(interval[1] - interval[0])
