"""A posterior's figures, and its printed summary.

`bayes_prior.results` defines *group*, *root* and *band*.
"""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayes_prior.inference.nuts import DEFAULT_DRAW_COUNT
from bayes_prior.inputs.priors import BetaPrior
from bayes_prior.prevalence.draws import CellDraws
from bayes_prior.prevalence.equations import draw_dirichlet
from bayes_prior.prevalence.priors import DriftPrior
from bayes_prior.prevalence.rows import GroupRows
from bayes_prior.prevalence.specification import Specification, integrate_fixed_odds
from bayes_prior.printing import format_count
from bayes_prior.reference.count_table import CountTable
from bayes_prior.reference.mixture_likelihood import MixtureLikelihood
from bayes_prior.reference.population_rows import LabelPositions
from bayes_prior.reference.reference import Reference
from bayes_prior.reference.terms import Terms
from bayes_prior.results import summary_sentences as sentences
from bayes_prior.results.axis import Axis, Labelled
from bayes_prior.results.base import Result
from bayes_prior.results.datatree import ModelGroups, Observed, Variables
from bayes_prior.results.distribution import Distribution
from bayes_prior.results.exposure import Exposure
from bayes_prior.results.formatting import format_interval, is_default_label
from bayes_prior.results.migrated_rows import MigratedRows
from bayes_prior.results.model_fit import fit_model
from bayes_prior.results.point import TotalOdds, TotalProbability
from bayes_prior.results.posterior_datatree import build_model_groups, fit_prior
from bayes_prior.results.posterior_fields import add_negative_class, flatten_classes, summarize_fit
from bayes_prior.results.rows import get_group_odds
from bayes_prior.results.sampling import SamplerSettings

BAND_COLUMNS = ["median", "low", "high"]
_FORECAST_HINT = (
    "This is not a forecast. For defaults that have not happened yet, use forecast, which learns "
    "the credit cycle from a history of default rates."
)
_ASSUMPTIONS = {
    "Prevalence, estimated odds": "prior shift alone",
    "Prevalence, fixed odds": "prior shift alone, exact odds",
    "Total odds": "prior shift alone",
    "Total odds (no root)": "prior shift alone",
    "Total probability": "covariate shift alone",
}

