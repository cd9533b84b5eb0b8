"""Which rows to label next. A *stratum* is one score cell of one group.

`bayes_prior.reference` defines cell and group.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtri

from bayes_prior.errors import InputError
from bayes_prior.inputs import columns
from bayes_prior.prevalence.draws import CellDraws, split_groups
from bayes_prior.prevalence.equations import compute_softmax
from bayes_prior.prevalence.rows import convert_to_log_odds
from bayes_prior.printing import format_count
from bayes_prior.reference.count_table import CountTable

MAX_LABELS = 1_000_000
_RANDOM_FRACTION = 0.25
"""The fraction of labels allocated uniformly over rows, in case the scores are miscalibrated."""

type StratumReader = Callable[[], Iterator[np.ndarray]]
"""Yields each batch's strata, with -1 for a row that has a label. Rows are not retained."""


@dataclass(frozen=True, repr=False, eq=False)
class Plan:
    """What `Posterior.plan` returns.

    Attributes
    ----------
    rows
        The positions of the rows to label, counting from 0, in ascending order.
    width
        The expected width of the prevalence's 95% interval after labelling `rows`. With segments,
        periods or classes, the mean width over all intervals. With a target, the target's interval.
    intervals
        The number of intervals that `width` is averaged over.
    inclusion_probabilities
        For each of `rows`, the probability that this plan selects it, given the earlier labels.
    """

    rows: np.ndarray
    width: float
    intervals: int = 1
    inclusion_probabilities: np.ndarray | None = None

    def __repr__(self) -> str:
        subject = "a 95% interval" if self.intervals == 1 else "95% intervals that are on average"
        return (
            f"Label {format_count(len(self.rows), 'row')}, and expect {subject} about "
            f"{100 * self.width:.3g} points wide."
        )


