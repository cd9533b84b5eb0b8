"""The order of rating grades, best first."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import betainc

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import pad_numbers

# Each entry has the spelling of S&P and, if it differs, that of Moody's.
_AGENCY_LETTERS = ["AAA", "AA", "A", "BBB BAA", "BB BA", "B", "CCC CAA", "CC CA", "C"]
_AGENCY_RANKS = {
    letters: index
    for index, spellings in enumerate(_AGENCY_LETTERS)
    for letters in spellings.split()
}
_AGENCY_PATTERN = re.compile(r"([ABC]{1,3})([-+−123]?)(?:[-/ ]*[CD]A*C*)?", re.IGNORECASE)
_NOTCH_RANKS = {"+": 0, "1": 0, "": 1, "2": 1, "-": 2, "−": 2, "3": 2}
_NUMBERED_PATTERN = re.compile(r"\D*\d.*|[A-Z][-+]?", re.IGNORECASE)
_ORDER_REMEDY = "List the best grade first, or give each grade a rank, in which 1 is best."


def infer_order_from_names(grades: Sequence[str]) -> list[int] | None:
    """Return the indices of `grades`, best first, or None if the names imply no order.

    A rating agency's grades get the agency's order. Other names that are sorted as text (1, 10, 2)
    get their natural order (1, 2, 10). Both rules undo the text sort of a pivot table.
    """
    indices = range(len(grades))
    parsed = [
        (match[1].upper(), match[2])
        for name in grades
        if (match := _AGENCY_PATTERN.fullmatch(name))
    ]
    ranks = [
        (_AGENCY_RANKS[letters], _NOTCH_RANKS[notch])
        for letters, notch in parsed
        if letters in _AGENCY_RANKS
    ]
    if len(set(ranks)) == len(grades) and any(len(letters) > 1 for letters, _ in parsed):
        return sorted(indices, key=ranks.__getitem__)
    if list(grades) == sorted(grades):
        return sorted(indices, key=lambda index: pad_numbers(grades[index]))
    return None


def sort_topologically(
    grades: Sequence[str], pairs: Iterable[tuple[object, str]]
) -> tuple[str, ...]:
    """Order `grades` so that the first grade of each of `pairs` precedes the second."""
    remaining, order, pairs = list(grades), [], set(pairs)
    while remaining:
        blocked = {successor for predecessor, successor in pairs if predecessor in remaining}
        if not (ready := [grade for grade in remaining if grade not in blocked]):
            raise InputError(f"The periods put their grades in different orders. {_ORDER_REMEDY}")
        order.append(ready[0])
        remaining.remove(ready[0])
    return tuple(order)


def require_best_first(grades: Sequence[str], obligors: np.ndarray, defaults: np.ndarray) -> None:
    """Raise `InputError` if a one-sided trend test at 5% finds falling default rates."""
    obligor_count, rate = obligors.sum(), defaults.sum() / obligors.sum()
    centred_rank = np.cumsum(obligors) - obligors / 2 - obligor_count / 2
    standard_error = np.sqrt(rate * (1 - rate) * (obligors @ centred_rank**2))
    is_falling = centred_rank @ defaults < -1.65 * standard_error
    # The normal approximation is anti-conservative for one or two defaults. A lower bound on the
    # exact p-value is the probability that no default is in a worse grade than the best grade
    # that has a default.
    min_p_value = (np.cumsum(obligors)[np.argmax(defaults > 0)] / obligor_count) ** defaults.sum()
    if is_falling and min_p_value < 0.05:
        raise InputError(f"Default rates fall from {grades[0]} to {grades[-1]}. {_ORDER_REMEDY}")


def reject_rate_inversions(
    grades: Sequence[str], obligors: np.ndarray, defaults: np.ndarray, *, is_reordered: bool = False
) -> None:
    """Raise `InputError` if a grade's default rate significantly exceeds a later grade's.

    Real curves have inversions, so numbered or agency grades in their given order are rejected
    only for an extreme one. Any other order is less certain, and a smaller inversion rejects it.
    `is_reordered` is True if the order comes from the names and differs from the row order.
    """
    is_standard_scale = all(
        _NUMBERED_PATTERN.fullmatch(name) or _AGENCY_PATTERN.fullmatch(name) for name in grades
    )
    is_alphabetical = list(grades) == sorted(grades, key=str.casefold)
    if is_standard_scale and not is_reordered:
        min_rate_ratio, significance = 5.0, 1e-6
    else:
        min_rate_ratio, significance = 1.25, 0.05 if is_reordered or is_alphabetical else 0.001
    earlier_indices, later_indices = np.triu_indices(len(grades), 1)
    is_inverted = (
        defaults[earlier_indices] * obligors[later_indices]
        > min_rate_ratio * defaults[later_indices] * obligors[earlier_indices]
    )
    first, second = earlier_indices[is_inverted], later_indices[is_inverted]
    # At equal rates, the first grade's count of the pair's defaults is approximately binomial.
    obligor_share = obligors[first] / (obligors[first] + obligors[second])
    p_values = betainc(defaults[first], defaults[second] + 1, obligor_share)
    if p_values.size and p_values.min() * len(earlier_indices) < significance:
        worse, better = first[p_values.argmin()], second[p_values.argmin()]
        raise InputError(
            f"Grade {grades[worse]} {'is by its name' if is_reordered else 'is listed'} before "
            f"{grades[better]}, but {defaults[worse] / obligors[worse]:.2%} of it defaulted "
            f"against {defaults[better] / obligors[better]:.2%}: the counts contradict the order. "
            f"{_ORDER_REMEDY}"
        )
