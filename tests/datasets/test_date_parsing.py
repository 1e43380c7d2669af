"""Parsing the dates of a table, whose day, month and year order may be ambiguous."""

from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from leafscope.core.errors import DatasetError, UsageError
from leafscope.datasets.dates import parse_dates


def parse_cells(*cells, order=None):
    return list(parse_dates({f"line {n}": cell for n, cell in enumerate(cells, 2)}, order).values())


@given(
    st.dates(date(2000, 1, 1), date(2060, 1, 1)),
    st.sampled_from(
        [
            *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%Y-%m-%dT08:30:00Z", "%Y-%m-%d 1:05 PM"),
            *("%d %B %Y", "%b %d, %Y", "%d-%b-%y", "%A, %d %b. %Y", "%d%b%Y", "%Y %b %d"),
        ]
    ),
)
def test_unambiguous_format_needs_no_order(day, date_format):
    assert parse_cells(day.strftime(date_format)) == [day]


@given(
    st.lists(st.dates(date(2000, 1, 1), date(2060, 1, 1)), min_size=1, max_size=3),
    st.sampled_from(
        [
            *(("%d/%m/%Y", "day-first"), ("%d.%m.%y", "day-first"), ("%d-%m-%y", "day-first")),
            *(("%m/%d/%Y", "month-first"), ("%m/%d/%y", "month-first")),
            *(("%y-%m-%d", "year-first"), ("%y/%m/%d", "year-first")),
        ]
    ),
)
def test_dates_are_parsed_correctly_or_rejected(days, style):
    cells = [day.strftime(style[0]) for day in days]
    assert parse_cells(*cells, order=style[1]) == days
    try:
        assert parse_cells(*cells) == days
    except DatasetError as error:
        assert "pass --dates" in str(error) and style[1] in str(error)


def test_one_unambiguous_date_determines_the_order():
    assert parse_cells("01/02/2024", "13/02/2024")[0] == date(2024, 2, 1)
    assert parse_cells("01/02/2024", "02/13/2024")[0] == date(2024, 1, 2)
    assert parse_cells("45413") == [date(2024, 5, 1)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2024-02-20", "01/02/2024"], "line 3: '01/02/2024' could be 2024-01-02 or 2024-02-01"),
        (["13/02/2024", "02/14/2024"], "line 3.*another order"),
        (["31/02/2024"], "not a date"),
        (["5 May"], "not a date"),
    ],
)
def test_invalid_or_ambiguous_date_error_names_the_line(cells, message):
    with pytest.raises(DatasetError, match=message):
        parse_cells(*cells)


def test_unknown_order_is_rejected():
    with pytest.raises(UsageError, match="day-first"):
        parse_cells("2024-01-01", order="european")
