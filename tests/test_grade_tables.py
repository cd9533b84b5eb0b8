"""Detection of total rows, and inference and validation of the grade order."""

import pandas as pd
import pytest

import bayes_prior as bp
from bayes_prior.inputs.grades import read_history_table, read_ordered_grade_table


def fit_curve(table):
    return bp.Reference.from_grades(table["grade"], table["obligors"], table["defaults"]).curve()


def test_a_total_row_is_not_a_grade():
    table = bp.example("ratings").query("year == 2009")
    total = pd.DataFrame([{**table[["obligors", "defaults"]].sum(), "grade": "Total"}])
    pd.testing.assert_frame_equal(fit_curve(pd.concat([table, total])), fit_curve(table))


@pytest.mark.parametrize(
    "names", ["AAA AA+ AA- A BBB BB+ B CCC/C", "Aaa Aa1 A3 Baa2 Ba1 B2 Caa-C", "R1 R2 R9 R10 R11"]
)
def test_alphabetically_sorted_grades_are_reordered(names):
    table = pd.DataFrame({"grade": names.split(), "obligors": 500}).assign(
        defaults=lambda rows: rows.index
    )
    pivoted = table.sort_values("grade")
    pd.testing.assert_frame_equal(fit_curve(pivoted), fit_curve(table))
    assert read_history_table(pivoted.assign(year=2020)).grades == tuple(names.split())


def test_subtotals_are_not_grades():
    names = ["A", "BBB", "Total investment grade", "BB", "B", "Subtotal", "Overall"]
    result = bp.Reference.from_grades(names, [90, 90, 180, 50, 30, 80, 260], [1, 2, 3, 3, 6, 9, 12])
    assert (result.grades, result.prevalence) == (("A", "BBB", "BB", "B"), 12 / 260)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: bp.Reference.from_grades(["A", "B", "Total"], [10, 10, 20], [1, 2, 9]),
            "9 defaults",
        ),
        (
            lambda: bp.Reference.from_grades(["A", "B", "Investment"], [9, 8, 17], [1, 2, 3]),
            "sum of",
        ),
        (
            lambda: bp.Reference.from_grades([4, 3, 2, 1], [100, 200, 300, 400], [2, 1, 1, 0]),
            "fall",
        ),
        (
            lambda: bp.Reference.from_grades(["A", "B", "Total"], [10, 10, 25], [1, 2, 3]),
            "add to 20",
        ),
        (
            lambda: bp.Reference.from_grades(["C", "B", "A"], [100] * 3, [30, 5, 0]),
            "best grade first",
        ),
        (
            lambda: bp.Reference.from_grades(
                ["good", "poor", "fair", "bad"], [1000] * 4, [0, 60, 2, 300]
            ),
            "poor is listed before fair",
        ),
    ],
)
def test_inconsistent_totals_and_orders_raise_input_error(call, message):
    with pytest.raises(bp.InputError, match=message):
        call()


TOTAL_LOSS_TABLE = pd.DataFrame(
    {
        "grade": ["Pass", "Watch", "Doubtful", "Total loss"],
        "obligors": [1000, 300, 100, 40],
        "defaults": [3, 12, 20, 30],
    }
)
ALPHABETICAL_TABLE = pd.DataFrame(
    {
        "grade": ["Good", "Satisfactory", "Strong", "Watch", "Weak"],
        "obligors": [3000, 2500, 2000, 200, 800],
        "defaults": [12, 35, 2, 30, 40],
    }
)


def insert_row(table, index, *row):
    added = pd.DataFrame([row], columns=table.columns)
    return pd.concat([table[:index], added, table[index:]], ignore_index=True)


@pytest.mark.parametrize(
    "table",
    [
        TOTAL_LOSS_TABLE,
        insert_row(TOTAL_LOSS_TABLE, 4, "Total", 1440, 65),
        insert_row(TOTAL_LOSS_TABLE, 0, "Summe", 1440, 65),
        insert_row(TOTAL_LOSS_TABLE, 2, "Total performing", 1300, 15),
        insert_row(TOTAL_LOSS_TABLE, 4, "Non-performing total", 140, 50),
        insert_row(TOTAL_LOSS_TABLE, 4, "Average", 360, 16),
    ],
)
def test_total_rows_are_identified_by_their_counts(table):
    reference = bp.Reference.from_grades(table["grade"], table["obligors"], table["defaults"])
    assert (reference.grades, reference.prevalence) == (tuple(TOTAL_LOSS_TABLE["grade"]), 65 / 1440)
    history = read_history_table(pd.concat([table.assign(year=2020), table.assign(year=2021)]))
    assert history.obligors.tolist() == [[1000, 300, 100, 40]] * 2
    root = bp.total_odds(reference, table["grade"], counts=table["obligors"]).prevalence
    assert root == pytest.approx(65 / 1440)
    assert (
        bp.validate(TOTAL_LOSS_TABLE.assign(pd=[0.01, 0.04, 0.2, 0.7]), table).portfolio["observed"]
        == 65 / 1440
    )


