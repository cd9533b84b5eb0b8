"""The plots draw the numbers that the results report, checked against direct formulas."""

from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from example_results import (
    DEFAULTS,
    GRADES,
    NO_SCORE,
    OBLIGORS,
    PROFILE,
    RESULT_NAMES,
    SEGMENT_NAMES,
    SPAM,
    SPAM_GRADE_INDICES,
    SPAM_LABELS,
    build_segment_rows,
    get_result,
)
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from samples import draw_binormal
from scipy import stats
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

import bayes_prior as bp
from bayes_prior.plot_data.selection import list_applicable_plots
from bayes_prior.results.axis import Axis
from bayes_prior.results.distribution import Distribution

pytestmark = pytest.mark.usefixtures("_accept_short_chains")


def draw_plot(name, result, **options):
    figure = Figure(figsize=(6.8, 4), layout="constrained")
    FigureCanvasAgg(figure)
    ax = figure.add_subplot()
    assert getattr(bp.plots, name)(result, ax, **options) is ax
    return ax


def get_line(ax, label):
    (artist,) = (x for x in ax.lines if x.get_label().startswith(label))
    return np.asarray(artist.get_xydata(), dtype=float).T


def get_band(ax):
    """The low and high ends of the shaded band at each distinct x."""
    corners = pd.DataFrame(ax.collections[0].get_paths()[0].vertices)
    return corners.groupby(0)[1].agg(["min", "max"]).to_numpy().T


def get_steps(ax, label):
    (artist,) = (x for x in ax.patches if x.get_label().startswith(label))
    return artist.get_data()


def compute_spam_odds():
    scores = SPAM["score"].to_numpy()
    with np.errstate(divide="ignore"):
        return (1 - scores) / scores * 0.39 / 0.61


def test_posterior_density_is_likelihood_times_prior_of_every_row():
    ax = draw_plot("posterior", get_result("given"))
    shares, heights = get_line(ax, "Fixed odds")
    logs = np.log(shares[:, None] + (1 - shares[:, None]) * compute_spam_odds()).sum(axis=1)
    expected = np.exp(logs - logs.max()) * stats.beta(2, 9).pdf(shares)
    expected /= np.trapezoid(expected, shares)
    np.testing.assert_allclose(heights, expected, atol=0.01 * expected.max())
    shares, heights = get_line(ax, "Prior")
    np.testing.assert_allclose(heights, stats.beta(2, 9).pdf(shares), rtol=1e-3)
    assert get_line(ax, "Total probability")[0] == pytest.approx(SPAM["score"].mean())
    assert get_line(ax, "Total odds")[0] == get_result("given").total_odds.prevalence
    assert get_line(ax, "Reference")[0] == 0.39


@pytest.mark.parametrize(
    ("name", "group"), [("drifting", None), ("periods", 2003), ("classes", "dog")]
)
def test_density_has_the_mass_and_mean_of_the_draws(name, group):
    result = get_result(name)
    shares, heights = get_line(
        draw_plot("posterior", result, group=group), result.odds.capitalize()
    )
    draws = result.prevalence.draws[:, result.axis.labels.index(group) if group else 0]
    # The far tails of drift are off the scale.
    visible = draws[(shares[0] <= draws) & (draws <= shares[-1])]
    assert len(visible) > 0.97 * len(draws)
    mass = heights.sum() * (shares[1] - shares[0])
    assert mass == pytest.approx(len(visible) / len(draws), abs=0.002)
    assert np.average(shares, weights=heights) == pytest.approx(
        visible.mean(), abs=visible.std() / 8
    )


def test_a_distant_point_estimate_is_marked_as_off_the_scale():
    result = bp.estimate(
        bp.Reference.from_prevalence(0.5), [0.1, 0.9], counts=[8e7, 2e7], method="quadrature"
    )
    ax = draw_plot("posterior", result)
    assert np.ptp(ax.get_xlim()) < 0.001
    assert "Reference p₀ 50.0% →" in ax.get_legend_handles_labels()[1]


