"""A classifier whose version differs by row, in simulations with a known prevalence."""

import numpy as np
import pandas as pd
import pytest
from samples import compute_width, covers_truth, draw_binormal, draw_class_scores

import bayes_prior as bp

pytestmark = pytest.mark.usefixtures("_accept_short_chains")
SEPARATIONS = {"old": 1.5, "new": 2.5}


def draw_version(rng, version, row_count, prevalence):
    """The new version separates the classes better, on another scale."""
    scores, labels = draw_binormal(rng, row_count, prevalence, SEPARATIONS[version])
    return pd.DataFrame({"score": scores * (1 if version == "old" else 10), "label": labels})


@pytest.fixture(scope="module")
def reference():
    """The two references have different prevalences, whose mean is 20%."""
    rng = np.random.default_rng(0)
    tables = {x: draw_version(rng, x, 6000, p) for x, p in (("old", 0.1), ("new", 0.3))}
    return bp.Reference.from_versions(
        {name: bp.Reference.from_scores(x["score"], x["label"]) for name, x in tables.items()}
    )


@pytest.fixture(scope="module")
def weeks():
    """A constant prevalence of 20%. The version changes during week 3."""
    rng = np.random.default_rng(1)
    design = [
        (1, "old", 3000),
        (2, "old", 3000),
        (3, "old", 1000),
        (3, "new", 2000),
        (4, "new", 3000),
    ]
    parts = [draw_version(rng, x, size, 0.2).assign(week=t, version=x) for t, x, size in design]
    return pd.concat(parts, ignore_index=True)


def fit_weeks(reference, weeks, **options):
    columns = {"periods": weeks["week"], "versions": weeks["version"]}
    return bp.estimate(reference, weeks["score"], draws=200, rng=0, **columns, **options)


@pytest.fixture(scope="module")
def posterior(reference, weeks):
    return fit_weeks(reference, weeks)


@pytest.mark.parametrize("odds", ["drifting", "estimated", "fixed"])
def test_a_change_of_version_is_no_change_of_prevalence(reference, weeks, posterior, odds):
    fit = posterior if odds == "drifting" else fit_weeks(reference, weeks, odds=odds)
    change = fit.change(2, 4)
    assert abs(change.median) < 0.025
    assert odds == "fixed" or covers_truth(change.interval(), 0)
    np.testing.assert_allclose(fit.median, 0.2, atol=0.035)
    assert fit.checks["likelihood"].passed


def test_a_mixed_period_has_a_row_for_each_version_and_one_change(posterior):
    table = posterior.table()
    assert list(zip(table.index, table["version"], table["rows"], strict=True))[2:4] == [
        (3, "new", 2000),
        (3, "old", 1000),
    ]
    assert posterior.changes().index.tolist() == [2, 3, 4]
    expected = posterior.prevalence.draws @ [0, -1, 2 / 3, 1 / 3, 0]
    np.testing.assert_allclose(posterior.change(2, 3).draws[:, 0], expected, atol=1e-12)
    assert posterior.changes()["median"][3] == pytest.approx(np.median(expected))


def test_each_row_is_recalibrated_by_its_own_version(posterior, weeks, tmp_path):
    posterior.save(tmp_path / "result.nc")
    loaded, columns = bp.load(tmp_path / "result.nc"), {"periods": weeks["week"]}
    rows = loaded.recalibrate(weeks["score"], versions=weeks["version"], **columns)
    for _, members in weeks.assign(p=rows["probability"]).groupby(
        ["version", rows["probability"] > 0.3]
    ):
        assert members["p"].mean() == pytest.approx(members["label"].mean(), abs=0.05)
    with pytest.raises(bp.InputError) as error:
        loaded.recalibrate(weeks["score"], **columns)
    assert error.value.parameter == "versions"


def test_plans_metrics_reports_and_arviz_take_versions(posterior, weeks, tmp_path):
    columns = {"periods": weeks["week"], "versions": weeks["version"]}
    plan = posterior.plan(weeks["score"], 50, target="newest", rng=0, **columns)
    assert (weeks["week"][plan.rows] == 4).mean() > 0.5
    auc = posterior.compute_metrics(weeks["score"], **columns).xs("roc_auc", level=-1)["estimate"]
    assert auc.iloc[0] + 0.05 < auc.iloc[-1]
    posterior.report(tmp_path / "report.html")
    assert posterior.datatree["posterior"]["period"].to_index().is_unique


def test_several_classes_with_versions_alone(rng):
    separations, prevalences = {"old": 1.0, "new": 2.0}, [0.6, 0.3, 0.1]
    reference = bp.Reference.from_versions(
        {
            name: bp.Reference.from_scores(*draw_class_scores(rng, 2000, [0.3, 0.3, 0.4], x))
            for name, x in separations.items()
        }
    )
    scores = np.vstack(
        [draw_class_scores(rng, 2000, prevalences, x)[0] for x in separations.values()]
    )
    versions = np.repeat(list(separations), 2000)
    posterior = bp.estimate(
        reference, scores, versions=versions, odds="estimated", draws=200, rng=0
    )
    assert covers_truth(posterior.total.interval(0.99), prevalences).all()
    assert (compute_width(posterior.total.interval()) < 0.1).all()
    rows = posterior.recalibrate(scores, versions=versions)["probability"]
    np.testing.assert_allclose(rows.groupby(versions).mean(), [prevalences] * 2, atol=0.04)


def test_versions_need_both_a_column_and_references(reference, weeks, spam_reference):
    for arguments in (
        (reference, {}),
        (spam_reference, {"versions": weeks["version"]}),
        (reference, {"versions": weeks["version"].replace("new", "newer")}),
    ):
        with pytest.raises(bp.InputError, match="version"):
            bp.estimate(arguments[0], weeks["score"], **arguments[1])
    with pytest.raises(bp.InputError, match="from_scores"):
        bp.Reference.from_versions({"a": spam_reference, "b": bp.Reference.from_prevalence(0.5)})


def test_a_code_for_no_verdict_is_not_read_on_another_versions_scale(rng):
    scores, labels = draw_binormal(rng, 1000, 0.3)
    by_version = {"logits": scores, "stars": scores.round().clip(-1, 3) + 2}
    reference = bp.Reference.from_versions(
        {name: bp.Reference.from_scores(x, labels) for name, x in by_version.items()}
    )
    with pytest.raises(bp.InputError, match="version's scale"):
        bp.estimate(reference, [-1, 2, -1], versions=["logits", "stars", "stars"])