def test_a_curves_subtotal_is_not_a_grade():
    curve = insert_row(TOTAL_LOSS_TABLE, 2, "Total performing", 1300, 15).assign(
        pd=[0.01, 0.04, 0.02, 0.2, 0.7]
    )
    assert list(bp.validate(curve, curve).grades.index) == list(TOTAL_LOSS_TABLE["grade"])


def test_a_grade_may_be_called_average():
    result = bp.Reference.from_grades(["Good", "Average", "Poor"], [100] * 3, [1, 5, 9])
    assert len(result.grades) == 3


def test_a_pivot_tables_margins_are_not_data():
    ratings = bp.example("ratings").drop(columns="rank").astype({"year": str})
    wide = ratings.pivot_table(["obligors", "defaults"], "year", "grade", "sum", margins=True)
    result = read_history_table(wide.stack(future_stack=True).reset_index())
    assert result.obligors.tolist() == read_history_table(ratings).obligors.tolist()


def test_incorrect_total_raises_in_every_table():
    invalid_table = insert_row(TOTAL_LOSS_TABLE, 4, "Total", 1500, 65)
    reference = bp.Reference.from_grades(*TOTAL_LOSS_TABLE.to_numpy().T)
    with pytest.raises(bp.InputError, match="add to 1,440"):
        bp.total_odds(reference, invalid_table["grade"], counts=invalid_table["obligors"])
    with pytest.raises(bp.InputError, match="add to 1,440"):
        read_history_table(
            pd.concat([TOTAL_LOSS_TABLE.assign(year=2020), invalid_table.assign(year=2021)])
        )
    with pytest.raises(bp.InputError, match="'Kaikki' row is the sum"):
        read_history_table(insert_row(TOTAL_LOSS_TABLE, 0, "Kaikki", 1440, 65).assign(year=2020))


def test_rank_takes_precedence_over_names():
    names, counts = ["A", "B", "BB", "C"], {"obligors": [900] * 4, "defaults": [2, 10, 40, 90]}
    assert bp.Reference.from_grades(names, **counts, rank=[1, 2, 3, 4]).grades == tuple(names)
    table = pd.DataFrame({"year": 2020, "grade": names, **counts})
    assert read_history_table(table.assign(rank=[1, 2, 3, 4])[::-1]).grades == tuple(names)
    for read_unranked in fit_curve, read_history_table:
        with pytest.raises(bp.InputError, match=r"BB is by its name before B.*rank"):
            read_unranked(table)


def test_counts_that_contradict_the_order_need_a_rank():
    for read_unranked in (
        fit_curve,
        lambda table: read_history_table(table.assign(year=2020)).pool_periods(),
    ):
        with pytest.raises(bp.InputError, match=r"contradict the order.*rank"):
            read_unranked(ALPHABETICAL_TABLE)
    result = bp.Reference.from_grades(*ALPHABETICAL_TABLE.to_numpy().T, rank=[2, 3, 1, 5, 4])
    assert result.grades == ("Strong", "Good", "Satisfactory", "Weak", "Watch")


def test_insignificant_inversions_are_accepted(rng):
    names, obligors = ["Strong", "Good", "Fair", "Weak", "Watch"], [400] * 5
    for _ in range(300):
        defaults = rng.binomial(obligors, [0.01, 0.01, 0.02, 0.02, 0.06])
        assert read_ordered_grade_table(names, obligors, defaults, None).grades == tuple(names)
    for _, table in bp.example("ratings").groupby("year"):
        pivoted = table.sort_values("grade")[["grade", "obligors", "defaults"]]
        assert read_ordered_grade_table(*pivoted.to_numpy().T, None).grades == tuple(table["grade"])