def test_each_interval_is_aligned_with_its_label():
    result = get_result("classes")
    ax = draw_plot("posterior", result)
    labels = [label.get_text() for label in ax.get_yticklabels()]
    ends = get_line(ax, "Drifting odds")[0].reshape(-1, 3)[:, :2].T
    np.testing.assert_allclose(ends, [end.sel({"class": labels}) for end in result.interval()])


def test_hundreds_of_intervals_are_all_drawn_and_their_labels_do_not_overlap(rng):
    axis, result = Axis("class", tuple(f"class {n}" for n in range(300))), get_result("classes")
    draws = rng.dirichlet(np.arange(1, 301), 50)
    ax = draw_plot("posterior", replace(result, prevalence=Distribution(draws, axis)))
    np.testing.assert_allclose(get_line(ax, "Median")[0], np.sort(np.median(draws, axis=0))[::-1])
    assert_no_label_overlaps(ax)


def test_total_odds_function_is_lemma_4_1_on_every_row():
    ax = draw_plot("total_odds", get_result("given"))
    shares, values = get_line(ax, "F(p)")
    is_interior = (shares > 1e-3) & (shares < 0.999)
    expected = (1 / (shares[:, None] + (1 - shares[:, None]) * compute_spam_odds())).mean(axis=1)
    np.testing.assert_allclose(values[is_interior], expected[is_interior], rtol=1e-6)
    root = get_line(ax, "Root")[0]
    assert np.mean(1 / (root + (1 - root) * compute_spam_odds())) == pytest.approx(1)


def test_without_a_root_the_function_stays_on_one_side():
    ax = draw_plot("total_odds", get_result("no root"))
    assert (get_line(ax, "F(p)")[1] < 1).all()
    assert ax.get_title("left") == "No root, as F stays below 1"


@pytest.mark.parametrize("name", ["grades", "calibration"])
def test_curve_is_what_recalibrate_gives_and_rates_follow_bayes_rule(name):
    result = get_result(name)
    ax, table = draw_plot("curve", result), result.recalibrate(GRADES)
    np.testing.assert_allclose(get_line(ax, "PD")[1], table["probability"])
    np.testing.assert_allclose(get_band(ax), table[["low", "high"]].T)
    shift = logit(get_line(ax, "PD")[1]) - logit(result.reference.curve()["probability"].to_numpy())
    reweighted = expit(logit(DEFAULTS / OBLIGORS) + shift)
    np.testing.assert_allclose(get_line(ax, "Reference's rates"), [[1, 2, 3], reweighted[1:]])
    assert get_line(ax, "None observed")[0].tolist() == [0]
    assert ax.get_yscale() == "log"


@pytest.mark.parametrize(
    ("name", "group"),
    [
        ("drifting", None),
        ("given", None),
        ("given calibration", None),
        ("segments", SEGMENT_NAMES[1]),
    ],
)
def test_the_curve_above_a_tick_is_the_probability_of_that_score(name, group):
    ax = draw_plot("curve", get_result(name), group=group)
    scores = [float(label.get_text()) for label in ax.get_xticklabels()]
    table = get_result(name).recalibrate(scores, by=group and [group] * len(scores))
    drawn = np.interp(ax.get_xticks(), *get_line(ax, "Recalibrated"))
    # A tick's label is rounded, which can move its score into the next cell.
    np.testing.assert_allclose(drawn, table["probability"], rtol=0.1)


def test_validation_shows_the_outcomes_with_jeffreys_intervals():
    ax = draw_plot("curve", get_result("validation"))
    np.testing.assert_allclose(get_line(ax, "Outcomes")[1], [2 / 750, 30 / 700, 40 / 150])
    last = ax.collections[0].get_segments()[-1][:, 1]
    np.testing.assert_allclose(last, stats.beta(40.5, 110.5).interval(0.95))


