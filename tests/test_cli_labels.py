"""Labels on the command line, and the round trip of plan files."""

import json
import shlex
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayes_prior as bp
from bayes_prior.cli import main
from bayes_prior.cli.files import reading
from bayes_prior.cli.plan_labels import RowKeys

pytestmark = pytest.mark.usefixtures("_accept_short_chains")

SHORT_RUN = "--draws 500 --seed 0"
SPAM_ARGUMENTS = "new.csv --reference known.csv"
POPULATION = bp.example("spam_population").rename(columns={"label": "truth"}).rename_axis("id")


@pytest.fixture(autouse=True)
def _write_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bp.example("spam_reference").to_csv("known.csv", index=False)
    POPULATION.to_csv("new.csv")


@pytest.fixture
def run_json(capsys):
    def run_json(command):
        assert main([*shlex.split(command), "--json"]) == 0, capsys.readouterr().err
        return get_fields(json.loads(capsys.readouterr().out, parse_constant=pytest.fail))

    return run_json


@pytest.fixture
def get_error(capsys):
    def get_error(command):
        capsys.readouterr()
        assert main(shlex.split(command)) == 2
        out, err = capsys.readouterr()
        assert not out
        return err

    return get_error


@pytest.fixture
def labelled_plan(run_json):
    """A first round of 40 random rows with their labels, which is also in one.csv."""
    run_json("plan new.csv --budget 40 --seed 0 --output one.csv")
    return fill_labels("one.csv")


def fill_labels(name):
    rows = pd.read_csv(name)
    rows["label"] = rows["truth"]
    rows.to_csv(name, index=False)
    return rows


def get_fields(result):
    fields = result if isinstance(result, dict) else result.to_dict()
    return {name: value for name, value in fields.items() if name != "audit"}


def fit_posterior(reference, ids=None, **options):
    labels = None if ids is None else POPULATION["truth"].where(POPULATION.index.isin(ids))
    return bp.estimate(reference, POPULATION["score"], labels=labels, draws=500, rng=0, **options)


def test_two_plans_match_the_library_at_any_batch_size(
    run_json, spam_reference, spam_posterior, monkeypatch
):
    monkeypatch.setattr(reading, "BATCH_ROW_COUNT", 500)
    summary = run_json(f"plan {SPAM_ARGUMENTS} --budget 50 --seed 0 --output one.csv")
    assert pd.read_csv("one.csv")["label"].isna().all()
    first_plan, expected = (
        fill_labels("one.csv"),
        spam_posterior.plan(POPULATION["score"], 50, rng=0),
    )
    assert sorted(first_plan["id"]) == expected.rows.tolist()
    assert (summary["rows"], summary["width"]) == (50, expected.width)
    assert first_plan["score"].tolist() == POPULATION["score"][first_plan["id"]].tolist()
    assert abs(np.corrcoef(first_plan["id"], first_plan.index)[0, 1]) < 0.5

    monkeypatch.setattr(reading, "BATCH_ROW_COUNT", 333)
    summary = run_json(
        f"plan {SPAM_ARGUMENTS} --labels one.csv --width 6% --seed 3 --output two.csv"
    )
    second_plan = fill_labels("two.csv")
    assert 0.055 < summary["width"] <= 0.06
    assert not set(first_plan["id"]) & set(second_plan["id"])
    actual = run_json(f"estimate {SPAM_ARGUMENTS} --labels two.csv --labels one.csv {SHORT_RUN}")
    assert actual == get_fields(
        fit_posterior(spam_reference, [*first_plan["id"], *second_plan["id"]])
    )


def test_sorted_and_partly_labelled_plan_is_read_from_excel(run_json, labelled_plan, capsys):
    edited = labelled_plan.sort_values("score").round(2).drop(columns="id").iloc[:-3]
    edited["label"] = edited["label"].astype(bool).where(edited.index < 30)
    edited.to_excel("back.xlsx", index=False, startrow=2)
    edited.to_csv("back.csv", sep=";", decimal=",", encoding="utf-8-sig", na_rep="#N/A")
    POPULATION.to_parquet("new.parquet")
    expected = get_fields(fit_posterior(None, labelled_plan["id"][edited.dropna().index]))
    assert run_json(f"estimate new.parquet --labels back.xlsx {SHORT_RUN}") == expected
    assert run_json(f"estimate new.csv --labels back.csv {SHORT_RUN}") == expected
    main(f"estimate new.csv --labels back.csv {SHORT_RUN}".split())
    assert f"{edited['label'].isna().sum()} of the 37 rows" in capsys.readouterr().err


