"""The names in a saved file, and the classes and fields that they stand for.

The stored names are format 3, which docs/saving.md describes, and they do not change. An entry is
`stored_name=field_name`, or one name where the two are equal. To rename a field or a class, change
only its `field_name` or `class_name`. To add a field, add its entry: an older file then gives the
field's default, so a field without a default needs a new `FORMAT` and a migration.
"""

from dataclasses import dataclass
from functools import cached_property

FORMAT = 3


@dataclass(frozen=True)
class RecordType:
    """How the class named `class_name` is stored.

    Attributes
    ----------
    entries
        Its fields, separated by white space.
    inherited
        Fields that are not stored, because the enclosing record has them under the same name.
    """

    class_name: str
    entries: str
    inherited: tuple[str, ...] = ()

    @cached_property
    def field_names(self) -> dict[str, str]:
        """The field for each stored name."""
        pairs = (entry.split("=") for entry in self.entries.split())
        return {pair[0]: pair[-1] for pair in pairs}


_RESULT = "checks audit sampler_statistics=statistics"
_CURVE = """
    cells positives negatives positions nodes unconstrained_log_slope covariance log_slope
    stated_prevalence unweighted_counts origin isolated_cells is_categorical
"""

RECORD_TYPES = {
    # Results
    "posterior": RecordType(
        "Posterior",
        f"""{_RESULT}
        reference odds prior drift_prior counts likelihoods score_terms prevalence share
        cell_draws=cells parameters observed modes reference_variance_shares=reference_shares
        drift_variance_shares=drift_shares total_odds total_probability label_positions hints
        narrower_fits=stored_fits migrated_rows model_draws
        """,
    ),
    "calibration": RecordType(
        "Calibration",
        f"""{_RESULT}
        reference axis target target_distribution unadjusted_mean=unadjusted level margin floor
        intercepts pd_bounds population_counts grade_draws pluto_tasche
        target_source=source long_run_average=long_run correlations=cycle is_weighted=weighted
        portfolio master_scale master_grades exposure calibration_sample population_mean
        population_draws score_column margin_a margin_b expected_amounts
        """,
    ),
    "forecast": RecordType(
        "Forecast",
        f"""{_RESULT}
        history obligors=profile mean pds default_rate=rate grade_default_rates=grade_rates
        grade_pds=probabilities total_odds total_probability parameters=parameter_draws curve_draws
        factor_draws exposure master_scale
        """,
    ),
    "backtest": RecordType("Backtest", f"{_RESULT} history forecasts"),
    "validation": RecordType(
        "Validation",
        f"""{_RESULT}
        tests exposure uses_default_bands period period_tests segment_tests migrations development
        master_scale facility_count
        """,
    ),
    # Parts of any result
    "check": RecordType("Check", "passed kind message figures"),
    "audit": RecordType("Audit", "inputs options seed command versions outputs headers"),
    "distribution": RecordType("Distribution", "draws axis grid"),
    "grid": RecordType("Grid", "logits normal_scores mean sd"),
    "axis": RecordType("Axis", "name labels versions"),
    "crossed_axis": RecordType("CrossedAxis", "name labels segments periods pairs versions"),
    "class_axis": RecordType("ClassAxis", "name labels groups=outer classes versions"),
    "exposure": RecordType(
        "Exposure", "total rate draws observed expected_loss loss_draws observed_loss"
    ),
    # The reference
    "reference": RecordType(
        "Reference",
        """
        odds classes segments sha256 segment_sizes headers predictions history combiner
        failure_codes versions
        """,
    ),
    "score_combiner": RecordType("ScoreCombiner", "encoders coefficients"),
    "column_encoder": RecordType(
        "ColumnEncoder", "header categories knots normal_scores has_missing_code allows_missing"
    ),
    "given_odds": RecordType("GivenOdds", "prevalence"),
    "curve": RecordType("Curve", _CURVE),
    "zero_default_curve": RecordType("ZeroDefaultCurve", _CURVE),
    "rank_cells": RecordType("RankCells", "knots sign has_unscored_cell"),
    "grade_cells": RecordType("GradeCells", "grades"),
    "master_scale_cells": RecordType("MasterScaleCells", "grades master_scale=scale"),
    "class_odds": RecordType(
        "ClassOdds",
        """
        prevalence slopes biases floor covariance scores labels stated_prevalence is_hard
        is_from_population verdict_probabilities is_categorical unscored_counts
        """,
    ),
    # Parts of a posterior
    "beta_prior": RecordType("BetaPrior", "alpha beta"),
    "drift_prior": RecordType(
        "DriftPrior",
        """
        prior_shift_scale covariate_shift_scale concept_drift_scale prior_shift_log_sd
        covariate_shift_log_sd tilt_ratio concept_drift_growth slope_ratio
        """,
    ),
    "count_table": RecordType(
        "CountTable",
        """
        reference reference_indices segment_indices period_indices times row_totals weight_totals
        row_counts label_counts unlabelled_counts unlabelled_shares labelled_shares label_offsets
        unlabelled_offsets row_inflation label_inflation error_correlations root_offsets covariates
        ratings
        """,
    ),
    "reference_cells": RecordType(
        "ReferenceCells",
        """
        cell_indices counts log_probabilities is_used is_on_curve is_categorical class_log_ratios
        selection_gap is_ranks_only is_unscored
        """,
    ),
    "covariates": RecordType("Covariates", "names values"),
    "ratings": RecordType("Ratings", "rater_names groups cells verdicts counts stated_errors"),
    "cell_draws": RecordType("CellDraws", "cell_logits group_logits slopes"),
    "likelihood": RecordType("MixtureLikelihood", "densities counts"),
    "score_terms": RecordType("Terms", "log_relative_odds counts"),
    "observed": RecordType("Observed", "values dimensions=dims predicted"),
    "total_odds": RecordType("TotalOdds", "axis roots odds_means", inherited=("reference",)),
    "total_probability": RecordType("TotalProbability", "axis means corrections classes"),
    "label_positions": RecordType("LabelPositions", "entry_count positions"),
    # The row intervals of a posterior that was migrated from format 1 or 2
    "migrated_rows": RecordType("MigratedRows", "groups normals"),
    "sampled_curve": RecordType("SampledCurve", "knots centre draws is_monotone"),
    "shifted_curve": RecordType(
        "ShiftedCurve", "knots positions log_slope weights mean_probabilities drift_weight shape"
    ),
    "class_composition": RecordType("ClassComposition", "mean variance offsets"),
    # Parts of the results for ratings
    "rating_history": RecordType(
        "RatingHistory", "periods period_gaps grades obligors defaults is_order_inferred"
    ),
    "master_scale": RecordType("MasterScale", "grades lower_bounds upper_bound pds"),
    "migrations": RecordType("Migrations", "grades counts defaults exits entries periods"),
    "long_run_average": RecordType("LongRunAverage", "periods period_gaps rates obligors"),
    "vasicek_correlations": RecordType("VasicekCorrelations", "asset_correlation year_correlation"),
}