def test_mixture_is_the_references_classes_at_the_median():
    ax, share = draw_plot("mixture", get_result("grades")), get_result("grades").median
    positive = share * DEFAULTS / DEFAULTS.sum()
    negative = (1 - share) * (OBLIGORS - DEFAULTS) / (OBLIGORS - DEFAULTS).sum()
    np.testing.assert_allclose(get_steps(ax, "Defaults").values, positive)
    np.testing.assert_allclose(get_steps(ax, "Fitted").values, positive + negative)
    np.testing.assert_allclose(get_line(ax, "Population")[1], PROFILE / PROFILE.sum())


def test_mixture_of_given_odds_is_equation_2_5():
    result, odds = get_result("given"), compute_spam_odds()
    cells = result.get_group_rows(0).locate_cells(SPAM["score"].to_numpy())
    mass = result.median / (result.median + (1 - result.median) * odds) / len(odds)
    drawn = get_steps(draw_plot("mixture", result), "Positive")
    np.testing.assert_allclose(drawn.values, np.bincount(cells, mass), rtol=1e-5)


def test_pooled_aucs_match_scikit_learn():
    result, (labelled, new) = get_result("segments"), build_segment_rows()
    share = labelled["by"].map(result.median.to_series())
    weights = labelled["by"].map(new["by"].value_counts()) * share.where(
        labelled["label"], 1 - share
    )
    weights /= labelled.groupby(["by", "label"])["score"].transform("size")
    sums = pd.DataFrame({"mass": weights, "moment": weights * labelled["score"]})
    sums = sums.groupby(labelled["by"]).transform("sum")
    rankings = {
        "Raw score": labelled["score"],
        "Mean-scaled score": labelled["score"] * sums["mass"] / sums["moment"],
        "ROC slope": result.reference.roc_slope(labelled["score"], by=labelled["by"]),
        "Recalibrated": result.recalibrate(labelled["score"], by=labelled["by"])["probability"],
    }
    ax = draw_plot("pooled_roc", result)
    for (name, values), label in zip(rankings.items(), ax.get_legend().texts, strict=True):
        expected = roc_auc_score(labelled["label"], values, sample_weight=weights)
        false_positive_rates, true_positive_rates = get_line(ax, name)
        assert np.trapezoid(true_positive_rates, false_positive_rates) == pytest.approx(
            expected, abs=2e-4
        )
        assert label.get_text().endswith(f"AUC {expected:.3f}")


def test_periods_show_the_band_and_the_separate_estimates():
    ax = draw_plot("periods", result := get_result("periods"))
    np.testing.assert_allclose(get_line(ax, "Median")[1], result.median)
    np.testing.assert_allclose(get_band(ax), result.interval())
    np.testing.assert_allclose(get_line(ax, "Each period")[1], result.total_odds.prevalence)


def test_forecast_follows_the_history():
    ax = draw_plot("forecast", result := get_result("forecast"))
    years = bp.example("ratings").query("year < 2009").groupby("year")
    np.testing.assert_allclose(
        get_line(ax, "History")[1], years["defaults"].sum() / years["obligors"].sum()
    )
    np.testing.assert_allclose(get_line(ax, "95%"), [[9, 9], result.interval()])
    assert get_line(ax, "Total odds")[1] == result.total_odds
    assert get_line(ax, "Total probability")[1] == result.total_probability


def test_backtest_draws_each_method_against_the_outcome():
    ax = draw_plot("backtest", get_result("backtest"))
    np.testing.assert_allclose(get_line(ax, "Outcome")[1], [0.012, 0.07])
    np.testing.assert_allclose(get_line(ax, "Total odds")[1], [0.02, 0.05])
    ends = [bar.get_bbox().intervaly for bar in ax.patches]
    np.testing.assert_allclose(ends, [[0.005, 0.02], [0.035, 0.05]])


