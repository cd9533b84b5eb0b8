"""The structure of every report, and the content of a posterior's."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import scipy.stats
from example_results import (
    POSTERIOR_NAMES,
    RESULT_NAMES,
    SEGMENT_NAMES,
    SPAM,
    get_result,
)
from saved_files import load_saved

import bayes_prior as bp
from bayes_prior.plot_data.selection import list_applicable_plots
from bayes_prior.prevalence import priors
from bayes_prior.ratings.cycle_definition import CYCLE_PRIORS
from bayes_prior.report import posterior_tables, tables, write_report
from bayes_prior.results import summary
from bayes_prior.results.formatting import format_percent

pytestmark = pytest.mark.usefixtures("_accept_short_chains")


class Page(HTMLParser):
    """A parsed report. `nodes` has each text node, with its open elements as (tag, id) pairs."""

    def __init__(self, path):
        super().__init__()
        self.source = path.read_text(encoding="utf-8")
        self.tags, self.ids, self.nodes, self._open_elements = [], [], [], []
        self.feed(self.source)
        self.text = " ".join(text for parents, text in self.nodes if parents[-1][0] != "style")

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.ids += [value for name, value in attrs if name == "id"]
        if tag != "meta":
            self._open_elements.append((tag, dict(attrs).get("id")))

    def handle_endtag(self, tag):
        assert self._open_elements.pop()[0] == tag

    def handle_data(self, data):
        if data.strip():
            self.nodes.append((tuple(self._open_elements), " ".join(data.split())))

    def get_texts(self, tag, ancestor_id=None):
        """The text nodes whose parent is a `tag`, optionally inside the element `ancestor_id`."""
        return [
            text
            for parents, text in self.nodes
            if parents[-1][0] == tag and ancestor_id in (None, *(x for _, x in parents))
        ]


def render_page(result, **options):
    with TemporaryDirectory() as directory:
        result.report(path := Path(directory) / "report.html", **options)
        return Page(path)


@cache
def get_page(name):
    return render_page(get_result(name), date="2027-01-01")


@pytest.mark.parametrize("name", RESULT_NAMES)
def test_a_report_is_complete_and_self_contained(name):
    result, page = get_result(name), get_page(name)
    assert not {"script", "link", "img", "iframe", "object"} & set(page.tags)
    assert re.match(r"<!DOCTYPE html>.*default-src 'none'", page.source[:1000], re.DOTALL)
    targets = re.findall(r'(?:href="|src="|url\()([^")]*)', page.source)
    assert len(page.ids) == len(set(page.ids))
    assert set(targets) <= {f"#{element_id}" for element_id in page.ids}
    plots = list_applicable_plots(result)
    assert page.tags.count("svg") == len(plots) - ("periods" in plots)
    assert page.get_texts("h2")[-3:] == ["Model and assumptions", "Limits", "Audit record"]
    assert not re.search(r"\bnan\b", page.source)

    answer_index, verdict_index = map(page.text.index, (result.answer(), result.verdict))
    assert (answer_index < verdict_index) == result.reliable
    for check in result.checks.values():
        assert check.message in page.get_texts("td", f"{check.kind}-checks")
    record, audit = page.text.split("Audit record")[1], result.audit
    for value in [*audit.inputs.values(), *audit.options.values(), *audit.versions.values()]:
        assert value in record
    assert audit.seed is None or f"Seed {audit.seed}" in record


@pytest.mark.parametrize("name", POSTERIOR_NAMES)
def test_a_posterior_has_the_sections_that_apply_to_it(name):
    result, page = get_result(name), get_page(name)
    assert ("assumptions" in page.ids) == (result.reference.origin != "population")
    assert ("drift-prior" in page.ids) == (result.odds == "drifting")
    assert ("label-weights" in page.ids) == (name == "label weights")
    assert {"sensitivity", "prevalence-prior"} <= set(page.ids)
    assert not {"migrated", "extended"} & set(page.ids)
    assert "fixed-odds model" in page.get_texts("p", "computation-checks")[0]


def test_the_stronger_assumptions_are_listed_under_the_answer():
    result, page = get_result("drifting"), get_page("drifting")
    cells = page.get_texts("td", "assumptions")
    estimates = result.total_odds.prevalence, result.total_probability.prevalence
    assert cells[1:4:2] == list(map(format_percent, estimates))
    assert cells[5::3] == [format_percent(fit.median) for fit in (result.estimated, result.fixed)]
    assert page.text.index(result.answer()) < page.text.index(cells[0]) < page.text.index("Reliab")


def test_with_groups_and_classes_they_are_for_the_class_in_the_answer():
    result = get_result("classes by period")  # The periods are of equal size.
    estimates = result.total_odds.prevalence, result.total_probability.prevalence
    expected = [format_percent(x.sel({"class": "cat"}).mean().item()) for x in estimates]
    assert get_page("classes by period").get_texts("td", "assumptions")[1::2] == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [("estimated", "flat"), ("stated prior", "Beta(3, 9)"), ("classes, given", "Dirichlet")],
)
def test_a_stated_prior_is_named(name, expected):
    assert expected in get_page(name).get_texts("p", "prevalence-prior")[0]


def test_an_implied_prior_is_not_called_flat():
    (text,) = get_page("drifting").get_texts("p", "prevalence-prior")
    assert format_percent(get_result("drifting").reference.prevalence) in text
    assert "flat" not in text.lower()


def test_the_priors_are_read_from_the_result_and_the_model(monkeypatch):
    monkeypatch.setattr(priors, "CURVE_SLOPE", (1.0, 0.432))
    drift_prior = bp.DriftPrior(prior_shift_scale=0.1234)
    page = render_page(replace(get_result("periods"), drift_prior=drift_prior))
    values = map(float, page.get_texts("td", "drift-prior")[::2])
    fields = dict(zip(page.get_texts("code", "drift-prior"), values, strict=True))
    assert fields == pytest.approx(asdict(drift_prior))
    assert "0.432" in page.get_texts("p", "other-priors")[0]
    assert set(map(str, CYCLE_PRIORS)) <= set(get_page("forecast").get_texts("td"))


@pytest.mark.parametrize("name", ["given", "periods"])
def test_the_sensitivity_table_is_the_results(name):
    expected = []
    for scenario, row in get_result(name).sensitivity().iterrows():
        expected += [scenario, *map(format_percent, row.dropna())]
    assert get_page(name).get_texts("td", "sensitivity") == expected


def test_the_sensitivity_of_classes_has_a_column_for_each_scenario(monkeypatch):
    result, page = get_result("classes"), get_page("classes")
    medians = result.sensitivity()["median"].xs("cat", level="class").dropna()
    cells = page.get_texts("td", "sensitivity")
    assert cells[: cells.index("dog")] == ["cat", *map(format_percent, medians)]
    monkeypatch.setattr(posterior_tables, "_MAX_SENSITIVITY_CLASSES", 2)
    monkeypatch.setattr(bp.Posterior, "sensitivity", lambda _: pytest.fail("It was called."))
    headings = render_page(result).get_texts("th", "sensitivity")
    assert headings == page.get_texts("th", "sensitivity")[:-2]


@pytest.mark.parametrize("name", ["segments", "periods, fixed", "classes", "classes by period"])
def test_a_report_of_groups_or_classes_does_not_refit(name, monkeypatch):
    result = replace(get_result(name))  # A copy has no cached fits.
    monkeypatch.setattr(summary, "fit_model", lambda *_: pytest.fail("The model was refitted."))
    assert render_page(result, date="2027-01-01").source == get_page(name).source


def test_the_header_names_the_class_that_is_counted():
    assert get_page("given").get_texts("bdi")[0] == "1"
    page = render_page(get_result("given"), positive="$ham$")
    assert page.get_texts("bdi")[0] == "$ham$ (label 1)"
    assert any(text.startswith("“$ham$”, ") for text in page.get_texts("text"))


def test_draws_from_an_extended_model_are_marked():
    result = get_result("fixed")
    assert "extended" in render_page(result.with_draws(result.datatree)).ids


def test_the_printed_command_reproduces_the_result():
    result, (command,) = get_result("given"), get_page("given").get_texts("pre")
    names = {"bp": bp, "scipy": scipy, "reference": result.reference, "new_scores": SPAM["score"]}
    assert eval(command, names).to_dict() == result.to_dict()


def test_markup_in_names_is_escaped_in_tables_and_figures():
    page = get_page("segments")
    assert set(SEGMENT_NAMES[:3]) <= set(page.get_texts("td"))
    expected = {SEGMENT_NAMES[0], SEGMENT_NAMES[2], "</text><script>…/script>"}
    assert expected <= set(page.get_texts("text"))
    assert "$B^$" in get_page("validation").get_texts("text")


def test_a_failing_figure_raises_and_leaves_the_directory_unchanged(tmp_path, monkeypatch):
    def raise_error(*_, **__):
        raise RuntimeError("no figure")

    monkeypatch.setattr(bp.plots, "curve", raise_error)
    (tmp_path / "old.html").write_text("old")
    for name in "old.html", "new.html":
        with pytest.raises(RuntimeError, match="no figure"):
            get_result("calibration").report(tmp_path / name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.html": "old"}


def test_invalid_arguments_raise_input_error(tmp_path):
    with pytest.raises(bp.InputError, match="result is a Reference"):
        write_report(get_result("given").reference, tmp_path / "report.html")
    with pytest.raises(bp.InputError, match="does not exist"):
        get_result("given").report(tmp_path / "absent" / "report.html")


def test_concurrent_reports_equal_sequential_ones():
    names = ["grades", "calibration", "forecast", "validation"]
    expected = [get_page(name).source for name in names]
    with ThreadPoolExecutor(4) as pool:
        pages = pool.map(lambda name: render_page(get_result(name), date="2027-01-01"), names)
    assert [page.source for page in pages] == expected


def test_a_long_table_is_moved_to_the_end_and_truncated(monkeypatch):
    monkeypatch.setattr(tables, "_MAX_ROW_COUNT", 45)
    periods, counts = np.repeat(np.arange(1001, 1051), 2), np.tile([70, 30], 50)
    reference = bp.Reference.from_prevalence(0.5)
    result = bp.estimate(
        reference, [0.1, 0.9] * 50, counts=counts, periods=periods, draws=300, rng=0
    )
    page = render_page(result)
    assert page.get_texts("h2")[-2] == "Full table"
    full_table = page.text.split("Full table")[1].split("Audit record")[0]
    assert re.findall(r"\b10\d\d\b", full_table) == list(map(str, range(1001, 1046)))


def test_a_loaded_result_gives_the_same_file_without_pyplot_or_pymc(tmp_path):
    get_result("segments").save(tmp_path / "saved.nc")
    script = (
        "import sys, bayes_prior as bp; "
        "bp.load('saved.nc').report('report.html', date='2027-01-01'); "
        "assert not {'matplotlib.pyplot', 'pymc'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=120)
    assert Page(tmp_path / "report.html").source == get_page("segments").source


@pytest.mark.parametrize("name", ["posterior", "segments", "classes"])
def test_a_migrated_result_is_marked_and_has_no_current_priors(name):
    page = render_page(result := load_saved(1, name))
    assert result.answer() in page.text
    assert "migrated" in page.ids
    assert not {"prevalence-prior", "drift-prior", "other-priors", "sensitivity"} & set(page.ids)
    assert "DriftPrior" not in page.text
