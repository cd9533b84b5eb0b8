"""Detection of tied score values, such as 9999 for "no score", that violate monotonicity.

The null hypothesis is that P(positive | score) is monotone. A value's positive rate is then at
least that of any window of lower scores, and at most that of any window of higher scores. Each
comparison is a one-sided likelihood-ratio test of a 2 x 2 table, with a Bonferroni correction over
values, windows and directions. No fitted curve enters, so lack of fit cannot cause a rejection.

That test has little power at the ends of the range, where the windows that could contradict a value
hold few rows. A second test compares the outermost values with the spline fitted to the other rows.

A cell here is one of `RankCells`, and a window is a run of adjacent cells. A rejected value is
*isolated*: it gets a probability of its own, apart from the curve.
"""

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression
from scipy.special import betainc, expit, logit, ndtri, roots_hermitenorm, xlogy

from bayes_prior.reference.curve import Curve
from bayes_prior.reference.scales import RankCells

SIGNIFICANCE_LEVEL = 0.01
"""The family-wise error rate for one curve, of each of the two tests."""

MIN_TIED_ROWS = 20
"""A value is a *candidate* for the tests if at least this many rows share it."""
_MAX_CANDIDATES = 1000
_MAX_REMOVED_CELLS = 10
_SHORTLIST_SIZE = 8
"""The number of candidates with the largest statistics, among which the next outlier is chosen."""
_MAX_END_RUN = 3
"""The most cells at one end of the range that the second test leaves out together."""
_END_NODE_COUNT = 3
"""The number of the spline's nodes near an end with which the second test compares a cell."""
_NORMAL_POINTS, _NORMAL_WEIGHTS = roots_hermitenorm(200)


def find_isolated_values(
    scores: np.ndarray,
    is_positive: np.ndarray,
    counts: np.ndarray | None,
    effective_counts: np.ndarray | None,
    ids: np.ndarray | None,
) -> np.ndarray:
    """Return the score values that need a probability of their own.

    `counts` and `effective_counts` have an element for each score, or are None if all are 1.
    """
    if counts is None:
        values, row_counts = np.unique(scores, return_counts=True)
    else:
        values, inverse = np.unique(scores, return_inverse=True)
        row_counts = np.bincount(inverse, counts).astype(int)
    tied = np.flatnonzero(row_counts >= MIN_TIED_ROWS)
    if not tied.size or len(values) < 3:
        return np.empty(0)
    values = values[tied[np.argsort(-row_counts[tied], kind="stable")[:_MAX_CANDIDATES]]]
    cells = RankCells.from_scores(scores, 1, counts).add_knots(values)
    table, squares = _tabulate_classes(cells, scores, is_positive, counts, effective_counts, ids)
    is_occupied = table.any(axis=0)
    candidates, first = np.unique(cells.locate_cells(values), return_index=True)
    candidates = np.cumsum(is_occupied)[candidates] - 1
    table, squares = table[:, is_occupied], squares[:, is_occupied]
    # Swapping the classes turns a decreasing curve into an increasing one.
    fits = {
        sign: _find_outlying_cells(table[::sign], squares[::sign], candidates) for sign in (1, -1)
    }
    sign = max(fits, key=fits.__getitem__)
    isolated = fits[sign][1]
    isolated += _find_outlying_ends(cells, table[::sign], squares[::sign], candidates, isolated)
    return values[first][np.isin(candidates, isolated)]


