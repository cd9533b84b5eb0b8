"""The results of the two point estimates: total odds and total probability.

Equation and theorem numbers refer to Tasche's The Law of Total Odds (2014). `bayes_prior.results`
defines *group*, *root* and λ₀.
"""

from collections.abc import Callable, Iterable
from dataclasses import InitVar, dataclass

import numpy as np
import pandas as pd
from scipy.special import logit

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import Column, Name, read_amounts, read_fraction, require_choice
from bayes_prior.prevalence.class_draws import list_reported_classes
from bayes_prior.prevalence.population_data import PointEstimates
from bayes_prior.prevalence.profile_likelihood import RootError
from bayes_prior.printing import to_printable
from bayes_prior.reference.class_odds import normalize_rows
from bayes_prior.reference.mixture_likelihood import MixtureLikelihood
from bayes_prior.reference.reference import Reference
from bayes_prior.results.axis import Axis, Labelled
from bayes_prior.results.formatting import format_percent, format_table, render_html
from bayes_prior.results.posterior_fields import add_negative_class
from bayes_prior.results.rows import get_group_odds, map_rows, recalibrate_relative_odds
from bayes_prior.threads import limit_blas_threads

_MAX_PRINTED_ESTIMATES = 30

type LikelihoodReader = Callable[[], Iterable[MixtureLikelihood]]
"""Returns each group's fixed-odds likelihood of its scores alone, at its effective sample size."""


