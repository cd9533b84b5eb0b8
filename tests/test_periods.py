"""Periods are ordered and spaced by the calendar, or rejected."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayes_prior import InputError
from bayes_prior.inputs.periods import is_selected, order_periods

pytestmark = pytest.mark.usefixtures("_accept_short_chains")


@pytest.mark.parametrize(
    "names",
    [
        [2024, 2021, 2020, 2022],
        ["2024-2", "2023-11", "2023-10", "2023-12"],
        [202402, 202311, 202310, 202312],
        ["2024Q3", "2023Q4", "2023Q3", "2024Q1"],
        ["2024-05-31", "2024-02-29", "2024-01-31", "2024-03-31"],
        list(pd.to_datetime(["2024-05-31", "2024-02-29", "2024-01-31", "2024-03-31"])),
        ["FY2024", "2021.00", "FY 2020", "FY22"],
        ["11", "8", "7", "9"],
        [202416, 202413, 202412, 202414],
        ["2025-W02", "2024-W51", "2024-W50", "2024-W52"],
    ],
)
def test_periods_are_ordered_by_time_with_their_gaps(names):
    order, steps = order_periods(names)
    assert (order.tolist(), steps.tolist()) == ([2, 1, 3, 0], [1, 1, 2])


MONTHS = pd.to_datetime(["2026-03-31", "2025-12-31", "2025-11-30", "2026-01-31"])
FORMS = "%m.%Y %m%Y %d%m%Y %y%m %Y.%m %m%d%Y %Y%m%d"


@pytest.mark.parametrize("kind", [str, float])
@pytest.mark.parametrize("form", FORMS.split())
def test_dates_that_look_like_numbers_follow_the_calendar(form, kind):
    order, steps = order_periods([kind(name) for name in MONTHS.strftime(form)])
    assert (order.tolist(), steps.tolist()) == ([2, 1, 3, 0], [1, 1, 2])


@pytest.mark.parametrize(
    "names",
    [
        *(MONTHS.strftime(f) for f in ["%m/%Y", "%d.%m.%Y", "%m/%d/%y", "%b-%y", "%B %Y", "%YM%m"]),
        MONTHS.to_period("M"),
        pd.period_range("2025-12-15", periods=5, freq="W")[[4, 1, 0, 2]].astype(str),
        ["2026-W12", "2026-W9", "2026-W8", "2026-W10"],
        ["Q3 2026", "Q4 2025", "Q3 2025", "Q1 2026"],
        [20263, 20254, 20253, 20261],
        [2026.01, 2025.1, 2025.09, 2025.11],
        [2.2021, 11.202, 10.202, 12.202],
        [2026.25, 2025.5, 2025.25, 2025.75],
        ["01/03/2026", "01/12/2025", "01/11/2025", "01/01/2026"],
    ],
    ids=lambda names: str(names[0]),
)
def test_other_formats_follow_the_calendar(names):
    order, steps = order_periods(list(names))
    assert (order.tolist(), steps.tolist()) == ([2, 1, 3, 0], [1, 1, 2])


@given(st.integers(-50, 3000), st.integers(3, 60), st.sampled_from([1, 5, 7, 10]))
def test_evenly_spaced_numbers_have_unit_steps(start, count, step):
    order, steps = order_periods(list(range(start, start + count * step, step)))
    assert (order.tolist(), set(steps)) == (list(range(count)), {1})


@pytest.mark.parametrize("names", [["01/02/2026", "02/01/2026"], ["early", "late"], ["1", "01"]])
def test_ambiguous_periods_are_rejected_unless_the_order_is_stated(names):
    with pytest.raises(InputError, match="ordered pandas Categorical"):
        order_periods(names)
    assert order_periods(names, pd.Categorical(names, names[::-1], ordered=True))[0].tolist() == [
        1,
        0,
    ]


def test_a_date_format_without_gaps_is_preferred():
    for names in ["0126", "1125", "1225"], [2601, 2511, 2512], [260131, 251130, 251231]:
        order, steps = order_periods(names)
        assert (order.tolist(), steps.tolist()) == ([1, 2, 0], [1, 1])


IN_2025 = (
    "2025|FY2025|fy 2025|FY25|2025.00|2025,0|2025-12-31|2025-12-31 23:00:00-05:00|31.12.2025|"
    "12/31/2025|01/02/2025|31.12.2025 14:30|20251231|202512|2025Q4|FY2025 Q1|2025-W01|Dec 2025|"
    "Dec-25|31DEC2025|31 Jan 2025|Dec 31, 2025|12/31/25|2025/01/31|31DEC2025:00:00:00"
)


@pytest.mark.parametrize("period", IN_2025.split("|"))
def test_selection_matches_the_parsed_period(period):
    matching = ["2025", "FY2025", "2024..2025", "..2025", "2025..", "2025-01..2025-12-31"]
    assert [is_selected(period, each) for each in matching] == [True] * 6
    assert [is_selected(period, each) for each in ("2024", "..2024", "2026..2030")] == [False] * 3


@pytest.mark.parametrize(
    ("period", "selection", "expected"),
    [
        ("unknown", "2025", None),
        ("46022", "2025", None),
        ("2024/25", "2025", None),
        ("2025", "2025Q1", None),
        ("01/02/2025", "2025-01", None),
        ("31.03.2025", "2025Q1", True),
        ("2024/25", "2024/25", True),
        ("2023/24", "2024/25", False),
        ("stress", "baseline", False),
        ("7", "7", True),
    ],
)
def test_selection_is_undecided_only_for_unparsable_or_ambiguous_periods(
    period, selection, expected
):
    assert is_selected(period, selection) is expected