@pytest.mark.parametrize("source", ["new.csv", "new.parquet", "new.xlsx"])
@pytest.mark.parametrize("suffix", ["tsv.gz", "parquet", "xlsx"])
def test_a_plan_is_the_same_in_every_format(run_json, labelled_plan, source, suffix):
    rows = POPULATION.reset_index()
    write = {"new.parquet": rows.to_parquet, "new.xlsx": rows.to_excel, "new.csv": rows.to_csv}
    write[source](source, index=False)
    read_excel = partial(pd.read_excel, engine="openpyxl")
    run_json(f"plan {source} --budget 40 --seed 0 --output out.{suffix}")
    read = {"tsv.gz": pd.read_table, "parquet": pd.read_parquet, "xlsx": read_excel}[suffix]
    actual = read(f"out.{suffix}")
    assert actual["plan_row"].tolist() == labelled_plan["plan_row"].tolist()
    assert actual["id"].astype(int).tolist() == labelled_plan["id"].tolist()
    assert actual["label"].isna().all()


def test_a_plan_counts_only_rows_of_data(run_json):
    POPULATION.assign(year=2025 + POPULATION.index % 2, label="old").to_csv("years.csv")
    run_json("plan years.csv --year 2026 --budget 886 --output all.csv")
    rows = pd.read_csv("all.csv")
    assert sorted(rows["id"]) == list(range(1, len(POPULATION), 2))
    assert (list(rows).count("label"), rows["label"].count()) == (1, 0)


def test_population_and_plan_labels_are_merged(run_json, labelled_plan, get_error):
    POPULATION.assign(seen=POPULATION["truth"].where(POPULATION.index < 900)).to_csv("new.csv")
    actual = run_json(
        f"estimate new.csv --audit-labels seen --labels one.csv --labels one.csv {SHORT_RUN}"
    )
    assert actual == get_fields(fit_posterior(None, [*range(900), *labelled_plan["id"]]))
    run_json("plan new.csv --audit-labels seen --budget 200 --output two.csv")
    assert pd.read_csv("two.csv")["id"].min() >= 900
    POPULATION.assign(seen=1 - POPULATION["truth"]).to_csv("new.csv")
    message = get_error("estimate new.csv --audit-labels seen --labels one.csv")
    assert f"line {labelled_plan['id'].min() + 2} of new.csv" in message
    assert "two labels" in message


def test_inconsistent_labels_are_rejected(labelled_plan, get_error):
    def get_label_error(rows, options=""):
        rows.to_csv("back.csv", index=False)
        return get_error(f"estimate {SPAM_ARGUMENTS} --labels back.csv {options}")

    def replace_cell(column, value):
        return labelled_plan.assign(
            **{column: labelled_plan[column].mask(labelled_plan.index == 5, value)}
        )

    flipped, key = replace_cell("label", 1 - labelled_plan["label"]), labelled_plan["plan_row"][5]
    assert "line 7 of back.csv, and" in get_label_error(flipped, "--labels one.csv")
    assert "two labels" in get_label_error(pd.concat([labelled_plan, flipped]))
    assert "line 7 of back.csv" in get_label_error(replace_cell("plan_row", key.replace("r", "r1")))
    assert "line 7 of back.csv" in get_label_error(replace_cell("plan_row", None))
    assert "line 7 of back.csv" in get_label_error(replace_cell("label", 2))
    assert "has no labels" in get_label_error(labelled_plan.assign(label=None))
    assert "a file that plan wrote" in get_label_error(labelled_plan.drop(columns="plan_row"))
    extended = pd.concat([POPULATION, POPULATION[:1]])
    for other in (
        POPULATION[::-1],
        POPULATION[:-1],
        extended,
        POPULATION.assign(score=POPULATION["score"] ** 2),
    ):
        other.to_csv("new.csv")
        assert "not planned from these scores" in get_label_error(labelled_plan)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("estimate one.csv --audit-labels label", "--labels one.csv"),
        ("estimate new.csv --reference one.csv", "--labels one.csv"),
        ("plan new.csv --budget 5 --output one.csv", "would be lost"),
        ("estimate new.csv --labels one.csv --output one.csv", "also the input one.csv"),
        ("plan new.csv --budget 5 --counts id --output two.csv", "a line for each row"),
        ("plan new.csv --budget 5000 --output two.csv", "from 1 to 1,772"),
        (f"plan {SPAM_ARGUMENTS} --budget 0 --output two.csv", "--budget is 0"),
        (f"plan {SPAM_ARGUMENTS} --width 0.1% --output two.csv", "wider interval"),
        ("estimate new.csv --labels one.csv --odds fixed", "leave --odds out"),
        ("estimate new.csv --labels one.csv --label-weights id", "planned rows need no weights"),
        ("estimate new.csv --audit-labels truth --label-weights id", "line 2 of new.csv"),
        ("estimate new.csv --sensitivity 90%", "--sensitivity and --specificity"),
        ("estimate new.csv --sensitivity 9/5 --specificity 1", "or an interval LOW,HIGH"),
        ("estimate new.csv --sensitivity 90% --specificity 1", "line 2 of new.csv"),
        (f"recalibrate {SPAM_ARGUMENTS} --prevalence 1%,2% --output two.csv", "one share"),
    ],
)
def test_invalid_commands_are_rejected_and_change_no_file(
    labelled_plan, get_error, command, message
):
    before = Path("one.csv").read_bytes()
    error = get_error(command)
    assert message in error
    assert "=" not in error
    assert (Path("one.csv").read_bytes(), Path("two.csv").exists()) == (before, False)


