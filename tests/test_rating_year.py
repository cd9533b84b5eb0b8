"""A validator's year, in Python and by the command, against figures that follow from the counts.

Grades A and B default at 1% and 10%. The development sample has 9,000 and 1,000 obligors a year.
"""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

import bayes_prior as bp
from bayes_prior.cli import main

GRADES, PDS, YEARS = ["A", "B"], np.array([0.01, 0.1]), range(2020, 2025)
COUNTS = pd.DataFrame({"grade": GRADES, "obligors": [9000, 1000], "defaults": [90, 100]})
HISTORY = pd.concat([COUNTS.assign(year=year) for year in YEARS], ignore_index=True)
REFERENCE = bp.Reference.from_table(HISTORY)
RISKIER = pd.DataFrame({"grade": GRADES, "obligors": [5000, 5000]})
SCALE = pd.DataFrame({"grade": GRADES, "low": [0, 0.05], "high": [0.05, 1]})


def expand_loans(counts, non_default_weight=1):
    """One row per loan, with one in `non_default_weight` of the non-defaults kept."""
    non_defaults = (counts["obligors"] - counts["defaults"]) // non_default_weight
    parts = [
        counts.loc[counts.index.repeat(size)].assign(default=flag, w=weight)
        for size, flag, weight in (
            (counts["defaults"], 1, 1),
            (non_defaults, 0, non_default_weight),
        )
    ]
    return pd.concat(parts, ignore_index=True).drop(columns=["obligors", "defaults"])


def compute_herfindahl(obligors):
    return 1 + np.log(((obligors / np.sum(obligors)) ** 2).sum()) / np.log(len(obligors))


def calibrate_riskier(reference=REFERENCE, **options):
    return bp.calibrate(reference, RISKIER["grade"], counts=RISKIER["obligors"], rng=0, **options)


SAMPLE = expand_loans(HISTORY, 10).assign(score=lambda loans: loans["grade"].map({"A": 1, "B": 2}))
LAST_SAMPLE = SAMPLE.query("year == 2024")


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Write each table to NAME.csv, and return the command's JSON output or its error message."""
    monkeypatch.chdir(tmp_path)

    def run_command(command, **tables):
        for name, table in tables.items():
            pd.DataFrame(table).to_csv(f"{name}.csv", index=False)
        status, output = main([*shlex.split(command), "--json"]), capsys.readouterr()
        assert status in (0, 2), output.err
        return output.err if status else json.loads(output.out)

    return run_command


def test_a_long_run_average_is_met_on_the_reference_and_then_applied(run_cli, tmp_path):
    result = calibrate_riskier(target=HISTORY)
    assert result.table()["probability"].to_numpy() == pytest.approx(PDS, rel=0.005)
    assert (result.target, result.mean) == pytest.approx((0.019, 0.055), rel=0.005)
    assert result.table()["scaled_pd"].to_numpy() == pytest.approx(PDS, rel=0.005)
    assert result.compute_mean_interval()[0] < 0.055 < result.compute_mean_interval()[1]
    assert result.passed
    result.save(tmp_path / "saved.nc")
    assert bp.load(tmp_path / "saved.nc").to_dict() == result.to_dict()
    command = "calibrate now.csv --reference past.csv --target-history past.csv --report r.html"
    assert run_cli(command, now=RISKIER, past=HISTORY)["portfolio"]["probability"] == result.mean
    earlier = run_cli(f"{command} --calibration-sample population")
    assert earlier["portfolio"]["probability"] == pytest.approx(0.019)


def test_a_number_is_the_populations_mean_unless_the_reference_is_chosen():
    assert calibrate_riskier(target=0.03).table()["probability"].mean() == pytest.approx(0.03)
    pds = calibrate_riskier(target=0.03, calibration_sample="reference").table()["probability"]
    assert pds @ [0.9, 0.1] == pytest.approx(0.03)


def test_exact_probabilities_move_to_a_long_run_average_by_the_base_rate_formula():
    result = bp.calibrate(bp.Reference.from_prevalence(0.03), PDS, target=HISTORY, rng=0)
    expected = expit(logit(PDS) + logit(0.019) - logit(0.03))
    assert result.recalibrate(PDS)["probability"].to_numpy() == pytest.approx(expected)