def _tabulate_classes(
    cells: RankCells,
    scores: np.ndarray,
    is_positive: np.ndarray,
    counts: np.ndarray | None,
    effective_counts: np.ndarray | None,
    ids: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the effective counts by class and cell, and the sums of their squares.

    The squares are those of independent units: of each id's total if there are `ids`, else of rows.
    """
    cell_count = 2 * len(cells.knots) + 1
    codes = cells.locate_cells(scores) + cell_count * is_positive
    table = np.bincount(codes, effective_counts, 2 * cell_count).astype(float)
    if ids is not None:
        weights = np.ones(len(ids)) if effective_counts is None else effective_counts
        by_id = pd.Series(weights).groupby([codes, ids]).sum()
        squares = np.bincount(by_id.index.get_level_values(0), by_id**2, len(table))
    elif effective_counts is not None and counts is not None:
        squares = np.bincount(codes, effective_counts * (effective_counts / counts), len(table))
    else:
        squares = table
    return table.reshape(2, -1), squares.reshape(2, -1)


def _find_outlying_cells(
    table: np.ndarray, squares: np.ndarray, candidates: np.ndarray
) -> tuple[float, list[int]]:
    """Remove cells that contradict an increasing curve, one at a time.

    Returns the log likelihood, less the critical value for each removed cell, and those cells.
    """
    cell_count = table.shape[1]
    widths = 2 ** np.arange((cell_count - 1).bit_length() + 1)
    test_count = 4 * len(candidates) * len(widths)  # Two sides, in each of two directions.
    critical_value = ndtri(SIGNIFICANCE_LEVEL / test_count) ** 2 / 2
    isolated: list[int] = []
    while len(isolated) < min(_MAX_REMOVED_CELLS, cell_count - 2):
        is_kept = ~np.isin(np.arange(cell_count), isolated)
        statistics = _compare_with_windows(table * is_kept, squares * is_kept, candidates, widths)
        remainder = (table @ is_kept)[:, None] - table[:, candidates]
        statistics[(remainder < 1e-6).any(axis=0)] = 0  # The curve needs rows of both classes.
        shortlist = np.argsort(-statistics)[:_SHORTLIST_SIZE]
        rejected = candidates[shortlist[statistics[shortlist] > critical_value]].tolist()
        if not rejected:
            break
        # An outlier's neighbours are rejected too. Removing the outlier improves the fit most.
        isolated.append(max(rejected, key=lambda cell: _fit_isotonic(table, [*isolated, cell])))
    return _fit_isotonic(table, isolated) - critical_value * len(isolated), isolated


def _find_outlying_ends(
    cells: RankCells,
    table: np.ndarray,
    squares: np.ndarray,
    candidates: np.ndarray,
    isolated: list[int],
) -> list[int]:
    """Return the outermost cells whose log odds are less extreme than the spline's nearest end.

    Several codes may be adjacent, so each run of candidates from an end is left out in turn, and
    its innermost cell gets a one-sided binomial test against a few of the last nodes. The tail
    probability is averaged over the spline's posterior.
    """
    kept = np.delete(np.arange(table.shape[1]), isolated)
    table = table / (squares / table.clip(1e-9)).max(axis=0).clip(1)
    # Each has its end (1 for the top), its cells from that end inwards, and the remaining cells.
    runs = [
        (side, kept[::-side][:length], kept[::-side][length:][::-side])
        for side in (1, -1)
        for length in range(1, min(_MAX_END_RUN, len(kept) - 2) + 1)
        if np.isin(kept[::-side][:length], candidates).all()
    ]
    rejected: list[int] = []
    for side, run, others in runs:
        inward_counts = table[:, others[::-side]].cumsum(axis=1)
        negatives, positives = table[:, run[-1]]
        is_violation = side * (inward_counts[1] * negatives - inward_counts[0] * positives) > 0
        if not (is_violation.any() and inward_counts[:, -1].all()):
            continue
        curve = Curve.fit(cells, table[1, others], table[0, others])
        nodes = np.arange(len(curve.nodes))[:: -3 * side][:_END_NODE_COUNT, None]
        log_odds = curve.unconstrained_log_slope[nodes] + logit(curve.sample_prevalence)
        log_odds = log_odds + np.sqrt(curve.covariance[nodes, nodes]) * _NORMAL_POINTS
        unexpected, expected = table[::side, run[-1]]
        tails = betainc(unexpected, expected + 1, expit(-side * log_odds))
        p_value = np.average(tails, axis=1, weights=_NORMAL_WEIGHTS).min()
        if p_value < SIGNIFICANCE_LEVEL / (len(runs) * _END_NODE_COUNT):
            rejected = list({*rejected, *run.tolist()})
    remainder = table[:, np.setdiff1d(kept, rejected)]
    return rejected if remainder.shape[1] > 1 and remainder.any(axis=1).all() else []


def _compare_with_windows(
    table: np.ndarray, squares: np.ndarray, candidates: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    """Return each candidate's largest log likelihood ratio against an adjacent window of cells.

    Each ratio is divided by the largest design effect (weights, repeated ids) in its 2 x 2 table.
    """
    cells, offsets = candidates[:, None], np.append(-widths, widths)
    starts = cells + (offsets > 0)
    ends = (starts + offsets).clip(0, table.shape[1])
    sums = np.array([table, squares])
    cumulative = np.pad(sums.cumsum(axis=-1), [(0, 0), (0, 0), (1, 0)])
    window, window_squares = np.abs(cumulative[..., ends] - cumulative[..., starts])
    value, value_squares = sums[..., cells]
    log_ratio = sum(map(_compute_log_likelihood, (value, window)))
    log_ratio -= _compute_log_likelihood(value + window)
    effects = np.maximum(value_squares / value.clip(1e-9), window_squares / window.clip(1e-9))
    is_violation = (value[1] * window[0] - value[0] * window[1]) * offsets > 0
    return (is_violation * log_ratio / effects.max(axis=0).clip(1)).max(axis=1)


def _fit_isotonic(table: np.ndarray, isolated: list[int]) -> float:
    """Return the log likelihood of the best increasing curve, with `isolated` cells left free."""
    kept = np.delete(table, isolated, axis=1)
    blocks = isotonic_regression(kept[1] / kept.sum(axis=0), weights=kept.sum(axis=0)).blocks
    pooled = np.hstack([np.add.reduceat(kept, blocks[:-1], axis=1), table[:, isolated]])
    return float(_compute_log_likelihood(pooled).sum())


def _compute_log_likelihood(table: np.ndarray) -> np.ndarray:
    """Return the maximised Bernoulli log likelihood of class counts along axis 0."""
    total = table.sum(axis=0)
    return xlogy(table, table).sum(axis=0) - xlogy(total, total)
