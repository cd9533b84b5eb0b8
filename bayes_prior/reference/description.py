"""The one-line description of a reference."""

from collections.abc import Sequence
from typing import cast

from bayes_prior.inputs.columns import Name, format_names
from bayes_prior.printing import format_count, to_printable
from bayes_prior.reference.class_odds import ClassOdds
from bayes_prior.reference.curve import Curve, compute_auc
from bayes_prior.reference.published_rates import EXACT_RATE_ROW_COUNT
from bayes_prior.reference.scales import GivenOdds, GradeCells, RankCells


def describe_reference(
    odds: Sequence[Curve | ClassOdds | GivenOdds],
    prevalence: float,
    has_segments: bool,
    predictions: Sequence[Name] | None,
) -> str:
    """Describe a reference in one line."""
    first = odds[0]
    if isinstance(first, ClassOdds):
        if first.is_from_population:
            return "none, so the population's own labels say what the scores mean"
        source = "exact probabilities"
        if first.labels is not None:
            unscored_count = 0 if first.unscored_counts is None else first.unscored_counts.sum()
            source = f"{len(first.labels) + unscored_count:,.0f} rows"
        return f"{source} of {len(first.prevalence)} classes"
    if isinstance(first, GivenOdds):
        if first.prevalence is None:
            return "scores taken as exact relative odds"
        return f"scores taken as exact probabilities at a prevalence of {prevalence:.2%}"

    if first.origin == "published":
        # Cell 3 of the five holds the flagged rows, and cell 1 the others.
        rates = (("sensitivity", first.positives, 3), ("specificity", first.negatives, 1))
        return "a test with " + " and ".join(
            f"{name} {rows[correct_index] / rows.sum():.2%} "
            + (
                "taken as exact"
                if rows.sum() > EXACT_RATE_ROW_COUNT / 2
                else f"in {rows.sum():,.0f} rows"
            )
            for name, rows, correct_index in rates
        )
    if first.origin == "population":
        return "none, so the population's own labels give the curve"
    if isinstance(first.cells, GradeCells):
        unit = "obligors" if first.unweighted_counts is None else "effective obligors"
        grades_text = format_count(len(first.row_counts), "grade")
        sample_text = f"{first.row_counts.sum():,.0f} {unit} in {grades_text}"
        if not first.positives.any():
            return f"{sample_text}, with no default"
        auc, _ = compute_auc(first.positives, first.negatives)
        return f"{sample_text}, {prevalence:.2%} defaulted, AUC {auc:.3f}"

    curves = cast(Sequence[Curve], odds)
    rows = sum(curve.row_counts.sum() for curve in curves)
    row_kind = "labelled" if first.unweighted_counts is None else "effective"
    source = "" if first.stated_prevalence is None else "from a population "
    sample_text = f"{rows:,.0f} {row_kind} rows, {source}{prevalence:.2%} positive"
    signs = {getattr(curve.cells, "sign", 0) for curve in curves}
    directions = {1: "high scores mean positive", -1: "low scores mean positive"}
    if predictions is not None:
        scale_text = to_printable(
            f"predictions {(', ' if predictions[2:] else ' and ').join(predictions)}"
        )
    elif len(signs) == 1:
        scale_text = directions[signs.pop()]
    else:
        scale_text = "the direction of the scores differs by segment"
    values = sorted({value for curve in curves for value in _get_isolated_values(curve)})
    if values and predictions is None:
        values_text = format_names(f"{value:.10g}" for value in values)
        scale_text += f"; fitted apart from the curve: score {values_text}"
    if has_segments:
        return f"{sample_text}, {len(curves)} segments; {scale_text}"
    return f"{sample_text}, AUC {compute_auc(*first.ranked_counts)[0]:.3f}; {scale_text}"


def _get_isolated_values(curve: Curve) -> list[float]:
    cells = cast(RankCells, curve.cells)
    return (cells.sign * cells.knots[curve.scored_curve.isolated_cells // 2] + 0.0).tolist()
