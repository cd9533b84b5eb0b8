"""Tests of a PD curve against observed defaults. See models/validate."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_prior.inputs import loans
from bayes_prior.inputs.columns import Table
from bayes_prior.inputs.hashing import hash_values
from bayes_prior.inputs.master_scale import MasterScale, read_master_scale
from bayes_prior.ratings.calibration_result import Calibration
from bayes_prior.ratings.forecast_result import Forecast
from bayes_prior.ratings.validation_inputs import read_validation_inputs
from bayes_prior.ratings.validation_result import Validation
from bayes_prior.ratings.validation_samples import select_rows
from bayes_prior.ratings.validation_statistics import check_segments, run_tests
from bayes_prior.reference.reference import Reference
from bayes_prior.results.base import Result
from bayes_prior.results.exposure import Exposure
from bayes_prior.results.provenance import build_audit_record
from bayes_prior.threads import limit_blas_threads


@limit_blas_threads
def validate(
    curve: Result | Reference | Table | None,
    outcomes: Table,
    *,
    development: Table = None,
    master_scale: Table = None,
    weights: str | None = None,
    exposure: str | None = None,
    lgd: str | None = None,
    ids: str | None = None,
    by: str | None = None,
) -> Validation:
    """Test a PD curve against the defaults that followed.

    Parameters
    ----------
    curve
        A reference, posterior, calibration or forecast, whose uncertainty then enters the
        predictive p-values. Or a table of `grade` and `probability` (or `pd`), or the rows that a
        calibration gave. None takes the PDs of `master_scale` if it has a column `pd`, and else
        each row's own `probability` or `pd` from `outcomes`.
    outcomes
        A table of `grade`, `obligors` and `defaults`. Or a row per loan with a `default` flag and,
        as the curve needs, its `grade`, or its `score` (or `pd`) and `segment`. With several values
        of `year` or `period`, every period is tested, and the checks are those of the last.
    development
        The development sample, in the format of `outcomes`. Discrimination and concentration are
        tested against it. By default, the counts that `curve` was fitted to.
    master_scale
        A table of `grade` with the PD bounds `low` and `high`, by whose grades to test. Loans that
        have no grade are otherwise graded on the calibration's or forecast's master scale, or by
        bands of PD that end at 1, 2 and 5 times a power of ten.
    weights
        The column of sampling weights, in whichever of `outcomes` and `development` has it.
    exposure, lgd
        The outcomes' columns with each row's total exposure, and its loss given default.
    ids
        The column of obligor ids. An obligor then counts once in each period, in its worst grade,
        and defaults if any of its facilities does. Consecutive periods give the migrations.
    by
        The column of segments, each of which is also tested alone. `ids` and `by` apply to
        `development` too, if it has those columns.

    Returns
    -------
    Validation
        Every test, and whether the curve passed.

    Examples
    --------
    >>> import bayes_prior as bp
    >>> year = {"grade": [*"AB"], "pd": [0.01, 0.05], "obligors": [400, 100], "defaults": [3, 14]}
    >>> bp.validate(None, year).checks["grades"].figures["too_low"]
    ('B',)
    """
    scale = read_master_scale(master_scale)
    outcome_weights, development_weights = loans.match_weights(weights, outcomes, development)
    outcome_rows = loans.copy_amount_columns(
        outcomes, "outcomes", weights=outcome_weights, exposure=exposure, lgd=lgd, ids=ids, by=by
    )
    development_rows = None
    if development is not None:
        rows = loans.convert_to_batches(development, "development sample")
        requested = {"ids": ids, "by": by}
        keys = {key: name for key, name in requested.items() if loans.has_column(rows, name)}
        development_rows = loans.copy_amount_columns(
            rows, "development sample", weights=development_weights, **keys
        )
    inputs = read_validation_inputs(curve, outcome_rows, development_rows, scale)
    periods = inputs.list_periods()
    period, previous_period = [(None, None), *periods.items()][-1]
    sample = inputs.select_sample(period)
    migrations = inputs.count_migrations(previous_period, period)
    tests, checks = run_tests(sample, migrations)
    tests_by_period = {}
    for name, previous in periods.items():
        if name == period:
            tests_by_period[name] = tests
        else:
            period_migrations = inputs.count_migrations(previous, name)
            tests_by_period[name], _ = run_tests(inputs.select_sample(name), period_migrations)
    tests_by_segment = {
        name: run_tests(inputs.select_sample(period, name), None)[0]
        for name in inputs.list_segments(period)
    }
    if tests_by_segment:
        checks["segments"] = check_segments(tests_by_segment)

    names, development_counts = sample.curve.grades, sample.curve.development
    digests = {
        "curve": hash_values(names, sample.curve.pds, sample.curve.draws),
        "outcomes": hash_values(
            sample.counts, sample.exposure, migrations, tests_by_period, tests_by_segment
        ),
    }
    headers = {"weights": weights, "exposure": exposure, "lgd": lgd, "ids": ids, "by": by}
    audit = build_audit_record(
        "validate",
        digests,
        None,
        *["development"] * (development is not None),
        master_scale=scale and scale.source_code,
        **{parameter: repr(name) for parameter, name in headers.items() if name},
    )
    hashed_tables = {"development": development_counts, "master_scale": scale}
    digests |= {name: hash_values(table) for name, table in hashed_tables.items() if table}
    options = dict(audit.options)
    if tested := _describe_tested_pds(curve, outcomes, scale):
        options["tested"] = tested
    facility_counts = select_rows(inputs.outcomes.table, "period", period).get("facilities")
    development_table = None
    if development_counts:
        index, sums = pd.Index(names, name="grade"), development_counts.sums[:2].T
        development_table = pd.DataFrame(sums, index, ["obligors", "defaults"])
    return Validation(
        tests=tests,
        exposure=_reuse_exposure_draws(sample.exposure, curve),
        uses_default_bands=inputs.uses_default_bands,
        period=period,
        period_tests=pd.concat(tests_by_period, names=["period"]) if periods else None,
        segment_tests=pd.concat(tests_by_segment, names=["segment"]) if tests_by_segment else None,
        migrations=migrations,
        development=development_table,
        master_scale=inputs.scale,
        facility_count=None if facility_counts is None else int(facility_counts.sum()),
        checks=checks,
        audit=replace(audit, inputs=digests, options=options),
    )


def _reuse_exposure_draws(exposure: Exposure | None, curve: object) -> Exposure | None:
    """Use the draws of `curve.exposure` if it has the same amounts, so that the intervals agree."""
    original = curve.exposure if isinstance(curve, Calibration | Forecast) else None
    if exposure is None or original is None:
        return exposure
    if not np.allclose([exposure.total, exposure.rate], [original.total, original.rate], 1e-9, 0):
        return exposure
    if exposure.loss_draws is not None and np.isclose(exposure.amount, original.amount, 1e-9, 0):
        exposure = replace(exposure, loss_draws=original.loss_draws)
    return replace(exposure, draws=original.draws)


def _describe_tested_pds(curve: object, outcomes: Table, scale: MasterScale | None) -> str | None:
    """Complete "The PDs tested are the ...", if the input has more than one kind of PD."""
    has_scale_pds = scale is not None and scale.pds is not None
    if has_scale_pds and curve is None:
        return "master scale's own, one for each grade"
    headers = set(getattr(outcomes if curve is None else curve, "columns", ()))
    tested = "curve's" if has_scale_pds else None
    if headers & {"with_margin", "with_floor"}:
        tested = "best estimates, before the margin and the floor"
    return f"{tested}, and not the master scale's own" if has_scale_pds else tested
