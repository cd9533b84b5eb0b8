"""Results from loans, master scales and exposures equal those from aggregated tables."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import compute_min_coverage, covers_truth
from scipy.special import expit, logit

import bayes_prior as bp
from bayes_prior.inputs.master_scale import read_master_scale

GRADES, EDGES = ["Strong", "Good", "Fair", "Weak"], [0, 0.01, 0.03, 0.1, 1]
SCALE = pd.DataFrame({"grade": GRADES, "low": EDGES[:-1], "high": EDGES[1:]})


def simulate_loans(rng, size=24_000):
    pds = expit(rng.normal(-3.8, 1.2, size)).round(6)
    year = rng.integers(2019, 2025, size)
    grade = pd.cut(pds, EDGES, right=False, labels=GRADES).astype(str)
    defaulted = rng.random(size) < pds * (1 + 0.3 * np.sin(year))
    exposure = rng.lognormal(8, 1, size) * (0.2 + 5 * pds)
    return pd.DataFrame(
        {"year": year, "grade": grade, "pd": pds, "default": defaulted, "ead": exposure}
    )


def aggregate_loans(loans):
    sums = {"obligors": ("pd", "size"), "defaults": ("default", "sum"), "ead": ("ead", "sum")}
    table = loans.groupby(["year", "grade"], as_index=False).agg(**sums)
    return table.assign(rank=table["grade"].map(GRADES.index))


LOANS = simulate_loans(np.random.default_rng(1))
DEVELOPMENT, APPLICATION = LOANS.query("year < 2024"), LOANS.query("year == 2024")
REFERENCE = bp.Reference.from_table(aggregate_loans(DEVELOPMENT))
BY_SCORE = bp.Reference.from_scores(DEVELOPMENT["pd"], DEVELOPMENT["default"])
LOAN_FORMATS = {
    "grade and PD": (lambda loans: loans, None),
    "grade and scale": (lambda loans: loans.drop(columns="pd"), SCALE),
    "grade and rank": (
        lambda loans: loans.assign(rank=loans["grade"].map(GRADES.index)).drop(columns="pd"),
        None,
    ),
    "PD and scale": (lambda loans: loans.drop(columns="grade"), SCALE),
    "Polars, with Y and N flags": (
        lambda loans: pl.DataFrame(
            loans.assign(default=np.where(loans["default"], "Y", "N")).to_dict("list")
        ),
        None,
    ),
}


def get_figures(result):
    return {name: value for name, value in result.to_dict().items() if name != "audit"}


@pytest.fixture(scope="module")
def table_forecast():
    return bp.forecast(
        aggregate_loans(DEVELOPMENT), aggregate_loans(APPLICATION), exposure="ead", rng=0
    )


@pytest.mark.parametrize("form", LOAN_FORMATS)
def test_loans_and_aggregated_table_give_equal_results(form, table_forecast):
    convert, scale = LOAN_FORMATS[form]
    development, application = convert(DEVELOPMENT), convert(APPLICATION)
    reference = bp.Reference.from_table(development, master_scale=scale)
    result = bp.calibrate(
        reference,
        application["pd" if form == "PD and scale" else "grade"],
        target=development,
        rng=0,
    )
    profile = aggregate_loans(APPLICATION)
    expected = bp.calibrate(
        REFERENCE,
        profile["grade"],
        counts=profile["obligors"],
        target=aggregate_loans(DEVELOPMENT),
        rng=0,
    )
    assert get_figures(result) == get_figures(expected)
    assert get_figures(bp.validate(result, application)) == get_figures(
        bp.validate(expected, profile)
    )
    forecast = bp.forecast(development, application, master_scale=scale, exposure="ead", rng=0)
    pd.testing.assert_frame_equal(forecast.table(), table_forecast.table())
    assert forecast.exposure.amount == pytest.approx(table_forecast.exposure.amount)


def test_forecast_period_and_exposure_weighting(table_forecast):
    assert table_forecast.period == "2024"
    assert table_forecast.period in table_forecast.answer()
    expected = (
        APPLICATION["grade"].map(table_forecast.table()["probability"]) * APPLICATION["ead"]
    ).sum()
    amounts = table_forecast.exposure.table().loc["amount"]
    assert amounts["estimate"] == pytest.approx(expected)
    assert amounts["low"] < 0.8 * expected < 1.2 * expected < amounts["high"]


@pytest.mark.parametrize(
    "names", ["AAA AA+ AA- BBB B CCC", "1 2 9 10 11", "A+ A A- B C", "R1 R2 R10", "1+ 1 1- 2"]
)
def test_the_names_order_loans(rng, names):
    loans = {"grade": rng.permutation(names.split() * 3), "default": 0}
    assert bp.Reference.from_table(loans).grades == tuple(names.split())


def test_mean_pd_overrides_descending_grade_numbers():
    loans = APPLICATION.assign(grade=4 - APPLICATION["grade"].map(GRADES.index))
    assert bp.Reference.from_table(loans).grades == ("4", "3", "2", "1")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (APPLICATION.drop(columns="pd"), "order of the reference's grades is not clear"),
        (APPLICATION.drop(columns="default"), "no column defaults"),
        (APPLICATION.drop(columns=["pd", "grade"]), "no column grade"),
        (APPLICATION.assign(default=2), "neither 0 nor 1"),
        (
            APPLICATION.assign(default=APPLICATION["default"].where(APPLICATION["pd"] < 0.2)),
            "flags are missing",
        ),
        (
            APPLICATION.assign(grade=APPLICATION["grade"].where(APPLICATION["pd"] < 0.2)),
            "grades are missing",
        ),
        (APPLICATION.assign(rank=APPLICATION["default"].astype(int)), "several ranks"),
        (APPLICATION.assign(pd=100 * APPLICATION["pd"]), "outside 0 to 1"),
        ({"grade": [*"ABC"], "n": [100, 400, 300], "defaults": 0}, "no column obligors"),
    ],
)
def test_invalid_loans_raise_input_error(table, message):
    with pytest.raises(bp.InputError, match=message):
        bp.Reference.from_table(table)


def test_rates_counts_and_loans_give_equal_targets():
    yearly = (
        aggregate_loans(DEVELOPMENT).groupby("year", as_index=False)[["obligors", "defaults"]].sum()
    )
    rates = yearly[["year"]].assign(default_rate=yearly["defaults"] / yearly["obligors"])
    forms = [
        aggregate_loans(DEVELOPMENT),
        yearly,
        DEVELOPMENT[["year", "default"]],
        rates[::-1],
        rates.set_index("year"),
    ]
    result = [bp.calibrate(REFERENCE, GRADES, target=form, rng=0) for form in forms]
    assert {variant.interval() for variant in result} == {result[0].interval()}
    assert result[0].target == pytest.approx(rates["default_rate"].mean())
    for invalid_target, message in [
        (rates.assign(default_rate=2.5), "outside 0 to 1"),
        (pd.concat([rates, rates]), "repeat"),
        (pd.concat([yearly, yearly]), "repeat"),
        (rates[:2], "three periods"),
    ]:
        with pytest.raises(bp.InputError, match=message):
            bp.calibrate(REFERENCE, GRADES, target=invalid_target)


@given(st.lists(st.integers(1, 9999), min_size=1, max_size=25, unique=True), st.randoms())
def test_master_scale_grading_matches_pandas_cut(cuts, random):
    edges = np.array([0, *sorted(cuts), 10_000]) / 10_000
    scale = pd.DataFrame({"grade": range(len(cuts) + 1), "pd_min": edges[:-1], "pd_max": edges[1:]})
    pds = np.r_[edges[:-1], (edges[1:] + edges[:-1]) / 2]
    scale = scale.sample(frac=1, random_state=random.randrange(100))
    for table in scale, scale.drop(columns="pd_min"), scale.drop(columns="pd_max"):
        for values in pds, pds.astype(np.float32).astype(float):
            grade_indices = read_master_scale(table).locate_grades(values)
            np.testing.assert_array_equal(
                grade_indices, pd.cut(pds, edges, right=False, labels=False)
            )


def test_a_scale_with_gaps_and_a_default_grade():
    scale = {"grade": [*"ABD"], "low": [0.0003, 0.0006, 1], "high": [0.0005, 0.9999, 1]}
    pds = np.array([0.0001, 0.0005, 0.00055, 0.9, 1])
    assert read_master_scale(scale).locate_grades(pds).tolist() == [0, 0, 1, 1, 2]


@pytest.mark.parametrize(
    ("scale", "message"),
    [
        (SCALE[["grade"]], "no bounds"),
        (SCALE.assign(high=100 * SCALE["high"]), "outside 0 to 1"),
        (
            SCALE.assign(high=[0.02, 0.03, 0.1, 1]),
            "Strong of the master scale is empty or overlaps",
        ),
        (SCALE.assign(grade=[*"ABAC"]), "repeat"),
        (SCALE[:3], "above the master scale"),
    ],
)
def test_invalid_master_scale_raises_input_error(scale, message):
    with pytest.raises(bp.InputError, match=message):
        bp.calibrate(BY_SCORE, APPLICATION["pd"], master_scale=scale)


@pytest.mark.parametrize(
    ("reference", "column"),
    [(BY_SCORE, "pd"), (bp.Reference.from_prevalence(0.04), "pd"), (REFERENCE, "grade")],
)
def test_a_calibrations_means_and_validation_are_those_of_its_rows(reference, column, tmp_path):
    options = {
        "target": DEVELOPMENT,
        "margin": 0.75,
        "floor": 0.004,
        "master_scale": SCALE,
        "rng": 0,
    }
    result = bp.calibrate(reference, APPLICATION[column], exposure=APPLICATION["ead"], **options)
    rows = result.recalibrate(APPLICATION[column])
    graded = pd.cut(rows["with_floor"], EDGES, right=False, labels=GRADES)
    assert (rows["master_grade"] == graded).all()
    groups = rows.groupby("master_grade", observed=False)
    np.testing.assert_array_equal(result.master_grades["obligors"], groups.size())
    np.testing.assert_allclose(result.master_grades[result.columns], groups.mean())
    before = reference.recalibrate(APPLICATION[column])["probability"].mean()
    means = {"before": before, **rows[["probability", "with_margin", "with_floor"]].mean()}
    assert dict(result.portfolio) == pytest.approx(means)
    assert result.exposure.amount == pytest.approx(rows["probability"] @ APPLICATION["ead"])

    result.save(tmp_path / "saved.nc")
    assert bp.load(tmp_path / "saved.nc").to_dict() == result.to_dict()
    loans = APPLICATION[[column, "default", "ead"]]
    output, scale_options = loans.join(rows), {"master_scale": SCALE} if column == "grade" else {}
    aggregated = output.groupby("master_grade", observed=True).agg(
        pd=("probability", "mean"), obligors=("default", "size"), defaults=("default", "sum")
    )
    expected = bp.validate(None, aggregated.rename_axis("grade")).grades["p_value"]
    for curve, outcomes in (bp.load(tmp_path / "saved.nc"), loans), (output, loans), (None, output):
        validation = bp.validate(curve, outcomes, exposure="ead", **scale_options)
        pd.testing.assert_series_equal(validation.grades["p_value"], expected)
        assert validation.exposure.amount == pytest.approx(result.exposure.amount)
        assert validation.exposure.observed == pytest.approx(
            APPLICATION["ead"] @ APPLICATION["default"]
        )
    if column == "pd":
        for curve in result, output:
            validation = bp.validate(curve, aggregated.drop(columns="pd").rename_axis("grade"))
            pd.testing.assert_series_equal(validation.grades["p_value"], expected)


def test_loans_by_score_are_tested_in_bands_with_the_levels_uncertainty(rng):
    result = bp.calibrate(BY_SCORE, APPLICATION["pd"], target=(0.03, 0.05), rng=0)
    validation = bp.validate(result, APPLICATION.rename(columns={"pd": "score"}))
    assert validation.uses_default_bands
    assert validation.grades.index[-1].startswith(("20%", "50%"))
    assert validation.checks["discrimination"].figures["at_development"] == pytest.approx(
        0.78, abs=0.03
    )
    simulated = rng.binomial(len(APPLICATION), result.target_distribution.draws.repeat(10))
    tail_probability = (simulated >= APPLICATION["default"].sum()).mean()
    assert validation.portfolio["predictive_p_value"] == pytest.approx(tail_probability, abs=0.03)
    pd.testing.assert_frame_equal(bp.validate(result, LOANS).table(), validation.table())
    with pytest.raises(bp.InputError, match="no column score"):
        bp.validate(result, aggregate_loans(APPLICATION))


def test_a_posterior_by_score_is_validated(spam_posterior):
    rows = bp.example("spam_population")
    validation = bp.validate(spam_posterior, rows).portfolio
    expected = spam_posterior.recalibrate(rows["score"])["probability"].mean()
    assert (validation["probability"], validation["observed"]) == pytest.approx(
        (expected, rows["label"].mean())
    )


def test_weights_enter_a_stated_target_and_exposures_do_not():
    weighted = bp.calibrate(
        BY_SCORE, APPLICATION["pd"], target=0.05, weights=APPLICATION["ead"], rng=0
    )
    pds = weighted.recalibrate(APPLICATION["pd"])["probability"]
    assert (np.average(pds, weights=APPLICATION["ead"]), weighted.exposure) == (
        pytest.approx(0.05),
        None,
    )
    exposed = bp.calibrate(
        BY_SCORE, APPLICATION["pd"], target=0.05, exposure=APPLICATION["ead"], rng=0
    )
    pds = exposed.recalibrate(APPLICATION["pd"])["probability"]
    assert pds.mean() == pytest.approx(0.05)
    assert exposed.exposure.rate == pytest.approx(np.average(pds, weights=APPLICATION["ead"]))


def test_a_grades_exposure_is_its_total():
    table = aggregate_loans(APPLICATION)
    table.loc[len(table)] = {**table[["obligors", "defaults", "ead"]].sum(), "grade": "Total"}
    rows = bp.calibrate(
        REFERENCE, APPLICATION["grade"], exposure=APPLICATION["ead"], rng=0
    ).exposure
    summed = bp.calibrate(
        REFERENCE, table["grade"], counts=table["obligors"], exposure=table["ead"], rng=0
    ).exposure
    pd.testing.assert_frame_equal(summed.table(), rows.table())
    assert APPLICATION["ead"].sum() == pytest.approx(rows.total)


def test_amount_interval_covers_true_amount(rng):
    scores, covered = rng.normal(size=2000), []
    exposure = np.exp(0.7 * scores)
    for _ in range(60):
        reference_scores = rng.normal(size=3000)
        reference = bp.Reference.from_scores(
            reference_scores, rng.random(3000) < expit(logit(0.03) + reference_scores)
        )
        amounts = bp.calibrate(reference, scores, exposure=exposure, rng=rng).exposure.table()
        truth = exposure @ expit(logit(0.03) + scores)
        covered.append(covers_truth(tuple(amounts.loc["amount", ["low", "high"]]), truth))
    assert np.mean(covered) > compute_min_coverage(60)


def test_a_scale_an_exposure_and_a_cycle_each_change_the_audit_record():
    other = SCALE.assign(low=[0, 0.02, 0.03, 0.1], high=[0.02, 0.03, 0.1, 1])
    options = [
        {},
        {"master_scale": SCALE},
        {"master_scale": other},
        {"weights": APPLICATION["ead"]},
    ]
    options += [{"exposure": APPLICATION["ead"] * multiplier} for multiplier in (1, 2)]
    options += [{"asset_correlation": 0.1, "year_correlation": years} for years in (0, 0.3)]
    result = [
        bp.calibrate(REFERENCE, APPLICATION["grade"], rng=0, **variant) for variant in options
    ]
    # The same pooled counts, in other years.
    regrouped = bp.Reference.from_table(DEVELOPMENT.assign(year=DEVELOPMENT["year"] // 2))
    result.append(bp.calibrate(regrouped, APPLICATION["grade"], rng=0))
    result += [bp.validate(None, APPLICATION, master_scale=scale) for scale in (None, SCALE, other)]
    result += [
        bp.validate(None, APPLICATION.assign(ead=variant), exposure="ead") for variant in (1, 2)
    ]
    assert len({repr(result.audit) for result in result}) == len(result)


def test_dask_gets_master_grades():
    reference, scores = (
        bp.Reference.from_prevalence(0.04),
        da.from_array(APPLICATION["pd"].values, 1500),
    )
    lazy, eager = (
        bp.calibrate(reference, rows, target=0.03, master_scale=SCALE)
        for rows in (scores, APPLICATION["pd"])
    )
    pd.testing.assert_frame_equal(lazy.table(), eager.table())
    counts = lazy.recalibrate(scores)["master_grade"].compute().value_counts(sort=False)
    np.testing.assert_array_equal(counts, eager.table()["obligors"])
