from datetime import UTC, datetime

import pytest

from airflow_cloudsched.core.budget import Budget, window
from airflow_cloudsched.errors import BadInput


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("per", "moment", "start", "end"),
    [
        ("day", "2027-03-14 23:59:59.9", "2027-03-14", "2027-03-15"),
        ("week", "2027-01-03 12:00", "2026-12-28", "2027-01-04"),
        ("week", "2027-01-04", "2027-01-04", "2027-01-11"),
        ("month", "2028-02-29 01:00", "2028-02-01", "2028-03-01"),
        ("month", "2027-12-31 23:00", "2027-12-01", "2028-01-01"),
    ],
)
def test_periods_follow_the_utc_calendar(per, moment, start, end):
    assert window(per, at(moment)) == (at(start), at(end))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [((" ", 1), "name"), (("x" * 201, 1), "200"), (("b", -1), "usd"), (("b", 1, "year"), "per")],
)
def test_a_mistake_in_a_budget_is_named(arguments, cause):
    with pytest.raises(BadInput, match=cause):
        Budget(*arguments)
