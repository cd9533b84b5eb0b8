"""The reference: the relative odds of the classes as a function of the score.

`bayes_prior.reference` defines cell, verdict and p₀, and cites the paper.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

from bayes_prior.errors import InputError
from bayes_prior.inputs import class_order, columns
from bayes_prior.inputs.class_order import Prevalences
from bayes_prior.inputs.columns import Categories, Column, Name, Table, format_names, group_rows
from bayes_prior.inputs.grades import RatingHistory, read_ordered_grade_table
from bayes_prior.inputs.hashing import hash_values
from bayes_prior.inputs.labels import encode_labels, is_multiclass_prediction
from bayes_prior.inputs.lazy import compute_together, is_lazy, map_partitions
from bayes_prior.inputs.master_scale import read_master_scale
from bayes_prior.printing import to_printable
from bayes_prior.reference import verdicts
from bayes_prior.reference.binary_fit import fit_binary_reference
from bayes_prior.reference.class_odds import ClassOdds, normalize_rows
from bayes_prior.reference.combiner import ScoreCombiner, read_frame
from bayes_prior.reference.curve import Curve
from bayes_prior.reference.description import describe_reference
from bayes_prior.reference.fitting import LabelledSample, Rate, has_several_classes, infer_classes
from bayes_prior.reference.grade_curves import (
    ZeroDefaultCurve,
    fit_grade_curve,
    fit_reference_table,
)
from bayes_prior.reference.multiclass_fit import fit_multiclass_reference
from bayes_prior.reference.published_rates import build_published_curve
from bayes_prior.reference.scales import GivenOdds
from bayes_prior.reference.versions import merge_versions
from bayes_prior.reference.weighted_counts import WeightedCounts
from bayes_prior.threads import limit_blas_threads


@dataclass(frozen=True, repr=False, eq=False)
class Reference:
    """The relative odds λ₀ = f(score | negative) / f(score | positive), and their source.

    Make one with `from_scores`, `from_multiple_scores`, `from_grades`, `from_table`, `from_test`,
    `from_versions`, `from_prevalence` or `from_relative_odds`.

    Attributes
    ----------
    odds
        The objects that compute the relative odds: one for each segment or version, or just one.
    classes
        The class names: negative then positive, or one for each column of a probability matrix.
    segments
        The segments that have separate relative odds, or None.
    sha256
        The hash of the data and options that the reference was made from.
    segment_sizes
        Each segment's weight in p₀, if that is not proportional to its row count.
    headers
        The headers of the reference's columns of probabilities, if it had any.
    predictions
        For categorical verdicts, the values that a score may take.
    history
        The counts by period and grade, if `from_table` pooled several periods.
    combiner
        The model that maps several scores for a row to one.
    failure_codes
        Texts such as "timeout" that were found among the scores, and mean "no verdict".
    versions
        The versions of the classifier that have separate relative odds, or None.
    """

    odds: tuple[Any, ...]
    classes: tuple[Name, ...] = ("0", "1")
    segments: tuple[Name, ...] | None = None
    sha256: str | None = None
    segment_sizes: tuple[float, ...] | None = None
    headers: tuple[str, ...] | None = None
    predictions: tuple[Name, ...] | None = None
    history: RatingHistory | None = None
    combiner: ScoreCombiner | None = None
    failure_codes: tuple[str, ...] = ()
    versions: tuple[Name, ...] | None = None

    @classmethod
    @limit_blas_threads
    def from_scores(
        cls,
        scores: Column | Table,
        labels: Column,
        *,
        counts: Column = None,
        weights: Column = None,
        prevalence: Prevalences = None,
        positive: Name = None,
        by: Column = None,
        ids: Column = None,
        classes: Column = None,
    ) -> Reference:
        """Learn the relative odds from scored rows whose class is known.

        Parameters
        ----------
        scores
            Any ordered score, in either direction, from rows that the classifier was not trained
            on. For three classes or more, a matrix with one column of probabilities per class.
            Or categorical verdicts, such as PASS and FAIL, which need not name the classes. Rows
            with no verdict, such as NaN or None, form a cell of their own.
        labels
            Each row's class.
        counts
            The number of rows that each entry represents.
        weights
            Design or exposure weights. Only their proportions matter: each class counts for its
            effective number of rows (Kish 1965), and p₀ is the weighted prevalence.
        prevalence
            For a reference that was drawn by class, the real prevalence p₀ of the population that
            it came from: one number, or a list or dict for several classes.
        positive
            The label of the positive class. Not needed for 0/1, booleans, Yes/No or Y/N.
        by
            Each row's segment. Each segment is fitted separately, so their scales may differ.
        ids
            Each row's cluster, such as a customer or an author. Each class's counts are then
            divided by its design effect.
        classes
            The class of each column of a matrix. By default the column names if they are the
            labels, apart from a common prefix or suffix (`p_cat` and `p_dog` for the labels `cat`
            and `dog`), or else the sorted labels, as in scikit-learn.

        Returns
        -------
        Reference

        Notes
        -----
        λ₀ is the reciprocal of the slope of a smoothed ROC curve. Only ranks are used. A tied score
        whose labels contradict the curve, such as 9999 for "no score", is fitted separately.

        Examples
        --------
        >>> verdicts, labels = ["FAIL", "PASS", "FAIL", "PASS"], [1, 1, 0, 0]
        >>> Reference.from_scores(verdicts, labels, counts=[90, 10, 10, 90])
        Reference: 200 labelled rows, 50.00% positive, AUC 0.900; predictions FAIL and PASS
        """
        scores, labels, counts, weights, by, ids = compute_together(
            {"scores": scores, "labels": labels, "counts": counts, "weights": weights}
            | {"by": by, "ids": ids}
        ).values()
        columns.require_aligned(
            scores, labels=labels, counts=counts, weights=weights, by=by, ids=ids
        )
        scores = columns.convert_container(scores, "scores")
        sample = LabelledSample.from_columns(
            labels, counts, weights, len(columns.read_array(scores, "scores")), ids
        )
        is_multiclass = scores.ndim == 2 and scores.shape[1] > 2
        if scores.ndim == 1 and has_several_classes(sample.labels, positive):
            is_multiclass = is_multiclass_prediction(scores, sample.labels) or verdicts.is_discrete(
                verdicts.parse_column(scores).values, len(sample.labels.names)
            )
        if not is_multiclass:
            return cls(**fit_binary_reference(scores, sample, positive, by, prevalence))
        if by is not None or positive is not None:
            raise InputError(
                "A reference of several classes takes no by= or positive=. Leave them out here; "
                "estimate takes by= for the population."
            )
        return cls(**fit_multiclass_reference(scores, sample, classes, prevalence))

    @classmethod
    @limit_blas_threads
    def from_multiple_scores(
        cls,
        table: Table,
        labels: Column,
        *,
        counts: Column = None,
        weights: Column = None,
        prevalence: Prevalences = None,
        positive: Name = None,
        by: Column = None,
        ids: Column = None,
    ) -> Reference:
        """Learn the relative odds from rows that have several scores each, and a known class.

        Parameters
        ----------
        table
            One column per score: numbers on any scale, or categorical verdicts. Values may be
            missing. A population is then a table with the same columns.
        labels, counts, weights, prevalence, positive, by, ids
            As for `from_scores`.

        Returns
        -------
        Reference

        Notes
        -----
        A cross-fitted logistic regression combines the columns into one score.

        Examples
        --------
        >>> table = {"judge": ["PASS", "FAIL", "FAIL", "PASS"], "stars": [5, 1, 4, 2]}
        >>> reference = Reference.from_multiple_scores(table, [0, 1, 1, 0], counts=[50, 9, 5, 16])
        >>> reference.combiner.headers
        ['judge', 'stars']
        """
        options = {"counts": counts, "weights": weights, "by": by, "ids": ids}
        table, labels, *values = compute_together(
            {"scores": table, "labels": labels} | options
        ).values()
        options = dict(zip(options, values, strict=True))
        columns.require_aligned(table, labels=labels, **options)
        labels, frame = columns.convert_container(labels, "labels"), read_frame(table)
        sample = LabelledSample.from_columns(
            labels, options["counts"], options["weights"], len(frame)
        )
        classes = infer_classes(sample.labels, positive)
        combiner = ScoreCombiner.fit(
            frame, encode_labels(sample.labels, classes), sample.normalized_weights, len(classes)
        )
        parsed = combiner.combine_scores(frame)
        codes = verdicts.require_mostly_readable(*parsed.count_unreadable(sample.counts), None)
        reference = cls.from_scores(
            parsed.values, labels, prevalence=prevalence, positive=positive, **options
        )
        sha256 = hash_values(reference.sha256, combiner)
        return replace(reference, sha256=sha256, combiner=combiner, failure_codes=codes)

    @classmethod
    @limit_blas_threads
    def from_grades(
        cls,
        grades: Column,
        obligors: Column,
        defaults: Column,
        *,
        rank: Column = None,
        smoother: str = "spline",
    ) -> Reference:
        """Learn the relative odds from counts by rating grade, best grade first.

        Parameters
        ----------
        grades, obligors, defaults
            One entry per grade. A "Total" row is checked against the others and is not a grade.
            Grades on an agency's scale (AAA, BBB+, Baa1) may come in any order.
        rank
            Each grade's rank, 1 being best. It overrides the names and the row order.
        smoother
            "spline", or "qmm" for quasi moment matching (Tasche 2013).

        Returns
        -------
        Reference

        Examples
        --------
        >>> Reference.from_grades(["A", "B", "C"], [500, 300, 200], [1, 6, 13]).prevalence
        0.02
        """
        grades, obligors, defaults, rank = compute_together(
            {"grades": grades, "obligors": obligors, "defaults": defaults, "rank": rank}
        ).values()
        columns.require_aligned(grades, obligors=obligors, defaults=defaults, rank=rank)
        table = read_ordered_grade_table(grades, obligors, defaults, rank)
        curve = fit_grade_curve(table, smoother)
        return cls(
            (curve,), sha256=hash_values(table.grades, table.obligors, table.defaults, smoother)
        )

    @classmethod
    @limit_blas_threads
    def from_table(
        cls,
        table: Table,
        *,
        weights: str | None = None,
        master_scale: Table = None,
        smoother: str = "spline",
    ) -> Reference:
        """Learn the relative odds by grade from a table of counts or of loans.

        Parameters
        ----------
        table
            `grade`, `obligors` and `defaults`; or a row per loan, with its `grade` or `pd` and a
            `default` flag. A column `year` or `period` may hold several periods, which are pooled.
        weights
            The column of sampling weights: the number of obligors that each row represents.
        master_scale
            A table of `grade` with the PD bounds `low` and `high`. It grades loans that have only a
            PD, and orders the grades of the others.
        smoother
            As for `from_grades`.

        Returns
        -------
        Reference

        Examples
        --------
        >>> loans = {"grade": [*"BABABB"], "default": [1, 0, 0, 0, 1, 0]}
        >>> Reference.from_table(loans).curve()["obligors"].to_dict()
        {'A': 2, 'B': 4}
        """
        return cls(**fit_reference_table(table, read_master_scale(master_scale), smoother, weights))

    @classmethod
    def from_versions(cls, references: Mapping[Name, Reference]) -> Reference:
        """Join the references of a classifier's versions. `estimate` then takes `versions=`.

        Parameters
        ----------
        references
            A labelled reference for each version, by its name. They must have the same classes.

        Returns
        -------
        Reference

        Examples
        --------
        >>> old = Reference.from_scores([1, 0, 1, 0], [1, 1, 0, 0], counts=[80, 20, 20, 80])
        >>> new = Reference.from_scores([1, 0, 1, 0], [1, 1, 0, 0], counts=[90, 10, 5, 95])
        >>> Reference.from_versions({"v1": old, "v2": new}).versions
        ('v1', 'v2')
        """
        return cls(**merge_versions(references))

    @classmethod
    def from_prevalence(cls, prevalence: Prevalences, *, classes: Column = None) -> Reference:
        """Take scores as exact probabilities in a population with this prevalence, p₀.

        Intervals leave out any error in the probabilities: prefer `from_scores`.

        Parameters
        ----------
        prevalence
            The positive class's prevalence, or one for each class. A dict or a Series names the
            classes, and columns without headers then follow its sorted keys.
        classes
            The classes' names. With two classes, the second is the positive class.

        Returns
        -------
        Reference

        Examples
        --------
        >>> Reference.from_prevalence([0.9, 0.1], classes=["good", "bad"]).classes
        ('good', 'bad')
        """
        prevalence, names = class_order.read_named_prevalences(prevalence, classes)
        odds = (
            GivenOdds(float(prevalence[1]))
            if len(names) == 2
            else ClassOdds.from_prevalence(prevalence)
        )
        return cls((odds,), names, sha256=hash_values(prevalence, names))

    @classmethod
    @limit_blas_threads
    def from_test(cls, *, sensitivity: Rate, specificity: Rate) -> Reference:
        """Use a binary test's published rates. Scores are then 1 if flagged, and 0 otherwise.

        Parameters
        ----------
        sensitivity, specificity
            The true positive rate and the true negative rate. Each is a ratio of counts such as
            "103/122", a 95% interval (low, high), a `scipy.stats.beta`, or a number,
            which is taken as exact.

        Returns
        -------
        Reference

        Examples
        --------
        >>> import bayes_prior as bp
        >>> test = bp.Reference.from_test(sensitivity=0.96, specificity=0.89)
        >>> round(bp.total_odds(test, [1, 0], counts=[23, 127]).prevalence, 4)
        0.051
        """
        curve = build_published_curve(sensitivity, specificity)
        return cls((curve,), sha256=hash_values("test", curve.positives, curve.negatives))

    @classmethod
    def from_relative_odds(cls) -> Reference:
        """Take scores as the relative odds λ₀ themselves: 0 for a positive, inf for a negative.

        Returns
        -------
        Reference

        Examples
        --------
        >>> Reference.from_relative_odds().recalibrate([3.0], prevalence=0.5)
           probability
        0         0.25
        """
        return cls((GivenOdds(None),), sha256=hash_values("relative odds"))

    @property
    def origin(self) -> str:
        """The source of the relative odds.

        It is a labelled "sample", a test's "published" rates, the "population" itself in a fit
        without a reference, or "given" if the scores are taken as exact.
        """
        if getattr(self.odds[0], "is_from_population", False):
            return "population"
        return getattr(self.odds[0], "origin", "sample") if self.is_labelled else "given"

    @property
    def is_labelled(self) -> bool:
        """Whether the relative odds were fitted, to a sample or to a test's published rates."""
        first = self.odds[0]
        return isinstance(first, Curve) or getattr(first, "labels", None) is not None

    @property
    def grades(self) -> tuple[str, ...] | None:
        """The grades, best first, of a reference made from grades."""
        return getattr(getattr(self.odds[0], "cells", None), "grades", None)

    @property
    def prevalence(self) -> Any:
        """p₀, over all segments, or the mean over versions. An array for several classes.

        None for a reference from `from_relative_odds` or `from_test`.
        """
        if self.origin == "published":
            return None
        if self.segments is None:
            prevalences = [
                odds.stated_prevalence
                if isinstance(odds, ClassOdds) and odds.stated_prevalence is not None
                else odds.prevalence
                for odds in self.odds
            ]
            return np.mean(prevalences, axis=0) if self.versions else prevalences[0]
        sizes = self.segment_sizes or [curve.row_counts.sum() for curve in self.odds]
        return float(np.average([curve.prevalence for curve in self.odds], weights=sizes))

    @property
    def supports_unscored_rows(self) -> bool:
        """Whether a row may lack a score. False for grades, and for scores taken as exact."""
        return self.origin != "given" and self.grades is None

    @property
    def has_unscored_cell(self) -> bool:
        """Whether the scale has a cell for rows with no verdict, which `read_scores` accepts."""
        return getattr(self.odds[0], "has_unscored_cell", False)

    def add_unscored_cell(self) -> Reference:
        """Return this reference with a cell for rows with no verdict, if it supports them."""
        if not self.supports_unscored_rows:
            return self
        return replace(self, odds=tuple(odds.add_unscored_cell() for odds in self.odds))

    def require_rating_scale(self) -> None:
        """Raise `InputError` unless each row has exactly one score, as a PD curve needs."""
        if self.has_unscored_cell or self.combiner:
            raise InputError(
                "The reference has rows with a missing score, or several scores for a row, and a "
                "PD curve needs one score for every row. Correct or remove those rows, or give "
                "one column of scores.",
                parameter="reference",
            )

    def read_scores(self, scores: Column | Table) -> np.ndarray:
        """Validate `scores`, and convert them to the array that the relative odds take."""
        if not self.supports_unscored_rows:
            return self.get_scale().read_scores(self._order_columns(scores))
        parsed = self.parse_scores(scores)
        if len(unknown := parsed.unknown[~parsed.unknown.isin(self.failure_codes)]):
            verdicts.require_mostly_readable(
                len(parsed.values), len(unknown), Counter(unknown), self.predictions
            )
        if not self.has_unscored_cell and (is_unscored := parsed.is_unscored).any():
            columns.raise_for_invalid_rows(
                is_unscored,
                parsed.unknown.reindex(range(len(is_unscored))).to_numpy(),
                "scores",
                "missing (NaN, or a code such as -1) or "
                + ("unknown" if self.predictions else "not a number"),
                "Correct or remove those rows.",
            )
        return parsed.values

    def parse_scores(self, scores: Column | Table) -> verdicts.ParsedScores:
        """Convert `scores` to values on this reference's scale, with NaN for no verdict."""
        if self.combiner:
            return self.combiner.combine_scores(scores)
        table, odds, categories = self._order_columns(scores), self.odds[0], self.predictions
        if isinstance(odds, ClassOdds):
            if (probabilities := odds.verdict_probabilities) is None and table.ndim == 1:
                probabilities = np.eye(len(self.classes))
            if categories is None or probabilities is None:
                return verdicts.parse_probabilities(odds.read_matrix(table))
            return verdicts.parse_class_verdicts(table, categories, probabilities)
        if categories is not None:
            return verdicts.parse_column(table, categories)
        values, unknown = verdicts.parse_numeric_scores(table)
        if (values == verdicts.MISSING_CODE).any() and self.has_missing_code:
            values = verdicts.mask_missing_code(values)
        if self.origin == "published":
            remedy = "A published test's results are 1 if flagged, and else 0."
            is_invalid = (values != 0) & (values != 1) & ~np.isnan(values)
            columns.raise_for_invalid_rows(is_invalid, values, "scores", "not 0 or 1", remedy)
        return verdicts.ParsedScores(values, unknown)

    @property
    def has_missing_code(self) -> bool:
        """Whether -1 means "no verdict": it is outside the scale, and was not fitted as a score."""
        knots = np.concatenate([curve.cells.sign * curve.cells.knots for curve in self.odds])
        return verdicts.MISSING_CODE not in knots and verdicts.has_missing_code(knots)

    def _order_columns(self, scores: Column | Table) -> Column | Table:
        """Convert `scores`, and put columns that have headers in the order of the classes."""
        table = columns.convert_container(scores, "scores")
        if (headers := class_order.get_headers(table)) is None:
            return table
        # The second of two columns is the score, so if low scores mean positive, it is the
        # negative class's column.
        classes = self.classes[:: getattr(self.get_scale(), "sign", 1)]
        order = class_order.find_column_order(headers, classes, self.headers)
        return table if order is None else np.asarray(table)[:, order]

    def get_scale(self, segment_index: int = 0) -> Any:
        """Return the scale (see `scales`) or the `ClassOdds` that reads one segment's scores."""
        return getattr(self.odds[segment_index], "cells", self.odds[segment_index])

    def locate_segments(self, by: Categories | None) -> np.ndarray | None:
        """Return each row's index in `segments`, or None if the reference has no segments."""
        if self.versions is not None:
            raise InputError(
                "Only estimate takes a reference with versions. Give one version's reference.",
                parameter="reference",
            )
        if self.segments is None:
            return None
        if by is None:
            raise InputError(
                "The reference has segments. Give each row's segment with by=.", parameter="by"
            )
        return by.locate_in(
            self.segments, "segment", "Add it to the reference, or remove its rows."
        )

    def roc_slope(self, scores: Column, *, by: Column = None) -> pd.Series:
        """The slope of the ROC curve at each score, 1/λ₀, which is comparable between classifiers.

        Returns
        -------
        pandas.Series

        Examples
        --------
        >>> Reference.from_prevalence(0.5).roc_slope([0.2, 0.8]).round(2).tolist()
        [0.25, 4.0]
        """
        if len(self.classes) > 2:
            raise InputError("An ROC slope needs two classes, and this reference has more.")
        scores, by = compute_together({"scores": scores, "by": by}).values()
        columns.require_aligned(scores, by=by)
        reference = self.add_unscored_cell()
        values = reference.read_scores(scores)
        groups = None if by is None else Categories.from_column(by, "segments", len(values))
        slopes = np.exp(-reference._compute_log_relative_odds(values, groups))
        return pd.Series(slopes, columns.get_row_index(scores), name="roc_slope")

    def recalibrate(
        self, scores: Column | Table, *, prevalence: Prevalences = None, by: Column = None
    ) -> pd.DataFrame:
        """Each row's probability in a population whose prevalence is known (Theorem 2.5 (iv)).

        Parameters
        ----------
        scores
            Scores, grades or predictions, as in the reference. Dask gives a lazy result.
        prevalence
            The population's prevalence: one number, or a list or dict for several classes. With
            `by`, it may be a dict by segment. The default is the reference's prevalence, p₀.
        by
            Each row's segment.

        Returns
        -------
        pandas.DataFrame
            The column `probability` or, for several classes, one column for each.

        Examples
        --------
        A model was trained on balanced classes, made by keeping a fifth of the negatives.

        >>> trained = Reference.from_prevalence(1 / 2)
        >>> trained.recalibrate([0.1, 0.5, 0.9], prevalence=1 / 6)["probability"].round(4).tolist()
        [0.0217, 0.1667, 0.6429]
        """
        if prevalence is None and self.prevalence is None:
            raise InputError(
                "prevalence is None, and this reference has no prevalence to use as a default. "
                "Give prevalence=.",
                parameter="prevalence",
            )
        names = list(self.classes) if len(self.classes) > 2 else ["probability"]
        if is_lazy(scores):
            recalibrate_partition = partial(self.recalibrate, prevalence=prevalence)
            return map_partitions(recalibrate_partition, {"scores": scores, "by": by}, names)
        columns.require_aligned(scores, by=by)
        reference = self.add_unscored_cell()
        values = reference.read_scores(scores)
        groups = None if by is None else Categories.from_column(by, "segments", len(values))
        if len(self.classes) == 2:
            log_odds = logit(self._read_row_prevalences(prevalence, groups))
            probabilities = expit(log_odds - reference._compute_log_relative_odds(values, groups))
        elif by is None and self.locate_segments(None) is None:
            target = self.prevalence if prevalence is None else prevalence
            class_prevalences = class_order.read_prevalences(target, self.classes)
            probabilities = normalize_rows(
                reference.odds[0].compute_densities(values) * class_prevalences
            )
        else:
            raise InputError(
                "by= is for two classes. Recalibrate each segment separately.", parameter="by"
            )
        return pd.DataFrame(probabilities, columns.get_row_index(scores), names)

    def _read_row_prevalences(
        self, prevalence: Prevalences, by: Categories | None
    ) -> float | np.ndarray:
        """Return the positive class's prevalence: one number, or that of each row's segment."""
        if prevalence is None:
            indices = self.locate_segments(by)
            defaults = np.array([odds.prevalence for odds in self.odds])
            return defaults[0 if indices is None else indices]
        if by is None or not hasattr(prevalence, "keys"):
            return class_order.read_prevalences(prevalence, self.classes)[1]
        by_segment = {
            segment: columns.read_fraction(value, f"The prevalence of {segment}")
            for segment, value in dict(prevalence).items()
        }
        indices = by.locate_in(by_segment, "segment", "Give its prevalence.")
        return np.array(list(by_segment.values()))[indices]

    def _compute_log_relative_odds(self, values: np.ndarray, by: Categories | None) -> np.ndarray:
        log_relative_odds = np.empty(len(values))
        for index, rows in group_rows(self.locate_segments(by)):
            log_relative_odds[rows] = self.odds[index].compute_log_relative_odds(values[rows])
        return log_relative_odds

    def curve(self, level: float = 0.95) -> pd.DataFrame:
        """The smoothed PD of each grade, with its interval and the observed rate.

        Returns
        -------
        pandas.DataFrame

        Examples
        --------
        >>> list(Reference.from_grades(["A", "B"], [500, 300], [1, 6]).curve())
        ['obligors', 'defaults', 'observed', 'probability', 'low', 'high']
        """
        if self.grades is None:
            raise InputError("Only a reference made from grades has a table of PDs.")
        curve = self.odds[0]
        half_width = ndtri((1 + columns.read_fraction(level, "level")) / 2) * np.sqrt(
            curve.covariance.diagonal()
        )
        band = curve.compute_band(curve.log_slope + logit(curve.prevalence), half_width, half_width)
        if isinstance(curve, ZeroDefaultCurve):
            band = curve.summarize_posterior(level)
        counts = WeightedCounts.from_curve(curve)
        table = pd.DataFrame(
            {"obligors": counts.obligors, "defaults": counts.defaults},
            pd.Index(self.grades, name="grade"),
        )
        table = table.round().astype(int).assign(observed=table["defaults"] / table["obligors"])
        return table.assign(probability=band[0], low=band[1], high=band[2])

    def __repr__(self) -> str:
        return f"Reference: {self}"

    def __str__(self) -> str:
        if self.versions is not None:
            parts = (replace(self, odds=(odds,), versions=None) for odds in self.odds)
            return to_printable(
                ". ".join(map("Version {}: {}".format, self.versions, parts, strict=True))
            )
        description = describe_reference(
            self.odds, self.prevalence, self.segments is not None, self.predictions
        )
        if self.combiner:
            description += to_printable(f"; combined from {format_names(self.combiner.headers)}")
        return description + (
            f", pooled over {len(self.history.periods)} periods" if self.history else ""
        )