def test_the_calibration_sample_includes_segments_that_the_population_lacks(rng):
    scores, segments = rng.normal(size=6000), np.resize(["north", "south"], 6000)
    labels = rng.random(6000) < expit(scores - 3.5 + (segments == "south"))
    reference = bp.Reference.from_scores(scores, labels, by=segments)
    pds = [
        bp.calibrate(reference, scores[rows], by=segments[rows], target=HISTORY, rng=0).recalibrate(
            scores[rows], by=segments[rows]
        )["probability"]
        for rows in (slice(None), slice(1, None, 2))
    ]
    assert pds[0].mean() == pytest.approx(0.019)
    np.testing.assert_allclose(pds[0][1::2], pds[1])


@pytest.mark.parametrize("column", ["grade", "score"])
@pytest.mark.parametrize("target", ["", "--target-history sample.csv"])
def test_the_command_takes_weights_as_sampling_weights_in_every_file(run_cli, column, target):
    sample = SAMPLE[["year", column, "default", "w"]]
    command = f"--reference sample.csv {target} --weights w --seed 0"
    result = run_cli(f"calibrate sample.csv --year 2024 {command}", sample=sample)
    assert result["portfolio"]["probability"] == pytest.approx(0.019)
    assert "exposure" not in result
    whole = {column: sample[column].drop_duplicates(), "obligors": 5000}
    result = run_cli(f"calibrate whole.csv {command}", whole=whole)
    assert result["portfolio"]["probability"] == pytest.approx(0.055, rel=0.005)


def test_a_weighted_reference_and_history_give_the_portfolios_pds():
    reference = bp.Reference.from_table(SAMPLE, weights="w")
    observed = ["obligors", "defaults", "observed"]
    pd.testing.assert_frame_equal(reference.curve()[observed], REFERENCE.curve()[observed])
    for result in (
        bp.calibrate(reference, LAST_SAMPLE["grade"], weights=LAST_SAMPLE["w"], rng=0),
        bp.calibrate(reference, LAST_SAMPLE["grade"], weights=LAST_SAMPLE["w"], target=SAMPLE),
        calibrate_riskier(reference, target=SAMPLE, history_weights="w"),
    ):
        assert result.target == pytest.approx(0.019)
        assert result.table()["probability"].to_numpy() == pytest.approx(PDS, rel=0.005)
        assert result.table()["reference_rate"].to_numpy() == pytest.approx(PDS)
    # The delta method for a ratio of weighted sums.
    variance = ((LAST_SAMPLE["w"] * (LAST_SAMPLE["default"] - 0.019)) ** 2).sum() / 10_000**2
    assert result.long_run.binomial_error == pytest.approx(np.sqrt(variance / len(YEARS)))


def test_a_weighted_validation_has_the_portfolios_rates_and_the_samples_errors(run_cli):
    curve, loans = {"grade": GRADES, "pd": PDS * 0.9}, LAST_SAMPLE.drop(columns="score")
    result = bp.validate(curve, loans, development=SAMPLE, weights="w")
    assert result.grades["obligors"].tolist() == [9000, 1000]
    size = 0.019 * 0.981 * 10_000**2 / ((loans["w"] * (loans["default"] - 0.019)) ** 2).sum()
    expected = stats.beta.cdf(0.9 * 0.019, 0.019 * size + 0.5, 0.981 * size + 0.5)
    assert result.portfolio["p_value"] == pytest.approx(expected)
    auc = roc_auc_score(loans["default"], loans["grade"] == "B", sample_weight=loans["w"])
    assert result.checks["discrimination"].figures["value"] == pytest.approx(auc)
    herfindahl = result.checks["concentration"].figures["at_development"]
    assert herfindahl == pytest.approx(compute_herfindahl(np.array([9, 1])))
    loans_with_pds = loans.assign(pd=loans["grade"].map(dict(zip(*curve.values(), strict=True))))
    output = run_cli("validate own.csv --weights w", own=loans_with_pds)
    assert output["checks"]["portfolio"]["figures"]["p_value"] == pytest.approx(expected)