@dataclass(frozen=True, repr=False, eq=False)
class TotalOdds:
    """The root of the law of total odds (2.3), the Saerens maximum-likelihood estimate.

    Attributes
    ----------
    prevalence
        The root or, if none, the boundary 0 or 1 at which the likelihood is highest, or NaN if
        the scores carry no information.
    exists
        Whether there is a root strictly between 0 and 1.
    mean_odds, mean_inverse_odds
        E[λ₀] and E[1/λ₀] in the population. By Theorem 2.5 (i), both exceed 1 exactly when a
        root exists. NaN for more than two classes.
    standard_error
        The root's standard error under prior shift, with a labelled reference's error. NaN at the
        boundary, where only `interval` applies. It is computed when it is read.
    """

    reference: Reference
    axis: Axis
    roots: np.ndarray
    odds_means: np.ndarray
    # This is not a field, so it is not saved. A `Posterior` supplies it from its own data.
    read_likelihoods: InitVar[LikelihoodReader | None] = None

    def __post_init__(self, read_likelihoods: LikelihoodReader | None) -> None:
        object.__setattr__(self, "read_likelihoods", read_likelihoods)

    @property
    def prevalence(self) -> Labelled:
        return self.axis.attach_labels(self.roots)

    @property
    def exists(self) -> Labelled:
        return self.axis.attach_labels((self.roots > 0) & (self.roots < 1))

    @property
    def mean_odds(self) -> Labelled:
        return self.axis.attach_labels(self.odds_means[:, 0])

    @property
    def mean_inverse_odds(self) -> Labelled:
        return self.axis.attach_labels(self.odds_means[:, 1])

    @property
    @limit_blas_threads
    def standard_error(self) -> Labelled:
        class_count = len(self.reference.classes)
        errors = [
            np.full(class_count, np.nan) if error is None else error.compute_standard_errors()
            for error in self._list_errors("estimated")
        ]
        return self.axis.attach_labels(
            np.array(errors)[:, list_reported_classes(class_count)].ravel()
        )

    @limit_blas_threads
    def interval(
        self, level: float = 0.95, *, odds: str = "estimated"
    ) -> tuple[Labelled, Labelled]:
        """The profile-likelihood confidence interval for the prevalence, under prior shift.

        It holds the prevalences that a likelihood-ratio test does not reject.

        Parameters
        ----------
        level
            The confidence level.
        odds
            "estimated" includes the sampling error of a labelled reference. "fixed" takes the
            relative odds as exact, as `Posterior.fixed` does.

        Returns
        -------
        tuple
            Low and high. They are 0 and 1 if the scores carry no information, and NaN for a fit
            without a reference.

        Notes
        -----
        The likelihood is (3.1). The interval exists at the boundary too.

        Examples
        --------
        >>> import bayes_prior as bp
        >>> root = bp.total_odds(bp.Reference.from_prevalence(0.5), [0.1, 0.9], counts=[700, 300])
        >>> [round(end, 3) for end in root.interval()]
        [0.215, 0.286]
        """
        level = read_fraction(level, "level")
        require_choice(odds, "odds", ("estimated", "fixed"))
        low, high = self._compute_bounds(level, odds)
        return self.axis.attach_labels(low), self.axis.attach_labels(high)

    def _compute_bounds(self, level: float, odds: str) -> np.ndarray:
        default = (np.nan, np.nan) if self.reference.origin == "population" else (0.0, 1.0)
        bounds = [
            default if error is None else error.compute_bounds(index, level)
            for error in self._list_errors(odds)
            for index in list_reported_classes(len(self.reference.classes))
        ]
        return np.transpose(bounds)

    def _list_errors(self, odds: str) -> list[RootError | None]:
        """Each group's `RootError`, or None if its root is NaN or the fit had no reference."""
        class_count, errors = len(self.reference.classes), list[RootError | None]()
        roots = add_negative_class(self.roots.reshape(-1, len(list_reported_classes(class_count))))
        for index, likelihood in enumerate(vars(self)["read_likelihoods"]()):
            uncertain_odds = (
                None if odds == "fixed" else get_group_odds(self.reference, self.axis, index)
            )
            is_defined = self.reference.origin != "population" and np.isfinite(roots[index]).all()
            errors.append(
                RootError(likelihood, roots[index], uncertain_odds) if is_defined else None
            )
        return errors

    def reason(self, index: int = 0) -> str:
        """Return a sentence that says why the root at `index` exists or does not."""
        root, prefix = self.roots[index], self.axis.format_prefix(index)
        if np.isnan(root):
            return f"{prefix}The scores carry no information about the class."
        return prefix + self._describe_root(root, *self.odds_means[index])

    def _describe_root(self, root: float, mean_odds: float, mean_inverse_odds: float) -> str:
        if len(self.reference.classes) > 2:
            return f"The likelihood is highest at {format_percent(root)}."
        if 0 < root < 1:
            return (
                f"The root is {format_percent(root)}; E[lambda] = {mean_odds:.4g} and "
                f"E[1/lambda] = {mean_inverse_odds:.4g} both exceed 1 (Theorem 2.5)."
            )
        failed_condition = (
            f"E[lambda] = {mean_odds:.4g}" if root else f"E[1/lambda] = {mean_inverse_odds:.4g}"
        )
        rare, common = ("negative", "positive") if root else ("positive", "negative")
        return (
            f"The scores show no sign of any {rare} row, so the estimate is at the boundary "
            f"{root:.0f}. Either nearly every row is {common}, or the scores have shifted. "
            f"No root exists, as {failed_condition} does not exceed 1 (Theorem 2.5)."
        )

    def recalibrate(
        self,
        new_scores: Column,
        *,
        by: Column = None,
        periods: Column = None,
        versions: Column = None,
    ) -> pd.DataFrame:
        """Each row's `probability` at the root, by Theorem 2.5 (iv).

        The arguments are those of `Posterior.recalibrate`.

        Returns
        -------
        pandas.DataFrame
            For several classes, it has a column for each.

        Examples
        --------
        >>> import bayes_prior as bp
        >>> root = bp.total_odds(bp.Reference.from_prevalence(0.5), [0.1, 0.9], counts=[7, 3])
        >>> root.recalibrate([0.1, 0.9])["probability"].round(3).tolist()
        [0.036, 0.75]
        """
        return map_rows(
            self.reference,
            self.axis,
            self.reference.classes if len(self.reference.classes) > 2 else ("probability",),
            self._compute_probabilities,
            new_scores,
            by,
            periods,
            versions,
        )

    def class_distributions(self, new_scores: Column, *, counts: Column = None) -> pd.DataFrame:
        """Each row's probability mass within the `positive` and the `negative` class, by (2.5).

        Pass the rows from which the root was estimated. Each column then sums to 1.

        Returns
        -------
        pandas.DataFrame

        Examples
        --------
        >>> import bayes_prior as bp
        >>> root = bp.total_odds(bp.Reference.from_prevalence(0.5), [0.1, 0.9], counts=[7, 3])
        >>> root.class_distributions([0.1, 0.9], counts=[7, 3]).round(3)
           positive  negative
        0       0.1       0.9
        1       0.9       0.1
        """
        if self.axis.name or not self.exists:
            raise InputError("Class distributions need one population of two classes with a root.")
        probabilities = self.recalibrate(new_scores)["probability"]
        weights = (
            np.ones(len(probabilities))
            if counts is None
            else read_amounts(counts, "counts", len(probabilities), integer=False)
        )
        weights, share = weights / weights.sum(), self.prevalence
        return pd.DataFrame(
            {
                "positive": weights * probabilities / share,
                "negative": weights * (1 - probabilities) / (1 - share),
            }
        )

    def _compute_probabilities(self, index: int, values: np.ndarray) -> np.ndarray:
        odds = get_group_odds(self.reference, self.axis, index)
        if values.ndim == 2:
            roots = self.roots.reshape(-1, values.shape[1])[index]
            return normalize_rows(odds.compute_densities(values) * (roots + 1e-300)).T
        return recalibrate_relative_odds(
            logit(self.roots[[index]]), odds.compute_log_relative_odds(values)
        )

    def _repr_html_(self) -> str:
        low, high = self._compute_bounds(0.95, "estimated")
        columns = {"estimate": self.roots, "low": low, "high": high}
        return _render_estimates("Total odds, with a 95% confidence interval", self.axis, columns)

    def __repr__(self) -> str:
        reasons = map(self.reason, range(min(len(self.roots), _MAX_PRINTED_ESTIMATES)))
        return to_printable(
            "\n".join([f"Total odds{_format_positive_class(self.reference.classes)}", *reasons])
        )