@dataclass(frozen=True)
class Strata:
    """The counts and posterior draws that determine the allocation of labels to strata.

    Attributes
    ----------
    cells, prevalence
        Draws from the current posterior. `prevalence` is by draw, group and class.
    next_cells
        Draws, given the same data, from the model that the next fit will use.
    target
        Each group's coefficient in the one quantity to estimate, or None to estimate every group.
    """

    counts: CountTable
    cells: CellDraws
    next_cells: CellDraws
    prevalence: np.ndarray
    target: np.ndarray | None = None

    @property
    def interval_count(self) -> int:
        return self.prevalence[0].size if self.target is None else self.prevalence.shape[2]

    @property
    def is_eligible(self) -> np.ndarray:
        """Whether each stratum is in a group that the target depends on."""
        group_count, cell_count = self._row_shares.shape
        return np.repeat(
            np.ones(group_count, bool) if self.target is None else self.target != 0, cell_count
        )

    @cached_property
    def label_counts(self) -> np.ndarray:
        return self.counts.label_counts.sum(axis=2).ravel()

    @cached_property
    def _row_shares(self) -> np.ndarray:
        return self.counts.row_counts / self.counts.row_counts.sum(axis=1, keepdims=True)

    @cached_property
    def _probabilities(self) -> np.ndarray:
        """The posterior mean by group, cell and class."""
        blocks = split_groups(len(self._row_shares), self.cells.cell_logits[:, 0].size)
        logits = (self.cells.compute_logits(self.counts, groups) for groups in blocks)
        return np.concatenate([compute_softmax(np, x).mean(axis=0) for x in logits])

    @cached_property
    def priorities(self) -> np.ndarray:
        """The fraction of all labels that each stratum should have.

        Within a group, it is proportional to the stratum's share of the rows times a label's
        standard deviation (Neyman 1934), except for `_RANDOM_FRACTION` of the labels. A group's
        total is proportional to the 2/3 power of the sum of those products, which minimizes the
        mean of the widths. With a `target`, it is proportional to that sum times the group's
        absolute coefficient, which minimizes the target's variance.
        """
        q = self._probabilities
        neyman = self._row_shares * np.sqrt((q * (1 - q)).sum(axis=2)) + 1e-300
        totals = neyman.sum(axis=1, keepdims=True)
        within = (1 - _RANDOM_FRACTION) * neyman / totals + _RANDOM_FRACTION * self._row_shares
        totals = totals ** (2 / 3) if self.target is None else totals * np.abs(self.target)[:, None]
        return (within * totals / totals.sum()).ravel()

    @cached_property
    def _covariances(self) -> np.ndarray:
        """By group and class, a covariance matrix of log odds.

        It has a row for each of the group's cells, and a last row for the mean of the other groups.
        """
        q, cells = self._probabilities, self.next_cells
        weights = self.priorities.reshape(q.shape[:2])[..., None] * q * (1 - q) + 1e-300
        other_weights = (weights.sum(axis=(0, 1)) - weights.sum(axis=1)).clip(1e-300)
        blocks = list(split_groups(len(q), cells.cell_logits[:, 0].size))

        def compute_log_odds(groups: slice) -> tuple[np.ndarray, np.ndarray]:
            log_odds = convert_to_log_odds(cells.compute_logits(self.counts, groups))
            log_odds -= log_odds.mean(axis=0)
            return log_odds, np.einsum("dgjk,gjk->dgk", log_odds, weights[groups])

        total, parts = sum(compute_log_odds(groups)[1].sum(axis=1) for groups in blocks), []
        for groups in blocks:
            log_odds, sums = compute_log_odds(groups)
            others = (total[:, None] - sums) / other_weights[groups] * (len(q) > 1)  # type: ignore[index]
            joined = np.concatenate([log_odds, others[:, :, None]], axis=2).transpose(1, 3, 2, 0)
            parts.append(joined @ joined.swapaxes(2, 3) / joined.shape[3])
        return np.concatenate(parts)

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """By group and class, the prevalence and its variance from the sampling of the rows."""
        q, row_counts = self._probabilities, self.counts.row_counts.sum(axis=1, keepdims=True)
        p, second_moment = (np.einsum("gj,gjk->gk", self._row_shares, x) for x in (q, q**2))
        return p, (second_moment - p**2) / row_counts

    @cached_property
    def _target_log_odds(self) -> np.ndarray:
        """Centred draws of the eligible strata's log odds, by class, draw and stratum."""
        assert self.target is not None
        groups = (slice(index, index + 1) for index in np.flatnonzero(self.target))
        logits = np.hstack([self.next_cells.compute_logits(self.counts, x)[:, 0] for x in groups])
        log_odds = convert_to_log_odds(logits)
        return np.moveaxis(log_odds - log_odds.mean(axis=0), 2, 0) / np.sqrt(len(log_odds))

    def predict_width(self, added: np.ndarray) -> float:
        """The mean width of the 95% intervals after `added` labels, by a Gaussian approximation."""
        if not added.any():
            draws = self.prevalence if self.target is None else self.target @ self.prevalence
            return float(np.diff(np.quantile(draws, [0.025, 0.975], axis=0), axis=0).mean())
        p, row_variances = self._moments
        if (target := self.target) is None:
            variances = row_variances + self._predict_group_variances(added)
        else:
            variances = target**2 @ row_variances + self._predict_target_variances(added, target)
            if target.min() < 0:  # A difference may be negative, so it has no log odds.
                return float(2 * ndtri(0.975) * np.sqrt(variances.clip(0)).mean())
            p = target @ p
        half_widths = ndtri(0.975) * np.sqrt(variances.clip(0)) / (p * (1 - p) + 1e-300)
        return float((expit(logit(p) + half_widths) - expit(logit(p) - half_widths)).mean())

    def _predict_target_variances(self, added: np.ndarray, target: np.ndarray) -> np.ndarray:
        """By class, the target's variance that remains after a ridge regression on the labels."""
        q, is_eligible = self._probabilities, self.is_eligible
        label_variances = (q * (1 - q)).reshape(len(added), -1)[is_eligible].T
        coefficients, variances = (target[:, None] * self._row_shares).ravel()[is_eligible], []
        for log_odds, label_variance in zip(self._target_log_odds, label_variances, strict=True):
            errors = log_odds @ (coefficients * label_variance)
            design = log_odds * np.sqrt(added[is_eligible] * label_variance)
            # By the Woodbury identity, the system may have the size of the strata or of the draws.
            if design.shape[1] > len(design):
                system = design @ design.T + np.eye(len(design))
                variances.append(errors @ np.linalg.solve(system, errors))
            else:
                system, products = design.T @ design + np.eye(design.shape[1]), errors @ design
                variances.append(errors @ errors - products @ np.linalg.solve(system, products))
        return np.array(variances)

    def _predict_group_variances(self, added: np.ndarray) -> np.ndarray:
        """By group and class, the variance of the mean probability after `added` labels."""
        q, covariances = self._probabilities, self._covariances
        information = (added.reshape(q.shape[:2])[..., None] * q * (1 - q)).swapaxes(1, 2)
        others = information.sum(axis=(0, 2)) - information.sum(axis=2)
        scales = np.sqrt(np.dstack([information, others.clip(0)]))
        gradients = (self._row_shares[..., None] * q * (1 - q)).swapaxes(1, 2)
        gradients = np.pad(gradients, [(0, 0), (0, 0), (0, 1)])
        prior_covariances = np.einsum("gkij,gkj->gki", covariances, gradients)
        system = scales[..., None] * covariances * scales[..., None, :] + np.eye(scales.shape[2])
        gains = np.linalg.solve(system, (scales * prior_covariances)[..., None])[..., 0]
        return (prior_covariances * (gradients - scales * gains)).sum(axis=2)