def test_a_weighted_forecast_has_the_portfolios_rate(run_cli):
    loans = SAMPLE.drop(columns="score")
    command = "forecast s.csv --before 2024 --profile s.csv --profile-year 2024 --weights w"
    result = run_cli(f"{command} --seed 0", s=loans)
    assert [row["obligors"] for row in result["grades"]] == [9000, 1000]
    assert result["default_rate"]["median"] == pytest.approx(0.019, rel=0.1)
    assert result["checks"]["likelihood"]["passed"]


def test_development_concentration_is_the_portfolios_at_a_stated_prevalence():
    reference = bp.Reference.from_scores(SAMPLE["score"], SAMPLE["default"], prevalence=0.019)
    curve = bp.calibrate(reference, [1, 2], counts=[9000, 1000], master_scale=SCALE, rng=0)
    result = bp.validate(curve, COUNTS.drop(columns="grade").assign(score=[1, 2]))
    herfindahl = result.checks["concentration"].figures["at_development"]
    assert herfindahl == pytest.approx(compute_herfindahl(np.array([9, 1])))


def test_a_margin_is_positive_and_rises_with_its_level_under_a_skewed_posterior():
    grades, obligors = [*"ABC"], [100, 400, 300]
    reference = bp.Reference.from_grades(grades, obligors, [0, 0, 0])
    tables = [
        bp.calibrate(reference, grades, counts=obligors, margin=q, asset_correlation=0.24).table()
        for q in (0.55, 0.75, 0.95)
    ]
    steps = [tables[0]["probability"], *(table["with_margin"] for table in tables)]
    assert (np.diff(steps, axis=0) > 0).all()


def test_a_margin_on_a_skewed_target_is_the_cards_quantile():
    target, exact = stats.beta(0.1, 9.9), bp.Reference.from_prevalence(0.01)
    below = target.cdf(target.mean())
    assert below > 0.75
    result = bp.calibrate(exact, [0.01], target=target, margin=0.75, rng=0)
    expected = target.ppf(below + (1 - below) / 4)
    assert result.portfolio["with_margin"] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("defaulted_pd", [1, 0.9999])
def test_loans_already_in_default_are_rejected_with_a_master_scale(run_cli, defaulted_pd):
    counts = {"pd": [*PDS, defaulted_pd], "obligors": [4000, 1100, 100], "defaults": [40, 110, 100]}
    loans = expand_loans(pd.DataFrame(counts))
    for function in (
        lambda: bp.validate(None, loans, master_scale=SCALE),
        lambda: bp.Reference.from_table(loans, master_scale=SCALE),
    ):
        with pytest.raises(bp.InputError, match="already in default"):
            function()
    assert "already in default" in run_cli("validate a.csv --master-scale s.csv", a=loans, s=SCALE)


@pytest.mark.parametrize(("defaults", "passed"), [([33, 33, 32], False), ([32], True)])
def test_each_grade_under_five_percent_is_flagged_with_its_adjusted_p_value(defaults, passed):
    counts = np.array([*defaults, *[18] * (20 - len(defaults))])
    table = {"grade": range(1, 21), "pd": 0.02, "obligors": 1000, "defaults": counts}
    result = bp.validate(None, table)
    expected = stats.false_discovery_control(stats.beta.cdf(0.02, counts + 0.5, 1000.5 - counts))
    assert result.grades["adjusted_p_value"].to_numpy() == pytest.approx(expected)
    check = result.checks["grades"]
    assert (check.figures["flagged"], check.passed) == (tuple("123"[: len(defaults)]), passed)
    assert check.message in result.verdict