@dataclass(frozen=True, repr=False, eq=False)
class TotalProbability:
    """The law of total probability (2.1): the mean probability at the reference's prevalence.

    Attributes
    ----------
    prevalence
        The estimate. Under prior shift, it is biased towards the reference's prevalence.
    unbiased
        The estimate corrected for that bias, by (4.5). It may fall outside 0 to 1.
    bias_bounds
        The lower and upper bounds on the absolute bias, by Proposition 2.8, if the true
        prevalence is `unbiased`. This and `unbiased` are None without a labelled reference of two
        classes.
    """

    axis: Axis
    means: np.ndarray
    corrections: np.ndarray | None = None
    classes: tuple[Name, ...] = ()

    @property
    def prevalence(self) -> Labelled:
        return self.axis.attach_labels(self.means)

    @property
    def unbiased(self) -> Labelled:
        return None if self.corrections is None else self.axis.attach_labels(self.corrections[:, 0])

    @property
    def bias_bounds(self) -> tuple[Labelled, ...] | None:
        return (
            None
            if self.corrections is None
            else tuple(map(self.axis.attach_labels, self.corrections.T[1:]))
        )

    def _repr_html_(self) -> str:
        columns = {"estimate": self.means}
        if self.corrections is not None:
            columns["unbiased"] = self.corrections[:, 0]
        return _render_estimates("Total probability", self.axis, columns)

    def __repr__(self) -> str:
        lines = [f"Total probability{_format_positive_class(self.classes)}"]
        for index, mean in enumerate(self.means[:_MAX_PRINTED_ESTIMATES]):
            lines.append(f"{self.axis.format_prefix(index)}{format_percent(mean)}")
            if self.corrections is not None:
                template = "; bias-corrected {} (absolute bias between {} and {})"
                lines[-1] += template.format(*map(format_percent, self.corrections[index]))
        return to_printable("\n".join(lines))


def _render_estimates(title: str, axis: Axis, columns: dict[str, np.ndarray]) -> str:
    table = pd.DataFrame(columns, axis.index if axis.name else None)
    return render_html(title, [format_table(table)])


def _format_positive_class(classes: tuple[Name, ...]) -> str:
    """Return the suffix of a heading that names the positive class, if there are two classes."""
    return f", of class “{classes[1]}”" if len(classes) == 2 else ""


def build_point_results(
    reference: Reference,
    axis: Axis,
    points: PointEstimates,
    read_likelihoods: LikelihoodReader | None = None,
) -> tuple[TotalOdds, TotalProbability | None]:
    total_odds = TotalOdds(reference, axis, points.roots, points.odds_means, read_likelihoods)
    if (means := points.mean_probabilities) is None:
        return total_odds, None
    return total_odds, TotalProbability(axis, means, points.corrections, reference.classes)
