"""Parses a column of free-form dates, and rejects an ambiguous day and month order."""

import calendar
import re
from collections.abc import Mapping
from datetime import date, timedelta

from leafscope.core.errors import DatasetError, UsageError

DATE_ORDERS = {"day-first": "dmy", "month-first": "mdy", "year-first": "ymd"}

_TIME = re.compile(r"[t\s,]+\d{1,2}:\d\d(:\d\d([.,]\d+)?)?\s*([ap]\.?m\.?)?\s*(z|[+-][\d:]+)?$")
_MONTHS = [name.lower() for name in calendar.month_name[1:]]
_WEEKDAYS = [name.lower() for name in calendar.day_name]
_IGNORED_TOKENS = {"st", "nd", "rd", "th", "of"}
_SPREADSHEET_EPOCH = date(1899, 12, 30)
_VALID_YEARS = range(1950, 2100)


def parse_dates(cells: Mapping[str, str], order: str | None = None) -> dict[str, date]:
    """Parse dates that share one field order, so that one unambiguous cell resolves the rest.

    Args:
        cells: The text of each cell, by its location in the table.
        order: A key of `DATE_ORDERS`, or None to infer the order.

    Returns:
        The dates by location.

    Raises:
        UsageError: `order` is unknown.
        DatasetError: A cell is not a date, contradicts the order, or is ambiguous.
    """
    if order not in (None, *DATE_ORDERS):
        raise UsageError(f"--dates is one of {', '.join(DATE_ORDERS)}, not '{order}'")
    orders = [order] if order else list(DATE_ORDERS)
    candidates = {location: _parse_in_each_order(text) for location, text in cells.items()}
    for location, dates in candidates.items():
        subject = f"{location}: '{cells[location]}'"
        if not dates:
            raise DatasetError(f"{subject} is not a date; write it as 2024-05-31")
        if not (orders := [name for name in orders if name in dates]):
            reference = f"--dates {order}" if order else "the dates above it"
            raise DatasetError(f"{subject} has day and month in another order than {reference}")
    for location, dates in candidates.items():
        if len(alternatives := sorted({str(dates[name]) for name in orders})) > 1:
            message = f"'{cells[location]}' could be {' or '.join(alternatives)}"
            raise DatasetError(f"{location}: {message}; pass --dates {' or '.join(orders)}")
    return {location: dates[orders[0]] for location, dates in candidates.items()}


def _parse_in_each_order(text: str) -> dict[str, date]:
    """Return the date that `text` denotes under each of `DATE_ORDERS` in which it is valid."""
    text = _TIME.sub("", text.strip().lstrip("'").lower())
    if re.fullmatch(r"[2-6]\d{4}([.,]\d+)?", text):
        return dict.fromkeys(DATE_ORDERS, _SPREADSHEET_EPOCH + timedelta(int(text[:5])))
    if re.fullmatch(r"\d{8}", text):
        text = f"{text[:4]}-{text[4:6]}-{text[6:]}"
    tokens = re.findall(r"[0-9]+|[^\W\d_]+", text)
    tokens = [t for t in tokens if t not in _IGNORED_TOKENS and not _match_prefix(_WEEKDAYS, t)]
    if len(tokens) != 3:
        return {}
    dates = {
        order: value
        for order, fields in DATE_ORDERS.items()
        if (value := _create_date(dict(zip(fields, tokens, strict=True))))
    }
    has_month_name = not "".join(tokens).isdigit()
    if has_month_name and len(tokens[0]) < 4:
        dates.pop("year-first", None)  # Spreadsheets write 5 May 2024 as 05-May-24.
    # A leading four-digit year or a month name does not constrain the order of other cells.
    fits_any_order = (has_month_name or len(tokens[0]) == 4) and len(dates) == 1
    return dict.fromkeys(DATE_ORDERS, *dates.values()) if fits_any_order else dates


def _create_date(fields: Mapping[str, str]) -> date | None:
    """Return the date for the tokens under the keys `y`, `m` and `d`, or None if it is invalid."""
    try:
        year = int(fields["y"]) + {2: 2000, 4: 0}.get(len(fields["y"]), 10_000)
        month = _match_prefix(_MONTHS, fields["m"]) or int(fields["m"])
        return date(year, month, int(fields["d"])) if year in _VALID_YEARS else None
    except (ValueError, OverflowError):
        return None


def _match_prefix(names: list[str], token: str) -> int | None:
    """Return the 1-based index of the name that `token`, of three letters or more, abbreviates."""
    matches = (index for index, name in enumerate(names, 1) if name.startswith(token))
    return next(matches, None) if len(token) >= 3 else None