def assert_no_label_overlaps(ax):
    """No label leaves the figure or touches another."""
    ax.figure.draw_without_rendering()
    texts = [ax._left_title, ax.xaxis.label, ax.yaxis.label, *ax.get_legend().texts]
    for axis in ax.xaxis, ax.yaxis:
        low, high = sorted(axis.get_view_interval())
        ticks = zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=True)
        texts += [label for tick, label in ticks if low <= tick <= high]
    boxes = [(text, text.get_window_extent()) for text in texts if text.get_text()]
    for index, (text, box) in enumerate(boxes):
        assert all(ax.figure.bbox.padded(1).contains(*corner) for corner in box.corners()), text
        assert not box.padded(-1).count_overlaps([other for _, other in boxes[:index]]), text


@pytest.mark.parametrize("name", RESULT_NAMES)
def test_every_plot_is_drawn_without_overlaps_or_lists_the_applicable_plots(name):
    result, settings = get_result(name), dict(matplotlib.rcParams.copy())
    applicable = list_applicable_plots(result)
    for plot in bp.plots.__all__:
        if plot in applicable:
            assert_no_label_overlaps(draw_plot(plot, result))
        else:
            with pytest.raises(bp.InputError, match=", ".join(applicable)):
                draw_plot(plot, result)
    assert dict(matplotlib.rcParams.copy()) == settings


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("drifting", "posterior curve mixture total_odds"),
        ("no reference", "posterior curve"),
        ("all labelled", "posterior curve"),
        ("segments", "posterior curve mixture total_odds pooled_roc rank_segments"),
        ("periods", "posterior curve mixture total_odds periods changes"),
        ("classes, given", "posterior mixture"),
        ("classes by period", "posterior curve mixture periods changes"),
    ],
)
def test_the_applicable_plots_are_the_documented_ones(name, expected):
    assert set(list_applicable_plots(get_result(name))) == set(expected.split())


@pytest.mark.parametrize("name", ["isolated", "isolated calibration"])
def test_an_isolated_score_is_drawn_apart_from_the_curve(name):
    ax, expected = draw_plot("curve", get_result(name)), get_result(name).recalibrate([NO_SCORE])
    (x,), probabilities = get_line(ax, "Isolated")
    np.testing.assert_allclose(probabilities, expected["probability"])
    np.testing.assert_allclose(ax.patches[0].get_bbox().intervaly, expected.iloc[0, 1:])
    curve_x, curve = get_line(ax, "Recalibrated")
    assert curve_x.max() < x
    assert (np.diff(curve) >= 0).all()
    assert (ax.get_xticks()[-1], ax.get_xticklabels()[-1].get_text()) == (x, "9999")
    assert get_line(ax, "Reference's rates")[0, -1] == pytest.approx(x)


def test_an_isolated_score_has_its_own_cell_in_the_mixture():
    ax = draw_plot("mixture", get_result("isolated"))
    assert ax.get_xticklabels()[-1].get_text() == "9999"
    assert get_line(ax, "Population")[1, -1] == pytest.approx(0.2)


@pytest.mark.parametrize("name", ["labels", "given, labels", "no reference"])
def test_the_band_of_a_labelled_curve_matches_recalibrate(name):
    ax = draw_plot("curve", result := get_result(name))
    table = result.recalibrate([float(label.get_text()) for label in ax.get_xticklabels()])
    x, centre = get_line(ax, "Recalibrated")
    ends = (np.interp(ax.get_xticks(), np.unique(x), end) for end in get_band(ax))
    drawn = [np.interp(ax.get_xticks(), x, centre), *ends]
    # A tick's label is rounded, which can move its score into the next cell.
    np.testing.assert_allclose(drawn, table.T, rtol=0.1, atol=1e-4)


def test_the_dots_of_a_labelled_curve_are_the_labels_rates():
    drawn = get_line(draw_plot("curve", get_result("grades, labels")), "Labelled rows")
    expected = [[0, 1, 2], SPAM_LABELS.groupby(SPAM_GRADE_INDICES).mean()]
    np.testing.assert_allclose(drawn, expected)


