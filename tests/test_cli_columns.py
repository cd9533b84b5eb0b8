"""Count, group and class columns, and columns whose meaning is ambiguous."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayes_prior as bp
from bayes_prior.cli import main

pytestmark = pytest.mark.usefixtures("_accept_short_chains")


def test_counts_apply_to_a_reference_that_has_the_column(tmp_path, capsys):
    reference_rows, population = (
        bp.example(name).round(1) for name in ("spam_reference", "spam_population")
    )
    for name, table in ("known", reference_rows), ("new", population):
        table.value_counts().rename("n").to_csv(tmp_path / f"{name}.csv")
    files = [str(tmp_path / "new.csv"), "--reference", str(tmp_path / "known.csv")]
    assert (
        main(["estimate", *files, "--counts", "n", "--odds", "estimated", "--seed", "0", "--json"])
        == 0
    )
    reference = bp.Reference.from_scores(reference_rows["score"], reference_rows["label"])
    expected = bp.estimate(reference, population["score"], odds="estimated", rng=0).median
    assert json.loads(capsys.readouterr().out)["prevalence"]["median"] == pytest.approx(expected)


@pytest.mark.parametrize(("sign", "status"), [("", 2), ("%", 0)])
def test_a_percent_sign_in_the_header_alone_is_ambiguous(tmp_path, capsys, sign, status):
    path = tmp_path / "curve.csv"
    path.write_text(f"grade,obligors,defaults,PD (%)\nA,900,1,0.1{sign}\nB,900,5,0.6{sign}\n")
    assert (
        main(["validate", str(path), "--curve", str(path), "--probability-column", "PD (%)"])
        == status
    )
    assert ("percentages or fractions" in capsys.readouterr().err) == bool(status)


@pytest.mark.parametrize("kind", ["segments", "periods", "classes"])
def test_groups_and_classes_match_the_library(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    reference_rows, population = (
        bp.example(f"spam_{name}") for name in ("reference", "population")
    )
    reference_rows, population = (
        table.assign(group=np.resize(["2026-01", "2026-02"], len(table)))
        for table in (reference_rows, population)
    )
    scores, by, groups = "score", None, {"periods": population["group"]}
    options = ["--periods", "group"]
    if kind == "segments":
        by, groups, options = (
            reference_rows["group"],
            {"by": population["group"]},
            ["--reference-by", "group"],
        )
    elif kind == "classes":
        reference_rows, population, scores = (
            bp.example("digits")[:600],
            bp.example("digits")[1500:],
            [*"0123456789"],
        )
        groups, options = {}, ["--class-columns", ",".join(scores)]
    reference_rows.to_csv("known.csv", index=False)
    population.to_csv("new.csv", index=False)
    files = ["new.csv", "--reference", "known.csv", "--output", "out.csv", "--save", "out.nc"]
    assert main(["estimate", *files, "--seed", "0", *options]) == 0
    reference = bp.Reference.from_scores(reference_rows[scores], reference_rows["label"], by=by)
    expected = bp.estimate(reference, population[scores], rng=0, **groups)
    np.testing.assert_allclose(bp.load("out.nc").median, expected.median, atol=0.005)
    rows = bp.load("out.nc").recalibrate(population[scores], **groups)
    np.testing.assert_allclose(pd.read_csv("out.csv").iloc[:, len(population.columns) :], rows)


def test_text_scores_are_hard_predictions(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("known.csv").write_text("score,label,n\nFAIL,1,90\nPASS,1,10\nFAIL,0,10\nPASS,0,90\n")
    pd.DataFrame({"score": ["FAIL", "PASS"], "n": [600, 400]}).to_parquet("new.parquet")
    command = "estimate new.parquet --reference known.csv --counts n --seed 0 --json"
    assert main([*command.split(), "--odds", "estimated", "--output", "out.csv"]) == 0
    root = json.loads(capsys.readouterr().out)["total_odds"]["prevalence"]
    assert root == pytest.approx((0.6 - 0.1) / (0.9 - 0.1), abs=0.005)
    assert pd.read_csv("out.csv")["probability"].round().tolist() == [1, 0]
    Path("known.csv").write_text("score,label,n\n0.9,1,90\nhigh,1,10\n0.1,0,10\n")
    assert main(command.split()) == 2
    assert "'FAIL', which is not a number, first at row 1 of new.parquet" in capsys.readouterr().err


def test_topic_names_are_predictions_of_several_classes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    topics, prevalences = ["art", "news", "sport"], []
    rows = [
        (predicted, actual, 90 if predicted == actual else 5)
        for predicted in topics
        for actual in topics
    ]
    pd.DataFrame(rows, columns=["score", "label", "n"]).to_csv("known.csv")
    pd.DataFrame({"score": topics, "n": [135, 305, 560]}).to_csv("new.csv")

    def record_root(reference, scores, **_):
        prevalences.append(bp.total_odds(reference, scores).prevalence)
        raise KeyboardInterrupt

    monkeypatch.setitem(vars(bp), "estimate", record_root)
    main(["estimate", "new.csv", "--reference", "known.csv", "--counts", "n"])
    np.testing.assert_allclose(prevalences[0], [0.1, 0.3, 0.6], atol=0.015)


def test_float32_parquet_matches_csv(shared_data, tmp_path, monkeypatch, capsys):
    table = pd.read_csv(next(shared_data.rglob("adult_forest.csv")))
    monkeypatch.chdir(tmp_path)
    table[::2].to_csv("known.csv")
    table[1::2].to_csv("new.csv")
    table[1::2].astype({"score": "float32"}).to_parquet("new.parquet")
    results = []
    for name in "new.csv", "new.parquet":
        arguments = "--reference known.csv --odds estimated --seed 0 --json"
        assert main(["estimate", name, *arguments.split()]) == 0
        result = json.loads(capsys.readouterr().out)
        results.append((result["prevalence"], result["checks"]))
    assert results[0] == results[1]
