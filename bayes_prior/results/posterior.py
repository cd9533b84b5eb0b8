"""The posterior of the prevalence.

`bayes_prior.results` defines *group*, *cell*, *term*, *band* and λ₀.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from numbers import Real

import numpy as np
import pandas as pd
from scipy.special import logit

from bayes_prior.errors import InputError
from bayes_prior.inference.program import LOG_LIKELIHOOD
from bayes_prior.inputs.columns import Column, Name, Table, format_names, read_fraction
from bayes_prior.inputs.hashing import hash_values
from bayes_prior.inputs.lazy import is_lazy
from bayes_prior.inputs.priors import Prior, read_beta_prior, read_dirichlet_prior
from bayes_prior.prevalence.draws import CellDraws
from bayes_prior.prevalence.planning import Plan, Strata, build_plan
from bayes_prior.prevalence.priors import DriftPrior
from bayes_prior.reference.population_rows import Rows
from bayes_prior.results import contrasts, frequentist, sensitivity
from bayes_prior.results.axis import Labelled
from bayes_prior.results.base import Result
from bayes_prior.results.distribution import Change, Distribution
from bayes_prior.results.metrics import Classification
from bayes_prior.results.model_fit import ModelFit, compute_prevalence, fit_model
from bayes_prior.results.plan_strata import read_row_strata
from bayes_prior.results.posterior_fields import summarize_fit
from bayes_prior.results.provenance import Seed, resolve_seed
from bayes_prior.results.rows import ROW_COLUMNS, RowFunction, map_rows, recalibrate_relative_odds
from bayes_prior.results.sampling import SamplerSettings, read_trace
from bayes_prior.results.summary import BAND_COLUMNS, PosteriorSummary, get_concentrations
from bayes_prior.results.threshold import DEFAULT_THRESHOLD
from bayes_prior.threads import limit_blas_threads


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Posterior(PosteriorSummary):
    """What `estimate` returns. With groups or over two classes, summaries are DataArrays.

    A group is a segment, a period or a pair of them. A score cell is a range of scores.

    Attributes
    ----------
    prevalence
        The distribution of the prevalence. `median`, `mean` and `interval` are its summaries.
    share
        The distribution of the share of positives among the input rows.
    total_odds, total_probability
        The point estimates. The second is None if the reference has no prevalence.
    odds, prior, drift_prior, reference
        As used in the fit. `prior` is None if it was the default one that `drift_prior` implies.
    parameters
        Draws of the model's scale parameters, `covariate_effect` and `rater_accuracy` by name, as
        in models/dataset_shift/README.md.
    counts, likelihoods, score_terms
        The data in three forms: counts by score cell; each group's fixed-odds likelihood, including
        its labels; and, for two classes, each group's weighted relative odds, ignoring its labels.
    cells, model_draws
        Draws of the cells' probabilities, and of the model's non-scalar outputs.
    observed
        The observed and the posterior predictive counts, in a saved file that lacks `model_draws`.
    label_positions
        Which rows had labels.
    hints
        Remarks on the inputs, for the summary.
    stored_fits
        The posteriors `estimated` and `fixed`, if they were loaded from a saved file.
    migrated_rows
        The earlier model's parameters for the row intervals, if `is_migrated`.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        data = self.reference, self.counts, self.likelihoods, self.score_terms
        read_likelihoods = partial(frequentist.list_score_likelihoods, *data)
        root = replace(self.total_odds, read_likelihoods=read_likelihoods)
        object.__setattr__(self, "total_odds", root)

    def interval(self, level: float = 0.95) -> tuple[Labelled, Labelled]:
        """The equal-tailed interval for the prevalence, with posterior probability `level`.

        Returns
        -------
        tuple
            Low and high.

        Examples
        --------
        >>> import bayes_prior as bp
        >>> exact = bp.Reference.from_prevalence(0.5)
        >>> posterior = bp.estimate(exact, [0.1, 0.9], counts=[740, 260], method="quadrature")
        >>> [round(end, 2) for end in posterior.interval(0.9)]
        [0.17, 0.23]
        """
        return self.prevalence.interval(level)

    def share_interval(self, level: float = 0.95) -> tuple[Labelled, Labelled]:
        """Return the interval for the share of positives among the input rows.

        Returns
        -------
        tuple
            Low and high.

        Examples
        --------
        >>> import bayes_prior as bp
        >>> exact = bp.Reference.from_prevalence(0.5)
        >>> posterior = bp.estimate(exact, [0.1, 0.9], counts=[740, 260], method="quadrature")
        >>> low, high = posterior.share_interval()
        >>> posterior.interval()[0] < low < high < posterior.interval()[1]
        True
        """
        return self.share.interval(level)

    def compute_label_intervals(
        self, level: float = 0.95, *, is_random: bool = False
    ) -> pd.DataFrame:
        """Confidence intervals for the prevalence from this fit's labels, without its model.

        Parameters
        ----------
        level
            The confidence level.
        is_random
            Whether the labelled rows are a simple random sample. The classical interval is then
            Wilson's, of the plain mean. By default, labels are weighted by the inverse of their
            score cell's sampling fraction, which is also valid for a `plan`.

        Returns
        -------
        pandas.DataFrame
            `estimate`, `low` and `high` for the methods "classical" and "prediction_powered", by
            group and class. They are NaN where a group, or a large range of scores, has no labels.

        Examples
        --------
        >>> import bayes_prior as bp
        >>> exact, scores = bp.Reference.from_prevalence(0.5), [0.1, 0.1, 0.9, 0.9]
        >>> posterior = bp.estimate(exact, scores, counts=[70, 5, 5, 20], labels=[0, 1, 0, 1])
        >>> posterior.compute_label_intervals().loc["classical"].round(2).tolist()
        [0.25, 0.18, 0.34]
        """
        if not self.labels:
            raise InputError(
                "This fit has no labels. Fit with labels=, or use total_odds.interval()."
            )
        if self.counts.ratings:
            raise InputError(
                "These intervals take labels as exact, and this fit allows for raters' errors. "
                "Fit with one column of labels and no error rates."
            )
        return frequentist.tabulate_label_intervals(
            self.counts, self.axis, level, is_random=is_random
        )

    def change(self, start: Name, end: Name) -> Change:
        """Return the prevalence at `end` minus that at `start`. Errors common to both cancel.

        Parameters
        ----------
        start, end
            Two periods, segments or classes. With both segments and periods: two pairs
            (segment, period), or two periods or segments, each taken over all its rows.
            Either may be a list, a range or a set of these. Groups are then averaged in proportion
            to their sizes, and classes are added up.

        Returns
        -------
        Change
            It prints as a sentence, and has `median`, `interval()` and `probability_above()`.
            Between groups of several classes, each of these is by class.

        Examples
        --------
        >>> import bayes_prior as bp
        >>> exact, scores = bp.Reference.from_prevalence(0.5), [0.1, 0.9, 0.1, 0.9]
        >>> posterior = bp.estimate(exact, scores, counts=[80, 20, 40, 60], by=[*"aabb"], rng=0)
        >>> posterior.change("a", "b").probability_above(0.2) > 0.99
        True
        """
        return contrasts.compute_change(self, start, end)

    def rank_segments(self, level: float = 0.95, *, periods: Name = None) -> pd.DataFrame:
        """Rank the segments by prevalence. Rank 1 is the highest.

        Parameters
        ----------
        level
            The minimum probability mass of each interval. Ranks are discrete, so it may hold more.
        periods
            With both segments and periods, the period or periods to rank in. By default, all.

        Returns
        -------
        pandas.DataFrame
            By segment, and by class if there are several: `probability_highest`, and the interval
            of the rank from `rank_low` to `rank_high`.

        Examples
        --------
        >>> import bayes_prior as bp
        >>> exact, scores = bp.Reference.from_prevalence(0.5), [0.1, 0.9, 0.1, 0.9]
        >>> posterior = bp.estimate(exact, scores, counts=[80, 20, 40, 60], by=[*"aabb"], rng=0)
        >>> posterior.rank_segments()["rank_high"].to_dict()
        {'a': 2, 'b': 1}
        """
        return contrasts.rank_segments(self, level, periods)

    def changes(self, level: float = 0.95) -> pd.DataFrame:
        """Each period's change from the one before, within its segment.

        Returns
        -------
        pandas.DataFrame
            Its `median`, `low` and `high`, and the probability of a `rise`.

        Examples
        --------
        >>> import bayes_prior as bp
        >>> exact, years = bp.Reference.from_prevalence(0.5), [2024, 2024, 2025, 2025]
        >>> posterior = bp.estimate(exact, [0.1, 0.9] * 2, counts=[80, 20, 40, 60], periods=years)
        >>> posterior.changes().index.tolist()
        [2025]
        """
        if self.group_axis.name in (None, "segment"):
            raise InputError("changes() needs periods=. For segments or classes, use change(a, b).")
        later, draws = self.axis.later_period_indices, contrasts.average_versions(self)
        changes = Distribution((draws[:, later] - draws[:, later - 1]).reshape(len(draws), -1))
        indices = np.arange(draws[0].size).reshape(draws[0].shape)[later].ravel()
        table = pd.DataFrame(changes.compute_band(level).T, self.axis.index[indices], BAND_COLUMNS)
        return table.assign(rise=(changes.draws > 0).mean(axis=0))

    def _list_tables(self) -> list[pd.DataFrame]:
        """With exact labels, add the confidence intervals that they give without the model."""
        if not self.labels or self.counts.ratings or self.is_migrated:
            return [self.table()]
        intervals = self.compute_label_intervals().dropna()
        intervals = intervals.rename_axis(index={"method": "from the labels alone"})
        names = {"prediction_powered": "prediction-powered"}
        return [self.table(), *[intervals.rename(index=names)] * (not intervals.empty)]

    def _describe_comparisons(self) -> list[str]:
        """The change between two segments or into the last period, and a note on pooling."""
        notes, name, labels = [], self.group_axis.name, [*dict.fromkeys(self.group_axis.labels)]
        if (name == "segment" and len(labels) == 2) or (name == "period" and len(labels) > 1):
            change = self.change(*labels[-2:])
            sentences = repr(change).split("\n")
            z_scores = np.abs(change.draws.mean(axis=0)) / (change.draws.std(axis=0) + 1e-300)
            remark = f" Of the {len(sentences)} classes, this change has the largest z-score."
            notes.append(sentences[z_scores.argmax()] + remark * (len(sentences) > 1))
        if name != "period" and len(labels) > 1:
            notes.append("Segments are partially pooled: a small one is shrunk towards the others.")
        return notes

    @limit_blas_threads
    def recalibrate(
        self,
        new_scores: Column | Table,
        *,
        by: Column = None,
        periods: Column = None,
        versions: Column = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Each row's `probability` in the new population, with its interval `low` to `high`.

        Within a group, probabilities depend only on the score. Do not average them over a subset
        or weight them by an amount: fit with `by=` or `weights=`. For counts, use `at_threshold`.

        Parameters
        ----------
        new_scores, by, periods, versions
            As for `estimate`. They need not be the rows that were fitted.
        level
            The probability mass of each interval.

        Returns
        -------
        pandas.DataFrame
            With several classes each of the three is a block with one column per class. A Dask
            array or column gives a lazy Dask DataFrame.

        Notes
        -----
        With fixed odds and two classes, this is Theorem 2.5 (iv) of Tasche (2014) at the quantiles
        of the prevalence. Otherwise it comes from the draws of the score cells' probabilities.

        Examples
        --------
        >>> import bayes_prior as bp
        >>> exact = bp.Reference.from_prevalence(0.5)
        >>> posterior = bp.estimate(exact, [0.1, 0.9], counts=[740, 260], method="quadrature")
        >>> posterior.recalibrate([0.5]).round(2)
           probability   low  high
        0          0.2  0.17  0.24
        """
        names = ROW_COLUMNS
        if self.class_count > 2:
            names = pd.MultiIndex.from_product([ROW_COLUMNS, self.reference.classes])
        compute_band = self.build_row_function(level)
        return map_rows(
            self.reference, self.axis, names, compute_band, new_scores, by, periods, versions
        )

    def build_row_function(self, level: float) -> RowFunction:
        """Return the row function of `recalibrate`, for the output of `Reference.read_scores`."""
        return partial(self._compute_row_band, read_fraction(level, "level"))

    def _compute_row_band(self, level: float, index: int, values: np.ndarray) -> np.ndarray:
        rows = self.get_group_rows(index, level)
        if self.odds != "fixed" or self.class_count > 2:
            return rows.compute_band(values)
        # A probability increases with the prevalence, so its quantiles are exact.
        band = Distribution(
            self.prevalence.draws[:, [index]], grid=self.prevalence.grid
        ).compute_band(level)
        return recalibrate_relative_odds(
            logit(band[:, 0]),
            rows.odds.compute_log_relative_odds(values),  # type: ignore[union-attr]
        )

    @property
    def grade_draws(self) -> np.ndarray:
        """Draws of each grade's probability, for one population with a reference by grade."""
        grades = np.arange(len(self.reference.grades or ()))
        medians = self._compute_row_band(0.95, 0, grades)[0]
        return self.get_group_rows(0).compute_grade_draws(medians)

    @limit_blas_threads
    def plan(
        self,
        new_scores: Column | Table,
        budget: int | None = None,
        *,
        width: float | None = None,
        target: Name = None,
        labels: Column = None,
        by: Column = None,
        periods: Column = None,
        versions: Column = None,
        rng: Seed = None,
    ) -> Plan:
        """Choose the rows to label next. Fit again with their `labels`, and repeat as needed.

        Parameters
        ----------
        new_scores, by, periods, versions
            The population that was fitted, with an entry for each row.
        budget, width
            The number of rows to label, or the target width of the 95% interval.
        target
            The one quantity whose interval to narrow: "newest" for the last period; a segment, a
            period or a list, as in `change`; or a result of `change`. By default, the plan narrows
            the mean width over all groups.
        labels
            Rows with a label here are not chosen. By default, those that had one in this fit.
        rng
            A seed or a `numpy.random.Generator`.

        Returns
        -------
        Plan
            Its `rows` are indices into `new_scores`, each with an entry in
            `inclusion_probabilities`. Its `width` is the expected interval width.

        Examples
        --------
        >>> import bayes_prior as bp
        >>> known, new = bp.example("spam_reference"), bp.example("spam_population")
        >>> reference = bp.Reference.from_scores(known["score"], known["label"])
        >>> posterior = bp.estimate(reference, new["score"], rng=0)
        >>> rows = posterior.plan(new["score"], 100, rng=0).rows
        >>> labels = new["label"].where(new.index.isin(rows))
        >>> bp.estimate(reference, new["score"], labels=labels, rng=0).labels
        100.0
        """
        rows = Rows(new_scores, labels=labels, by=by, periods=periods, versions=versions)
        if is_lazy(new_scores):
            raise InputError(
                "plan needs row positions, which Dask lacks. Compute new_scores first."
            )
        coefficients = contrasts.read_plan_target(self, target)
        cells = next_cells = self._drifting_cells if self.is_migrated else self.cells
        if self.odds == "fixed" or self.reference.origin == "published":
            next_cells = self._drifting_cells
        strata = Strata(self.counts, cells, next_cells, self.group_draws, coefficients)
        read_strata = partial(read_row_strata, self, rows)
        generator = np.random.default_rng(resolve_seed(rng))
        return build_plan(read_strata, strata, budget, width, generator)

    @cached_property
    def _drifting_cells(self) -> CellDraws:
        """Draws from a refit with drifting odds, which a fit with labels uses by default."""
        specification = replace(self.specification, odds="drifting", drift_prior=DriftPrior())
        specification = replace(specification, alpha=specification.concentrations)
        fit = fit_model(
            specification, "nuts", SamplerSettings(), np.random.default_rng(self.audit.seed)
        )
        return CellDraws.from_shift_draws(fit.draws).thin_draws()

    @limit_blas_threads
    def at_threshold(
        self,
        new_scores: Column,
        threshold: Name,
        *,
        counts: Column = None,
        labels: Column = None,
        by: Column = None,
        periods: Column = None,
        versions: Column = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Estimate precision, recall and confusion counts at `threshold`, for two classes.

        Parameters
        ----------
        new_scores, counts, by, periods, versions
            The rows, as for `estimate`.
        threshold
            A score or grade. Rows at it, or beyond it towards the positive class, are flagged.
            A row without a score is not flagged.
        labels
            Rows with a label here are counted in their labelled class. See `compute_metrics`.
        level
            The probability mass of each interval.

        Returns
        -------
        pandas.DataFrame
            `estimate`, `low` and `high` for the precision, the recall, and the counts of true and
            false positives and negatives.

        Examples
        --------
        >>> import bayes_prior as bp
        >>> known, new = bp.example("spam_reference"), bp.example("spam_population")
        >>> reference = bp.Reference.from_scores(known["score"], known["label"])
        >>> table = bp.estimate(reference, new["score"], rng=0).at_threshold(new["score"], 0.5)
        >>> precision = new["label"][new["score"] >= 0.5].mean()
        >>> bool(table["low"]["precision"] < precision < table["high"]["precision"])
        True
        """
        if self.class_count > 2:
            raise InputError("A threshold is for two classes. Fit one class against the rest.")
        rows = Rows(new_scores, counts, labels=labels, by=by, periods=periods, versions=versions)
        return Classification.from_rows(self, rows, threshold).tabulate_confusion(level)

    @limit_blas_threads
    def compute_metrics(
        self,
        new_scores: Column | Table,
        threshold: Name = DEFAULT_THRESHOLD,
        *,
        counts: Column = None,
        labels: Column = None,
        by: Column = None,
        periods: Column = None,
        versions: Column = None,
        scope: str = "group",
        positive: Name = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Estimate the classifier's accuracy, precision, recall, F1, ROC AUC and Brier score.

        Parameters
        ----------
        new_scores, counts, by, periods, versions
            The rows, as for `estimate`. Rows without a score are left out.
        threshold
            As for `at_threshold`. With several classes, the highest score is the prediction.
        labels
            Rows with a label here are counted in their labelled class. If it is None and the rows
            are those that were fitted, the fit's counts of labels by score cell are used.
        scope
            With segments or periods: metrics for each "group", "segment" or "period", or "total".
        positive
            With several classes, the one to evaluate against the rest. By default, precision,
            recall, F1 and ROC AUC are means over the classes for which they are defined.
        level
            The probability mass of each interval.

        Returns
        -------
        pandas.DataFrame
            `estimate`, `low` and `high` of the values that labelling all these rows would give.
            The Brier score is that of the scores as given, and NaN unless they are from 0 to 1.

        Examples
        --------
        >>> import bayes_prior as bp
        >>> known, new = bp.example("spam_reference"), bp.example("spam_population")
        >>> reference = bp.Reference.from_scores(known["score"], known["label"])
        >>> table = bp.estimate(reference, new["score"], rng=0).compute_metrics(new["score"])
        >>> table.index.tolist()
        ['accuracy', 'precision', 'recall', 'f1', 'roc_auc', 'brier_score']
        """
        rows = Rows(new_scores, counts, labels=labels, by=by, periods=periods, versions=versions)
        return Classification.from_rows(self, rows, threshold).tabulate_metrics(
            scope, positive, level
        )

    @limit_blas_threads
    def with_draws(self, trace: object) -> Posterior:
        """This posterior, with the draws of a model that extends `build_model`'s.

        Parameters
        ----------
        trace
            What `pymc.sample` returned, for a model built from the same data and odds.

        Returns
        -------
        Posterior
            Its prevalence, share and recalibrated rows come from `trace`. Its `sampler` check tests
            `trace`, and it has no `likelihood` check. The other checks, the point estimates and any
            refit, such as `estimated`, are those of the model without the extension.

        Examples
        --------
        >>> import bayes_prior as bp
        >>> posterior = bp.estimate(bp.Reference.from_prevalence(0.5), [0.1, 0.3, 0.9], rng=0)
        >>> posterior.with_draws(posterior.datatree).median == posterior.median
        True
        """
        if self.is_migrated:
            raise InputError("This result was fitted by an earlier release's model. Fit it again.")
        draws, check = read_trace(trace)
        if missing := [
            name
            for name, shape in self.specification.program.outputs.items()
            if name != LOG_LIKELIHOOD and (name not in draws or draws[name].shape[1:] != shape)
        ]:
            raise InputError(
                f"The trace has no {format_names(missing)} of the right shape. Sample the model "
                "from build_model with the same data and options, and keep all of its variables."
            )
        audit = replace(
            self.audit,
            inputs={**self.audit.inputs, "trace": hash_values(draws)},
            command=f"{self.audit.command}.with_draws(trace)",
        )
        rng = np.random.default_rng(self.audit.seed)
        fit = ModelFit(compute_prevalence(self.specification, draws, rng), draws, {})
        posterior_fields = summarize_fit(fit, self.specification, self.reference, self.axis, rng)
        checks = {name: x for name, x in self.checks.items() if name != "likelihood"}
        return replace(
            self, **posterior_fields, checks=checks | {"sampler": check}, audit=audit, statistics={}
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file, which `bayes_prior.load` and ArviZ can open."""
        Result.save(replace(self, stored_fits={**self.stored_fits, **self.narrower}), path)

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @limit_blas_threads
    def sensitivity(self, priors: Prior | list[Prior] = None, drift: float = 0.1) -> pd.DataFrame:
        """The prevalence under other priors, other drift scales, and other relative odds.

        Parameters
        ----------
        priors
            A list of priors as for `estimate`, or of `DriftPrior`s. Each is refitted. For one
            population of two classes, the default is a few conventional priors.
        drift
            Two scenarios multiply and divide the relative odds by 1 + `drift`. They are omitted if
            the fit has labels and its odds are not fixed.

        Returns
        -------
        pandas.DataFrame
            Median, low and high for each scenario. With segments or periods, those of the total.

        Examples
        --------
        >>> import bayes_prior as bp
        >>> exact = bp.Reference.from_prevalence(0.5)
        >>> posterior = bp.estimate(exact, [0.1, 0.9], counts=[740, 260], method="quadrature")
        >>> posterior.sensitivity([(0.05, 0.15)])["median"].round(2).tolist()
        [0.2, 0.18, 0.19, 0.21]
        """
        if not (isinstance(drift, Real) and 0 <= float(drift) < np.inf):
            raise InputError(f"drift is {drift!r}. Give one number from 0, such as 0.1 for 10%.")
        if priors is not None and (
            not isinstance(priors, list) or np.isscalar(next(iter(priors), None))
        ):
            priors = [priors]
        overall = self.total or self.prevalence
        scenarios = [("As fitted", overall.compute_band()), *self._vary_priors(priors)]
        if self.drift_prior is not None:
            scenarios += sensitivity.vary_drift_prior(
                overall.draws, self.parameters, self.drift_prior
            )
        if self.odds == "fixed" or not self.labels:
            scenarios += sensitivity.vary_relative_odds(
                self.specification, overall.compute_band(), drift
            )
        if self.class_count == 2:
            rows = {name: band[:, 0] for name, band in scenarios}
            return pd.DataFrame(rows, BAND_COLUMNS).T.rename_axis("scenario")
        tables = {
            name: pd.DataFrame(x.T, overall.axis.index, BAND_COLUMNS) for name, x in scenarios
        }
        return pd.concat(tables, names=["scenario"])

    def _vary_priors(self, priors: list[Prior] | None) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the name of each of `priors`, and the band of a refit under it."""
        if priors is None:
            p0 = None if self.reference.origin == "population" else self.reference.prevalence
            priors = [] if self.axis.name else sensitivity.list_conventional_priors(p0)
            priors = [prior for prior in priors if prior != self.prior]
        for prior in priors:
            if isinstance(prior, DriftPrior):
                if self.odds != "drifting":
                    raise InputError("A DriftPrior needs a fit with odds='drifting'.")
                name, fit = repr(prior), self._refit_model(drift_prior=prior)
            elif self.class_count == 2:
                stated = read_beta_prior(prior)
                name, fit = f"Prior {stated}", self._refit_model(alpha=get_concentrations(stated))
            else:
                alpha = read_dirichlet_prior(prior, self.class_count)
                values = ", ".join(f"{value:g}" for value in alpha)
                name, fit = f"Prior Dirichlet({values})", self._refit_model(alpha=alpha)
            refitted = replace(self, prevalence=fit)
            yield name, (refitted.total or fit).compute_band()