@pytest.mark.parametrize("columns", [["pd"], ["grade"], ["grade", "pd"]])
@pytest.mark.parametrize("as_loans", [True, False])
def test_a_master_scales_own_pds_are_tested(run_cli, columns, as_loans):
    scale, table = SCALE.assign(pd=[0.006, 0.08]), COUNTS.assign(pd=PDS)
    table = table[[*columns, "obligors", "defaults"]]
    outcomes = expand_loans(table) if as_loans else table
    expected = stats.beta.cdf(scale["pd"], [90.5, 100.5], [8910.5, 900.5])
    result = bp.validate(None, outcomes, master_scale=scale)
    assert result.grades["p_value"].to_numpy() == pytest.approx(expected)
    output = run_cli("validate a.csv --master-scale s.csv", a=outcomes, s=scale)
    assert [row["p_value"] for row in output["tests"][:2]] == pytest.approx(expected)
    with_curve = bp.validate(REFERENCE, COUNTS, master_scale=scale)
    assert with_curve.audit.options["tested"] != result.audit.options["tested"]


@pytest.mark.parametrize(
    ("history", "causes"),
    [
        (pd.concat([HISTORY, COUNTS.assign(year=2025, defaults=0)]), ["incomplete_period"]),
        ({"year": YEARS, "obligors": 600, "defaults": [12, 11, 13, 12, 0]}, ["incomplete_period"]),
        ({"year": YEARS, "default_rate": [0.02, 0.018, 0.02, 0.019, 0]}, ["incomplete_period"]),
        ({"year": YEARS, "obligors": 100, "defaults": [2, 1, 3, 2, 0]}, []),
        ({"period": ["2024Q3", "2024Q4", "2025Q1"], "default_rate": 0.005}, ["short_periods"]),
        ({"period": ["11.2024", "12.2024", "01.2025"], "default_rate": 0.005}, ["short_periods"]),
        ({"period": ["Q1 24", "Q2 24", "Q3 24"], "default_rate": 0.005}, ["short_periods"]),
        ({"period": ["2022Q4", "2023Q4", "2024Q4"], "default_rate": 0.02}, []),
        ({"period": ["31.12.22", "31.12.23", "31.12.24"], "default_rate": 0.02}, []),
        ({"year": YEARS[:3], "default_rate": [0.4, 0.6, 0.5]}, ["level"]),
        (SAMPLE, ["level"]),
    ],
)
def test_unsuitable_history_fails_history_check(run_cli, history, causes):
    check = calibrate_riskier(target=history).checks["history"]
    assert (list(check.figures["causes"]), check.passed) == (causes, not causes)
    command = "calibrate now.csv --reference past.csv --target-history h.csv"
    output = run_cli(command, now=RISKIER, past=HISTORY, h=history)
    assert output["checks"]["history"]["figures"]["causes"] == causes


def test_an_incomplete_year_of_the_reference_fails_without_a_target():
    reference = bp.Reference.from_table(pd.concat([HISTORY, COUNTS.assign(year=2025, defaults=0)]))
    assert calibrate_riskier(reference).checks["history"].figures["causes"] == (
        "incomplete_period",
    )


@pytest.mark.parametrize("year", [2027, 2010])
def test_a_profile_must_be_of_the_next_period(run_cli, year):
    with pytest.raises(bp.InputError, match=f"profile is of {year}"):
        bp.forecast(HISTORY, RISKIER.assign(year=year))
    command = f"forecast h.csv --profile p.csv --profile-year {year}"
    assert f"profile is of {year}" in run_cli(command, h=HISTORY, p=RISKIER.assign(year=year))


def test_exposure_weighted_pd_and_expected_loss_match_definitions(run_cli):
    loans = pd.DataFrame({"pd": PDS, "ead": 1e6, "lgd": [0.1, 0.7], "default": [0, 1]})
    exact, expected = bp.Reference.from_prevalence(0.019), pytest.approx((2e6, 0.055, 71_000))
    calibration = bp.calibrate(exact, loans["pd"], exposure=loans["ead"], lgd=loans["lgd"])
    validation = bp.validate(None, loans, exposure="ead", lgd="lgd")
    for exposure in calibration.exposure, validation.exposure:
        assert (exposure.total, exposure.rate, exposure.expected_loss) == expected
    assert (validation.exposure.observed, validation.exposure.observed_loss) == (1e6, 7e5)
    for command in "calibrate a.csv --reference-prevalence 1.9%", "validate a.csv":
        output = run_cli(f"{command} --exposure ead --lgd lgd --report r.html", a=loans)["exposure"]
        assert (output["total"], output["rate"]["estimate"], output["expected_loss"]) == expected
    weighted = bp.validate(None, loans.assign(w=[10, 1]), weights="w", exposure="ead", lgd="lgd")
    assert (weighted.exposure.total, weighted.exposure.amount) == pytest.approx((11e6, 80_000))


