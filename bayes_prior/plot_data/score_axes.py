"""The x axis of a plot by score or grade: its title, tick positions and tick labels.

A *knot* is one of the reference's scores. An *isolated* score is one that the curve excludes, such
as a code for "no score". A *log slope* is the log of the ROC curve's slope, which is -log λ₀ for
the relative odds λ₀.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from bayes_prior.reference.curve import Curve
from bayes_prior.reference.reference import Reference
from bayes_prior.reference.scales import RankCells

_TICK_COUNT = 7


@dataclass(frozen=True)
class ScoreAxis:
    """Tick positions that increase towards the positive class, and the score or grade at each."""

    title: str
    ticks: np.ndarray
    labels: tuple[str, ...]


def build_grade_axis(grades: tuple[str, ...]) -> ScoreAxis:
    return ScoreAxis("Grade", np.arange(len(grades), dtype=float), grades)


def build_rank_axis(curve: Curve, cells: RankCells) -> ScoreAxis:
    """Return an axis with evenly spaced ticks at knots, then a tick for each isolated score."""
    positions, isolated = curve.positions[1::2], curve.isolated_cells // 2
    ordered = np.delete(np.arange(len(positions)), isolated)
    targets = np.linspace(positions[ordered[0]], positions[ordered[-1]], _TICK_COUNT)
    nearest = ordered[np.abs(positions[ordered] - targets[:, None]).argmin(axis=1)]
    knots = np.append(np.unique(nearest), isolated)
    sample = "population" if curve.origin == "population" else "reference"
    title = "Score" if curve.is_hard else f"Score, spaced by its rank in the {sample}"
    return ScoreAxis(title, positions[knots], format_scores(cells.sign * cells.knots[knots]))


def build_log_odds_axis(log_slopes: np.ndarray, prevalence: float | None) -> ScoreAxis:
    ticks = np.unique(np.linspace(log_slopes.min(), log_slopes.max(), _TICK_COUNT))
    title = "Score, spaced by its log odds" if prevalence else "Relative odds, reversed log scale"
    return ScoreAxis(title, ticks, format_scores(convert_to_scores(ticks, prevalence)))


def relabel_score_axis(axis: ScoreAxis, reference: Reference) -> ScoreAxis:
    """Label a combined score as such or, for two classes, replace verdicts' indices by names."""
    if reference.combiner:
        return replace(axis, title=axis.title.replace("Score", "Combined score"))
    if reference.predictions is None or len(reference.classes) > 2:
        return axis
    names = {str(index): str(name) for index, name in enumerate(reference.predictions)}
    return ScoreAxis("Verdict", axis.ticks, tuple(names.get(x, x) for x in axis.labels))


def convert_to_scores(log_slopes: np.ndarray, prevalence: float | None) -> np.ndarray:
    """Convert `log_slopes` to probabilities at `prevalence`, or to relative odds if it is None."""
    return np.exp(-log_slopes) if prevalence is None else expit(log_slopes + logit(prevalence))


def format_scores(scores: np.ndarray) -> tuple[str, ...]:
    """Format `scores` with enough digits to differ from 1 and from each other, up to 12."""
    with np.errstate(divide="ignore"):
        nine_counts = np.nan_to_num(-np.log10(np.abs(1 - scores)), posinf=0).clip(0, 9).astype(int)
    # 0.9996 has three leading nines and needs four digits. Integers are not rounded.
    min_digits = np.where(scores == scores.round(), 12, nine_counts + 1)
    for digits in range(3, 12):
        pairs = zip(scores + 0.0, np.maximum(digits, min_digits), strict=True)
        labels = tuple(f"{float(f'{score:.{precision}g}'):.12g}" for score, precision in pairs)
        if len(set(labels)) == len(set(scores)):
            break
    return labels