def test_labels_do_not_change_the_total_odds_function():
    names = "given", "given, labels"
    without, with_labels = (get_line(draw_plot("total_odds", get_result(x)), "F(p)") for x in names)
    np.testing.assert_allclose(with_labels, without, rtol=1e-6)


@pytest.mark.parametrize("name", ["drifting", "periods"])
def test_an_implied_or_hierarchical_prior_is_not_drawn(name):
    ax = draw_plot("posterior", get_result(name), group=2003 if name == "periods" else None)
    assert "Prior" not in ax.get_legend_handles_labels()[1]


def test_a_class_in_groups_is_selected_by_a_pair_or_over_all_rows():
    result = get_result("classes by segment, labels")
    ax = draw_plot("posterior", result, group=("south", "owl"))
    ends = [end.sel({"segment": "south", "class": "owl"}) for end in result.interval()]
    np.testing.assert_allclose(ax.collections[0].get_datalim(ax.transData).intervalx, ends)
    mixture = get_steps(draw_plot("mixture", result, group="owl"), "This class")
    median = result.total.median.sel({"class": "owl"}).item()
    assert mixture.values.sum() == pytest.approx(median, rel=0.02)
    ax = draw_plot("curve", result, group="owl")
    curve, rates = get_line(ax, "Recalibrated"), get_line(ax, "Reference's rates")
    np.testing.assert_allclose(np.interp(rates[0], *curve), rates[1], atol=0.15)


def test_a_series_is_selected_by_segment_or_class():
    result = get_result("segments and periods, labels")
    medians = get_line(draw_plot("periods", result, segment="south"), "Median")[1]
    np.testing.assert_allclose(medians, result.median.sel(segment="south"))
    result = get_result("classes by period")
    ax = draw_plot("changes", result, classes=["owl"])
    expected = 100 * result.changes().xs("owl", level="class")
    np.testing.assert_allclose(get_line(ax, "Class owl")[1], expected["median"])
    ends = [bar.get_bbox().intervaly for bar in ax.patches]
    np.testing.assert_allclose(ends, expected[["low", "high"]])


def test_the_default_group_is_the_last_period_of_the_largest_segment():
    ax = draw_plot("curve", get_result("segments and periods, labels"))
    assert ax.get_title("left").endswith("north, 2008")


def test_a_rare_class_is_visible():
    rng = np.random.default_rng(0)
    reference = bp.Reference.from_scores(*draw_binormal(rng, 100_000, 0.001, 3))
    scores = draw_binormal(rng, 100_000, 0.001, 3)[0]
    result = bp.estimate(reference, scores, odds="fixed", method="quadrature", rng=0)
    ax = draw_plot("mixture", result)
    height = get_steps(ax, "Positive").values.max()
    assert 0.2 < (ax.transData - ax.transAxes).transform([0, height])[1] < 0.8
    assert 1e-6 < draw_plot("curve", result).get_ylim()[0] < 1e-4


@pytest.mark.parametrize("group", SEGMENT_NAMES)
def test_markup_in_names_is_drawn_as_text(group):
    ax = draw_plot("total_odds", get_result("segments"), group=group)
    assert_no_label_overlaps(ax)
    assert group[:8] in ax.get_title("left") or not group.isascii()


def test_invalid_arguments_raise_input_error():
    with pytest.raises(bp.InputError, match="Unknown period: 1999"):
        draw_plot("curve", get_result("periods"), group=1999)
    with pytest.raises(bp.InputError, match="group is 'north'"):
        draw_plot("curve", get_result("drifting"), group="north")
    with pytest.raises(bp.InputError, match="result is a Reference"):
        draw_plot("curve", get_result("drifting").reference)


def test_without_axes_a_new_figure_is_created():
    ax = bp.plots.posterior(get_result("segments"))
    assert ax.figure is pyplot.gcf()
    assert_no_label_overlaps(ax)
    pyplot.close(ax.figure)