def build_plan(
    read_strata: StratumReader,
    strata: Strata,
    budget: int | None,
    width: float | None,
    rng: np.random.Generator,
) -> Plan:
    if (budget is None) == (width is None):
        raise InputError("Give a number of rows to label, or the width to reach, and not both.")
    stratum_count = len(strata.priorities)
    available = np.zeros(stratum_count, np.int64)
    for indices in read_strata():
        available += np.bincount(indices + 1, minlength=stratum_count + 1)[1:]
    available *= strata.is_eligible
    max_budget = min(int(available.sum()), MAX_LABELS)
    if width is not None:
        budget = _find_budget(
            lambda count: strata.predict_width(_allocate_labels(strata, available, count)),
            columns.read_fraction(width, "width"),
            max_budget,
        )
    elif not (isinstance(budget, Integral) and 1 <= budget <= max_budget):
        scope = "" if strata.target is None else " in its target"
        raise InputError(
            f"The budget is {budget!r}. Give a whole number from 1 to {max_budget:,}: a plan takes "
            f"only rows without a label{scope}, and at most {MAX_LABELS:,}."
        )
    allocation = _allocate_labels(strata, available, budget)
    # Rounding the running total with a random offset preserves each expected count and the sum.
    totals = np.minimum(np.floor(np.cumsum(allocation).round(9) + rng.random()), budget)
    quotas = np.minimum(np.diff(totals, prepend=0), available).astype(int)
    rows, row_strata = _sample_rows(read_strata, available, quotas, rng)
    probabilities = allocation[row_strata] / available[row_strata]
    return Plan(rows, strata.predict_width(allocation), strata.interval_count, probabilities)


def _allocate_labels(strata: Strata, available: np.ndarray, budget: int) -> np.ndarray:
    """Allocate `budget` so label totals are proportional to priorities, capped by `available`."""
    priorities = np.maximum(strata.priorities, 1e-12)

    def allocate_total(log_total: float) -> np.ndarray:
        return (np.exp(log_total) * priorities - strata.label_counts).clip(0, available)

    if not 0 < budget < available.sum():
        return available * float(budget > 0)
    return allocate_total(brentq(lambda x: allocate_total(x).sum() - budget, -30, 70, xtol=1e-14))


def _find_budget(predict_width: Callable[[int], float], width: float, max_budget: int) -> int:
    """Return the smallest budget, to within about 2%, whose predicted width is at most `width`."""
    if predict_width(0) <= width:
        return 0
    if (min_width := predict_width(max_budget)) > width:
        raise InputError(
            f"Even {max_budget:,} more labels leave a width of about {min_width:.3g}, since the "
            "population is itself a sample. Ask for a wider interval."
        )
    low, high = 0, max_budget
    while high - low > max(1, high // 50):
        middle = min(max(round(np.sqrt(max(low, 1) * high)), low + 1), high - 1)
        low, high = (low, middle) if predict_width(middle) <= width else (middle, high)
    return high


def _sample_rows(
    read_strata: StratumReader, available: np.ndarray, quotas: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the row indices of a simple random sample from each stratum, and each row's stratum.

    The result does not depend on how the rows are batched.
    """
    starts = np.cumsum(available) - available
    samples = [
        starts[index] + rng.choice(available[index], quotas[index], replace=False)
        for index in np.flatnonzero(quotas)
    ]
    selected, offset, rows = np.sort(np.concatenate([[], *samples])).astype(np.int64), 0, []
    selected_strata = np.searchsorted(np.cumsum(available), selected, "right")
    ranks, row_strata = selected - starts[selected_strata], []
    for indices in read_strata():
        sizes = np.bincount(indices + 1, minlength=len(available) + 1)
        dtype = np.int16 if len(available) < 2**15 else np.int64
        order = np.argsort(indices.astype(dtype), kind="stable")
        in_batch = (ranks >= 0) & (ranks < sizes[selected_strata + 1])
        rows.append(offset + order[np.cumsum(sizes)[selected_strata[in_batch]] + ranks[in_batch]])
        row_strata.append(selected_strata[in_batch])
        ranks, offset = ranks - sizes[selected_strata + 1], offset + len(indices)
    order = np.argsort(np.concatenate(rows))
    return np.concatenate(rows)[order], np.concatenate(row_strata)[order]