def test_a_saved_curve_is_validated_on_the_score_column_that_it_was_made_from(run_cli, rng):
    points = rng.integers(300, 850, 4000)
    pds = expit(2 - points / 100)
    loans = pd.DataFrame({"points": points, "pd": pds, "default": 1 * (rng.random(4000) < pds)})
    run_cli("calibrate a.csv --reference a.csv --score-column points --save c.nc", a=loans)
    reference = bp.Reference.from_scores(points, loans["default"])
    aucs = [
        run_cli("validate a.csv --curve c.nc")["checks"]["discrimination"]["figures"]["value"],
        *(
            bp.validate(curve, loans).checks["discrimination"].figures["value"]
            for curve in (bp.load("c.nc"), bp.calibrate(reference, loans["points"]))
        ),
    ]
    assert aucs == pytest.approx([roc_auc_score(loans["default"], pds)] * 3, abs=0.02)
    assert "'points'" in run_cli("validate b.csv --curve c.nc", b=loans.drop(columns="points"))
    with pytest.raises(bp.InputError, match="not on the reference's scale"):
        bp.validate(bp.calibrate(reference, points), loans)


@pytest.mark.parametrize("dropped", [[], ["pd"]])
def test_development_loans_may_be_in_a_grade_that_is_empty_now(run_cli, dropped):
    development_counts = pd.DataFrame(
        {"grade": [*"ABC"], "pd": [0.01, 0.04, 0.1], "obligors": [900, 500, 200]}
    )
    development_counts["defaults"] = [9, 20, 20]
    current_counts = development_counts.assign(obligors=[1000, 0, 300], defaults=[12, 0, 28])
    expected = bp.validate(None, current_counts, development=development_counts).table()
    loans, development = (
        expand_loans(current_counts),
        expand_loans(development_counts).drop(columns=dropped),
    )
    result = bp.validate(None, loans, development=development)
    pd.testing.assert_frame_equal(result.table(), expected)
    output = run_cli("validate a.csv --development b.csv", a=loans, b=development)
    herfindahl = output["checks"]["concentration"]["figures"]["value"]
    assert herfindahl == pytest.approx(compute_herfindahl(current_counts["obligors"]))


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("validate a.csv", "--ids grade"),
        ("validate a.csv --curve a.csv", "--ids grade"),
        ("validate a.csv", "--positive bad"),
        ("validate a.csv", "--weights w"),
        ("validate a.csv", "--score-column pd"),
        ("forecast h.csv --profile a.csv", "--positive bad"),
        ("forecast h.csv --profile a.csv", "--weights w"),
        ("forecast h.csv --backtest", "--weights w"),
        ("calibrate a.csv --reference a.csv", "--calibration-sample reference"),
    ],
)
def test_the_command_rejects_an_option_without_effect(run_cli, command, option):
    assert option.split()[0] in run_cli(f"{command} {option}", a=COUNTS.assign(pd=PDS), h=HISTORY)


@pytest.mark.parametrize(
    ("function", "parameter"),
    [
        (lambda: calibrate_riskier(lgd=0.45), "lgd"),
        (lambda: calibrate_riskier(target=0.02, history_weights="w"), "history_weights"),
        (lambda: calibrate_riskier(target=0.02, calibration_sample="both"), "calibration_sample"),
        (lambda: calibrate_riskier(calibration_sample="reference"), "calibration sample"),
        (lambda: bp.validate(REFERENCE, COUNTS, weights="w"), "weights"),
        (lambda: bp.validate(REFERENCE, COUNTS, lgd="defaults"), "lgd"),
        (lambda: bp.forecast(HISTORY, RISKIER, master_scale=SCALE.assign(grade=[1, 2])), "scale"),
    ],
)
def test_an_argument_without_effect_is_rejected(function, parameter):
    with pytest.raises(bp.InputError, match=parameter):
        function()
