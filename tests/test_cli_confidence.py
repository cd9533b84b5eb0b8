"""A score that is the confidence in the predicted class is rejected or converted."""

from pathlib import Path

import pandas as pd
import pytest

import bayes_prior as bp
from bayes_prior.cli import main
from bayes_prior.cli.files import reading

COMMAND = "recalibrate a.csv --prevalence 40% --output o.csv"
EXACT = f"{COMMAND} --reference-prevalence 40%"


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("header", "negative", "positive", "option"),
    [
        ("label", "NEGATIVE", "POSITIVE", ""),
        ("result", "LABEL_0", "LABEL_1", ""),
        ("y_pred", "0", "1", ""),
        ("label", "ham", "spam", "--positive spam"),
        ("label", "POSITIVE", "NEGATIVE", "--positive negative"),
    ],
)
def test_confidence_is_rejected_without_the_option_and_converted_with_it(
    header, negative, positive, option, capsys
):
    Path("a.csv").write_text(f"{header},score\n{negative},0.9\n{positive},0.7\n{negative},0.5\n")
    assert main(EXACT.split()) == 2
    assert f"--predicted-column '{header}'" in capsys.readouterr().err
    assert main(f"{EXACT} --predicted-column {header} {option}".split()) == 0
    assert pd.read_csv("o.csv")["probability"].tolist() == pytest.approx([0.1, 0.7, 0.5])


@pytest.mark.parametrize(
    "text",
    [
        "label,score\n1,0.9\n0,0.6\n",
        "sex,score\nF,0.9\nM,0.6\n",
        "label,score\nPOSITIVE,0.9\nPOSITIVE,0.6\n",
        "label,score\nPOSITIVE,0.9\nNEGATIVE,0.6\nNEGATIVE,0.1\n",
    ],
)
def test_ordinary_scores_are_not_rejected(text, monkeypatch):
    monkeypatch.setattr(reading, "BATCH_ROW_COUNT", 2)
    Path("a.csv").write_text(text)
    assert main(EXACT.split()) == 0


@pytest.mark.parametrize(
    ("rows", "option", "expected"),
    [
        ("ham,0.9", "", "--positive"),
        ("ham,0.9\nspam,0.8", "--positive spm", "--positive"),
        ("NEGATIVE,0.9\nNEUTRAL,0.8", "", "--positive"),
        ("NEGATIVE,0.9\nNEGATIVE,0.2", "", "line 3"),
    ],
)
def test_ambiguous_conversion_is_rejected(rows, option, expected, capsys):
    Path("a.csv").write_text(f"label,score\n{rows}\n")
    assert main(f"{EXACT} --predicted-column label {option}".split()) == 2
    assert expected in capsys.readouterr().err


def test_a_reference_is_converted_too():
    rows = bp.example("spam_reference").eval("score = (score * 64) // 1 / 65 + 1 / 130")
    rows.to_csv("a.csv", index=False)
    assert main(f"{COMMAND} --reference a.csv".split()) == 0
    expected, scores = pd.read_csv("o.csv")["probability"], rows["score"]
    predicted = (scores > 0.5).map({True: "spam", False: "ham"})
    rows.assign(score=scores.where(scores > 0.5, 1 - scores), pred=predicted).to_csv("a.csv")
    assert main(f"{COMMAND} --reference a.csv".split()) == 2
    assert main(f"{COMMAND} --reference a.csv --predicted-column pred --positive spam".split()) == 0
    assert pd.read_csv("o.csv")["probability"].tolist() == pytest.approx(
        expected.tolist(), abs=1e-3
    )