def test_a_width_that_is_reached_needs_no_file(run_json):
    assert run_json(f"plan {SPAM_ARGUMENTS} --width 50% --output one.csv")["rows"] == 0
    assert not Path("one.csv").exists()


@given(st.lists(st.floats(0, 1), min_size=2, max_size=30), st.data())
def test_a_key_names_one_row_of_one_population(scores, data):
    rows = pd.DataFrame({"score": scores})
    position, split_index = (data.draw(st.integers(0, len(rows) - 1)) for _ in range(2))
    keys = RowKeys.from_scores([rows])
    assert (
        RowKeys.from_scores([rows[:split_index], rows[split_index:]]).parse_key(
            keys.format_key(position).upper()
        )
        == position
    )
    rows.loc[split_index, "score"] += 1e-5
    assert RowKeys.from_scores([rows]).parse_key(keys.format_key(position)) == -1


def test_named_and_weighted_labels_need_no_reference(run_json):
    is_labelled = (POPULATION.index % 20 == 0) | (
        (POPULATION["truth"] == 1) & (POPULATION.index % 4 == 0)
    )
    labels = POPULATION["truth"].map({0: "ham", 1: "spam"}).where(is_labelled)
    weights = POPULATION["truth"].map({0: 20, 1: 4}).where(is_labelled)
    POPULATION.assign(seen=labels, w=weights).to_csv("new.csv", na_rep="NA")
    actual = run_json(
        f"estimate new.csv --audit-labels seen --positive spam --label-weights w {SHORT_RUN}"
    )
    options = {"label_weights": weights, "positive": "spam", "draws": 500, "rng": 0}
    assert actual == get_fields(bp.estimate(None, POPULATION["score"], labels=labels, **options))


def test_labels_let_given_odds_drift(run_json, labelled_plan):
    actual = run_json(f"estimate new.csv --reference-prevalence 40% --labels one.csv {SHORT_RUN}")
    assert actual == get_fields(
        fit_posterior(bp.Reference.from_prevalence(0.4), labelled_plan["id"])
    )
    assert actual["odds"] == "drifting"


def test_weights_weight_a_reference_that_has_them(run_json):
    reference_rows = bp.example("spam_reference").assign(
        w=lambda rows: 1 + 4 * rows["score"].round()
    )
    reference_rows.to_csv("known.csv")
    POPULATION.assign(w=1 + POPULATION.index % 3).to_csv("new.csv")
    reference = bp.Reference.from_scores(
        reference_rows["score"], reference_rows["label"], weights=reference_rows["w"]
    )
    expected = fit_posterior(reference, weights=1 + POPULATION.index % 3)
    assert run_json(f"estimate {SPAM_ARGUMENTS} --weights w {SHORT_RUN}") == get_fields(expected)


def test_a_published_test(run_json, get_error):
    Path("a.csv").write_text("score,n\n1,23\n0,127\n")
    command = f"estimate a.csv --counts n {SHORT_RUN}"
    root = run_json(f"{command} --sensitivity 96% --specificity 0.89")["total_odds"]["prevalence"]
    assert root == pytest.approx((23 / 150 - 0.11) / (0.96 - 0.11), abs=1e-6)
    test = bp.Reference.from_test(sensitivity="103/122", specificity=(0.85, 0.95))
    expected = bp.estimate(test, [1, 0], counts=[23, 127], draws=500, rng=0)
    assert run_json(f"{command} --sensitivity 103/122 --specificity 85%,95%") == get_fields(
        expected
    )
    Path("a.csv").write_text("score,n\nFAIL,23\nPASS,127\n")
    assert "write 1 where" in get_error(f"{command} --sensitivity 96% --specificity 0.89")


def test_a_known_prevalence_multiplies_the_odds(run_json):
    Path("a.csv").write_text("score\n0.1\n0.5\n0.9\n")
    run_json("recalibrate a.csv --reference-prevalence 50% --prevalence 20% --output out.csv")
    assert pd.read_csv("out.csv")["probability"].tolist() == pytest.approx([1 / 37, 1 / 5, 9 / 13])
    Path("a.csv").write_text("a,b,c\n0.25,0.25,0.5\n")
    run_json(
        "recalibrate a.csv --class-columns a,b,c --reference-prevalence 25%,25%,50% "
        "--prevalence 10%,20%,70% --output out.csv"
    )
    actual = pd.read_csv("out.csv").filter(like="probability_")
    assert actual.iloc[0].tolist() == pytest.approx([0.1, 0.2, 0.7])


def test_summary_names_command_line_options(capsys):
    POPULATION[:300].rename(columns={"truth": "label"}).to_csv("known.csv")
    assert main(f"estimate {SPAM_ARGUMENTS} {SHORT_RUN}".split()) == 0
    out = capsys.readouterr().out
    assert "--audit-labels" in out
    assert "labels=" not in out
