"""The examples in the docs run and print what the docs show, and the links resolve.

A `text` block directly after a `python` or `sh` block is that block's expected standard output.
Words must match exactly, numbers within a tolerance, and `...` matches any text.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODEL_CARDS = sorted(ROOT.glob("models/**/*.md"))

# Seeded draws differ between processors, so printed numbers differ by their Monte Carlo error.
RELATIVE_TOLERANCE = 0.1
LAST_DIGIT_TOLERANCE = 2
NUMBER = r"[-+]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?"
TOKEN = re.compile(rf"\.\.\.|{NUMBER}|[^\W\d]\w*|\S")
BLOCK_SEPARATOR = "<end of block>"


def find_examples(page, language):
    """Return (code, expected output) for each block. The output is empty if none is shown."""
    body = r"((?:(?!```).*\n)*)```"
    return re.findall(
        rf"^```{language}\n{body}(?:\n+```text\n{body})?", page.read_text("utf-8"), re.MULTILINE
    )


def parametrize_pages(language):
    """Select the pages with examples. Model cards run only if they show an output."""
    pages = [page for page in PAGES if find_examples(page, language)]
    pages += [
        card for card in MODEL_CARDS if any(output for _, output in find_examples(card, language))
    ]
    return pytest.mark.parametrize(
        "page", pages, ids=lambda page: page.stem if page in PAGES else f"{page.parent.name}_card"
    )


def match_token(expected, actual):
    """Compare two tokens. Counts, years and other integers have no relative tolerance."""
    if not (re.fullmatch(NUMBER, expected) and re.fullmatch(NUMBER, actual)):
        return expected == actual
    mantissa, _, exponent = expected.partition("e")
    decimal_count = len(mantissa.partition(".")[2])
    tolerance = LAST_DIGIT_TOLERANCE * 10.0 ** (int(exponent or 0) - decimal_count)
    value = float(expected.replace(",", ""))
    if decimal_count or exponent:
        tolerance = max(tolerance, RELATIVE_TOLERANCE * abs(value))
    return abs(float(actual.replace(",", "")) - value) <= tolerance * (1 + 1e-9)


def match_output(expected, actual):
    actual_tokens = TOKEN.findall(actual)
    end = len(actual_tokens)
    offsets = {0}  # Each is a count of actual tokens that the expected tokens so far can match.
    for token in TOKEN.findall(expected):
        if token == "...":
            offsets = set(range(min(offsets), end + 1))
        else:
            offsets = {i + 1 for i in offsets if i < end and match_token(token, actual_tokens[i])}
        if not offsets:
            return False
    return end in offsets


def assert_output_matches(expected, actual):
    if expected:
        assert match_output(expected, actual), f"Expected:\n{expected}\nPrinted:\n{actual}"


@pytest.mark.parametrize(
    ("expected", "actual", "matches"),
    [
        ("PD  2.50%", "PD 2.61%\n", True),
        ("PD 2.50%", "PD 3.50%", False),
        ("PD 2.50%", "Rate 2.50%", False),
        ("p = 0.01", "p = 0.03", True),
        ("slope -0.50", "slope 0.50", False),
        ("1,000 rows", "1,050 rows", False),
        ("PD 2.50%", "PD 2.50% and more", False),
        ("first ... last 1.0", "first\nlast 5.0\nlast 1.0", True),
        ("first ... last", "first second", False),
    ],
)
def test_match_output(expected, actual, matches):
    assert match_output(expected, actual) is matches


def test_find_examples_pairs_only_adjacent_output(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```sh\na\n```\n\nProse.\n\n```text\nb\n```\n```sh\nc\n```\n\n```text\nd\n```\n"
    )
    assert find_examples(page, "sh") == [("a\n", ""), ("c\n", "d\n")]


@parametrize_pages("python")
def test_python_examples(page, tmp_path, monkeypatch, capsys):
    if page in MODEL_CARDS:
        shutil.copytree(page.parent, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for code, expected in find_examples(page, "python"):
        exec(compile(code, str(page), "exec"), namespace)
        assert_output_matches(expected, capsys.readouterr().out)


@parametrize_pages("sh")
def test_shell_examples(page, tmp_path):
    examples = find_examples(page, "sh")
    script = f"echo '{BLOCK_SEPARATOR}'\n".join(code for code, _ in examples)
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    process = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=tmp_path,
        env=os.environ | path,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    for (_, expected), actual in zip(examples, process.stdout.split(BLOCK_SEPARATOR), strict=True):
        assert_output_matches(expected, actual)


@pytest.mark.parametrize(
    "page",
    [*PAGES, *MODEL_CARDS],
    ids=lambda p: f"{p.parent.name}/{p.stem}",
)
def test_links(page):
    for name, heading in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if heading:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert heading in anchors