type StatedPrior = BetaPrior | np.ndarray | None
"""A Beta, the concentrations of a Dirichlet, or None where `DriftPrior` implies the prior."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PosteriorSummary(Result):
    """The fields of `posterior.Posterior`, which documents them, and its summaries."""

    reference: Reference
    odds: str
    prior: StatedPrior
    drift_prior: DriftPrior | None
    counts: CountTable
    likelihoods: tuple[MixtureLikelihood, ...]
    score_terms: tuple[Terms, ...]
    prevalence: Distribution
    share: Distribution
    cells: CellDraws
    parameters: Mapping[str, np.ndarray]
    modes: np.ndarray
    reference_shares: np.ndarray
    drift_shares: np.ndarray
    total_odds: TotalOdds
    total_probability: TotalProbability | None
    label_positions: LabelPositions
    model_draws: Mapping[str, np.ndarray] = field(default_factory=dict)
    observed: Mapping[str, Observed] = field(default_factory=dict)
    hints: tuple[str, ...] = ()
    stored_fits: Mapping[str, Distribution] = field(default_factory=dict)
    migrated_rows: MigratedRows | None = None

    title = "Prevalence estimate"

    @property
    def is_migrated(self) -> bool:
        """Whether the draws come from an earlier release's model, in a file of format 1 or 2."""
        return self.migrated_rows is not None

    @property
    def is_credit_risk(self) -> bool:
        """Whether grades, a class name or a header show that the classes are defaults."""
        headers = self.audit.headers
        return self.class_count == 2 and bool(
            self.reference.grades
            or is_default_label(self.reference.classes[1])
            or "pd" in re.split(r"[\W_]+", headers.get("scores", "").lower())
            or "default" in headers.get("reference label", "").lower()
        )

    @property
    def has_future_outcomes(self) -> bool:
        """Whether this is a credit-risk fit without labels, whose outcomes are presumed future."""
        return self.is_credit_risk and not self.labels

    @property
    def axis(self) -> Axis:
        return self.prevalence.axis

    @property
    def group_axis(self) -> Axis:
        """The segments or periods, without the classes. It has no name for one population."""
        return self.axis.group_axis

    @property
    def class_count(self) -> int:
        return len(self.reference.classes)

    @property
    def median(self) -> Labelled:
        return self.prevalence.median

    @property
    def mean(self) -> Labelled:
        return self.prevalence.mean

    @property
    def mode(self) -> Labelled:
        """The posterior mode, which in most fits is estimated from the draws.

        For one population with fixed odds, a flat prior and no labels, it is exactly the root.
        """
        return self.axis.attach_labels(self.modes)

    @property
    def reference_share(self) -> Labelled:
        """The fraction of the variance due to the reference's sampling error. 0 with fixed odds."""
        return self.axis.attach_labels(self.reference_shares)

    @property
    def drift_share(self) -> Labelled:
        """The fraction of the variance that is due to drift. 0 unless the odds are drifting."""
        return self.axis.attach_labels(self.drift_shares)

    @property
    def labels(self) -> float:
        """The effective number of the population's rows that have labels."""
        return float(self.counts.label_counts.sum())

    @property
    def all_labelled(self) -> bool:
        return not self.counts.unlabelled_counts.any()

    @property
    def weights(self) -> np.ndarray:
        """Each group's sum of row weights, which is its row count in a fit without `weights`."""
        return self.counts.weight_totals

    @property
    def group_draws(self) -> np.ndarray:
        """The prevalence by draw, group and class. Two classes have one entry on the last axis."""
        return self.prevalence.draws.reshape(len(self.prevalence.draws), len(self.weights), -1)

    @property
    def total(self) -> Distribution | None:
        """The prevalence over all segments or periods, weighted by their sizes."""
        if self.group_axis.name is None:
            return None
        return Distribution(np.average(self.group_draws, 1, self.weights), self.axis.class_axis)

    @property
    def exposure(self) -> Exposure | None:
        """With `weights`: the positives' share of the rows' total weight, and that as an amount."""
        if self.class_count > 2 or np.allclose(self.weights, self.counts.row_totals, 1e-12, 0):
            return None
        draws = self.share.draws @ self.weights / self.weights.sum()
        return Exposure(float(self.weights.sum()), float(np.median(draws)), draws)

    @cached_property
    def specification(self) -> Specification:
        alpha = get_concentrations(self.prior)
        # A migrated result has no DriftPrior, and is refitted under the default one.
        drift_prior = self.drift_prior or DriftPrior() if self.odds == "drifting" else None
        return Specification(self.counts, self.likelihoods, self.odds, alpha, drift_prior)

    @cached_property
    def estimated(self) -> Distribution | None:
        """With drifting odds, the posterior under prior shift alone, fitted on first use.

        It is None for other odds, and without a labelled reference.
        """
        if self.odds != "drifting" or self.reference.origin in ("given", "population"):
            return None
        return self.stored_fits.get("estimated") or self._refit_model(
            odds="estimated", drift_prior=None
        )

    @cached_property
    def fixed(self) -> Distribution:
        """The posterior with the odds taken as exact. It is fitted on first use.

        If `odds` is not "fixed", two-class groups are fitted separately, under a flat prior.
        """
        if "fixed" in self.stored_fits or self.odds == "fixed":
            return self.stored_fits.get("fixed", self.prevalence)
        if self.class_count > 2:
            return self._refit_model(odds="fixed", drift_prior=None)
        alpha = np.ones(2) if self.axis.name else self.specification.concentrations
        grids = [integrate_fixed_odds(likelihood, alpha) for likelihood in self.likelihoods]
        draws = np.column_stack([grid.draw_stratified(DEFAULT_DRAW_COUNT) for grid in grids])
        return Distribution(draws, self.axis, None if self.axis.name else grids[0])

    def _refit_model(self, **changes: object) -> Distribution:
        """Return the prevalence from a fit with `changes` to the fields of `specification`."""
        specification = replace(self.specification, **changes)  # type: ignore[arg-type]
        is_exact = specification.odds == "fixed" and self.axis.name is None
        rng = np.random.default_rng(self.audit.seed)
        fit = fit_model(specification, "quadrature" if is_exact else "nuts", SamplerSettings(), rng)
        return Distribution(flatten_classes(fit.prevalence), self.axis, fit.grid)

    @property
    def narrower(self) -> dict[str, Distribution]:
        """Those of the posteriors `estimated` and `fixed` that the summary shows, by name."""
        if self.odds == "fixed" or self.reference.origin == "population":
            return {}
        if self.all_labelled and not self.is_migrated:
            return {}
        if self.is_migrated or self.axis.name:
            return dict(self.stored_fits)
        fits = {"estimated": self.estimated} if self.estimated else {}
        return fits if self.counts.ratings else fits | {"fixed": self.fixed}

    def width_parts(self) -> np.ndarray:
        """Approximate the 95% interval width added in turn by sampling, reference error and drift.

        With labels, the last part is the uncertainty about the unlabelled rows. With groups or more
        than two classes, each part is a mean over their intervals.
        """
        _, low, high = self.prevalence.compute_band()
        without_drift = 1 - self.drift_shares
        fractions = [(without_drift - self.reference_shares).clip(0), without_drift, 1 + 0 * low]
        return np.diff((np.sqrt(fractions) * (high - low)).mean(axis=1), prepend=0)

    @property
    def featured_index(self) -> int:
        """The axis index of the most frequent class in the largest group.

        In a fit by period alone, the group is the last one.
        """
        is_series = self.group_axis.name == "period"
        group = len(self.weights) - 1 if is_series else int(self.weights.argmax())
        medians = np.median((self.total or self.prevalence).draws, axis=0)
        return group * len(medians) + int(medians.argmax())

    def get_reference_prevalence(self, index: int) -> float | None:
        """The reference's prevalence for the group and class at `index` on the axis."""
        if self.reference.prevalence is None:
            return None
        if self.class_count > 2:
            return float(self.reference.prevalence[index % self.class_count])
        return get_group_odds(self.reference, self.axis, index).prevalence

    def get_group_rows(self, index: int, level: float = 0.95) -> GroupRows:
        """Return the `GroupRows` of the group at `index`, cached for reuse across batches."""
        if (index, level) not in self._group_rows:
            odds = get_group_odds(self.reference, self.group_axis, index)
            rows = GroupRows(self.cells, self.counts, odds, index, level)
            if self.migrated_rows:
                draws, is_fixed = self.group_draws[:, index], self.odds == "fixed"
                rows = self.migrated_rows.build_group_rows(rows, draws, is_fixed=is_fixed)
            self._group_rows[index, level] = rows
        return self._group_rows[index, level]

    @cached_property
    def _group_rows(self) -> dict[tuple[int, float], GroupRows]:
        return {}

    def answer(self) -> str:
        subject = "The prevalence"
        if not self.reliable:
            subject = "Ignoring the failed check, the prevalence"
        elif self.odds == "fixed" and not self.reference.is_labelled:
            subject = "Assuming that the scores are exact, the prevalence"
        band = (self.total or self.prevalence).compute_band()
        scope = sentences.describe_groups(self.group_axis)
        classes = self.reference.classes
        if self.class_count == 2:
            return f"{subject} of class “{classes[1]}”{scope} is {format_interval(band)}."
        index = band[0].argmax()
        return (
            f"{subject} of “{classes[index]}”, the commonest of {self.class_count} "
            f"classes,{scope} is {format_interval(band[:, index])}."
        )

    def _is_failure_modelled(self, name: str) -> bool:
        """Drifting odds do not assume what the checks of prior shift test."""
        return (
            self.odds == "drifting"
            and name in (*sentences.PRIOR_SHIFT_CHECKS, "root_exists")
            and self.checks[name].kind == "information"
            and not np.isnan(self.total_odds.roots).all()
        )

    def table(self) -> pd.DataFrame:
        """Return the posterior's summary, with the estimates under stronger assumptions."""
        if self.axis.name is None:
            return self._build_population_table()
        table = pd.DataFrame(self.prevalence.compute_band().T, self.axis.index, BAND_COLUMNS)
        if self.group_axis.name:
            table.insert(0, "rows", self.counts.row_totals.repeat(len(table) // len(self.weights)))
        if versions := self.group_axis.versions:
            table.insert(
                0, "version", np.repeat(np.array(versions, object), len(table) // len(versions))
            )
        if self.reference.origin == "population" and not self.is_migrated:
            return table
        if "estimated" in self.stored_fits:
            band = self.stored_fits["estimated"].compute_band()
            table["estimated_low"], table["estimated_high"] = band[1:]
        elif "fixed" in self.stored_fits and self.odds != "fixed":
            table["fixed_odds_low"], table["fixed_odds_high"] = self.fixed.compute_band()[1:]
        table["total_odds"] = self.total_odds.roots
        if self.total_probability:
            table["total_probability"] = self.total_probability.means
        return table

    def _build_population_table(self) -> pd.DataFrame:
        rows = {f"Prevalence, {self.odds} odds": self.prevalence.compute_band()[:, 0]}
        rows["Share of these rows"] = self.share.compute_band()[:, 0]
        rows |= {
            f"Prevalence, {odds} odds": x.compute_band()[:, 0] for odds, x in self.narrower.items()
        }
        has_reference = self.reference.origin != "population"
        if has_reference:
            name = "Total odds" if self.total_odds.exists else "Total odds (no root)"
            rows[name] = np.array([self.total_odds.prevalence, np.nan, np.nan])
            if self.total_probability:
                mean = self.total_probability.prevalence
                rows["Total probability"] = np.array([mean, np.nan, np.nan])
        table = pd.DataFrame(rows, ["estimate", "low", "high"]).T.rename_axis("quantity")
        if self.odds == "drifting" and has_reference:
            table["assumes"] = [_ASSUMPTIONS.get(name, "") for name in rows]
        return table

    def describe_prior(self) -> str:
        """The prior on the prevalence and on drift, in one line."""
        if self.prior is None:
            text = "centred on the reference's prevalence"
        elif isinstance(self.prior, BetaPrior):
            text = str(self.prior)
        else:
            values = ", ".join(f"{value:g}" for value in self.prior)
            text = "flat" if (self.prior == 1).all() else f"Dirichlet({values})"
        if self.drift_prior is None:
            return text
        default = asdict(DriftPrior())
        shown = (
            f"{name}={value:g}"
            for name, value in asdict(self.drift_prior).items()
            if name.endswith("scale") or value != default[name]
        )
        return f"{text}, with DriftPrior({', '.join(shown)})"

    def list_notes(self) -> list[str]:
        labelled = f", with {format_count(self.labels, 'label')}" if self.labels else ""
        if self.labels and not (self.counts.ratings or self.is_migrated):
            labelled += " (taken as exact)"
        notes = [
            f"Population: {format_count(self.counts.row_totals.sum(), 'row')}{labelled}. "
            f"Prior: {self.describe_prior()}.",
            f"Reference: {self.reference}.",
            *self._describe_comparisons(),
            *sentences.describe_optional_inputs(
                self.counts, self.parameters, self.reference.classes
            ),
        ]
        if self.all_labelled:
            notes.append("Every row has a label. If some classes are unknown, leave those blank.")
        elif self.odds != "fixed":
            notes.append(
                sentences.describe_width(
                    self.width_parts(),
                    self.axis,
                    has_labels=bool(self.labels),
                    has_future_outcomes=self.has_future_outcomes,
                )
            )
        if (mode_shift := self.checks["mode_matches_root"].figures.get("prior_shift")) is not None:
            notes.append(f"The prior moved the fixed-odds mode by {100 * mode_shift:+.3g} points.")
        # Future outcomes cannot be labelled, so hints that suggest labels are left out.
        hints = [_FORECAST_HINT] * self.has_future_outcomes
        hints += [x for x in self.hints if not (self.has_future_outcomes and "labels" in x)]
        return notes + hints + ([self.exposure.format_summary()] if self.exposure else [])

    def _describe_comparisons(self) -> list[str]:
        """Return the notes that compare groups. `Posterior` overrides this."""
        return []

    def _format_passed_checks(self) -> str:
        if self.reference.origin == "population":
            return "No check failed. The interval depends on the labels, not on the scores' scale."
        if self.odds == "drifting":
            text = sentences.describe_drift(self.checks)
            if not (self.labels or self.is_credit_risk):
                text += " Only labels can rule out a large change that does not affect the scores."
        elif not self.reference.is_labelled:
            evidence = "outcomes" if self.has_future_outcomes else "labels"
            return (
                "The computation passed its checks. The scores were taken as exact, which cannot "
                f"be checked without {evidence}; if they are not, the interval is too narrow."
            )
        else:
            text = "No check failed. That does not prove that only the prevalence has changed."
        if self.has_future_outcomes:
            text += " Default rates often move within grades, so forecast them from a history."
        caution = " Fixed odds leave out the reference's error, so the interval is too narrow."
        return text + caution * (self.odds == "fixed")

    def _collect_figures(self) -> dict[str, object]:
        root, mean = self.total_odds, self.total_probability
        other_fits = {
            f"{odds}_odds": fit for odds, fit in {**self.stored_fits, **self.narrower}.items()
        }
        other_fits |= {"fixed_odds": self.prevalence} if self.odds == "fixed" else {}
        extras = {"total": self.total, "exposure": self.exposure}
        root_fields = ("prevalence", "exists", "mean_odds", "mean_inverse_odds")
        return {
            "prevalence": {**self.prevalence.to_dict(), "mean": self.mean, "mode": self.mode},
            **({"class": self.reference.classes[1]} if self.class_count == 2 else {}),
            "share": self.share.to_dict(),
            **{name: value.to_dict() for name, value in (other_fits | extras).items() if value},
            "reference_share": self.reference_share,
            "drift_share": self.drift_share,
            "odds": self.odds,
            "drift_prior": self.drift_prior and asdict(self.drift_prior),
            "total_odds": {name: getattr(root, name) for name in root_fields},
            "total_probability": mean
            and {name: getattr(mean, name) for name in ("prevalence", "unbiased", "bias_bounds")},
            "rows": int(self.counts.row_totals.sum()),
            "reference": str(self.reference),
        }

    def _collect_draws(self) -> Variables:
        shares = {"prevalence": self.prevalence, "share": self.share, "total": self.total}
        variables = {name: (part.draws, part.axis) for name, part in shares.items() if part}
        classes, counts = Axis("class", self.reference.classes), self.counts
        axes: dict[str, list[Axis]] = {}
        if counts.covariates:
            by_class = [classes] * (self.class_count > 2)
            axes["covariate_effect"] = [*by_class, Axis("covariate", counts.covariates.names)]
        if counts.ratings:
            axes["rater_accuracy"] = [Axis("rater", counts.ratings.rater_names), classes]
        return {**variables} | {
            name: (draws, *axes.get(name, [self.axis] * (draws[0].size > 1)))
            for name, draws in self.parameters.items()
        }

    def _collect_model_groups(self) -> ModelGroups:
        if self.is_migrated or not (self.model_draws or self.odds == "fixed"):
            return ModelGroups(self.observed)
        specification, rng = self.specification, np.random.default_rng(self.audit.seed)
        prior_specification, fit = fit_prior(specification, rng)
        prior = replace(
            self, **summarize_fit(fit, prior_specification, self.reference, self.axis, rng)
        )
        draws, prior_draws = self.model_draws, prior.model_draws
        if self.odds == "fixed":
            draws = {"class_prevalence": add_negative_class(self.group_draws)}
            prior_draws = {"class_prevalence": fit.prevalence}
        variables = dict(prior._collect_draws())
        if self.counts.ratings:
            alpha = specification.shift_data.confusion_alpha
            confusion = draw_dirichlet(np.tile(alpha, (len(fit.prevalence), 1, 1, 1)), rng)
            prior_draws = {**prior_draws, "confusion": confusion}
            rater_axes = self._collect_draws()["rater_accuracy"][1:]
            variables["rater_accuracy"] = (np.diagonal(confusion, 0, 2, 3), *rater_axes)
        class_axis = Axis("class", self.reference.classes)
        return build_model_groups(
            specification, self.group_axis, class_axis, draws, prior_draws, variables, rng
        )


def get_concentrations(prior: StatedPrior) -> np.ndarray | None:
    """A prior as Dirichlet concentrations, the negative class first."""
    return np.array([prior.beta, prior.alpha]) if isinstance(prior, BetaPrior) else prior
