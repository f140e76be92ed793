"""Budgets, and the calendar periods that they count in."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Literal, get_args

from airflow_cloudsched.core.money import Money, from_usd, show
from airflow_cloudsched.errors import BadInput

Period = Literal["total", "day", "week", "month"]
DAY_S = 86_400
MAX_NAME = 200


@dataclass(frozen=True)
class Budget:
    """A named limit in dollars, shared by every DAG and run that gives the same name.

    :param name: what the ledger knows the budget by.
    :param usd: the limit.
    :param per: "total", or a calendar "day", "week" (from Monday) or "month" in UTC.
    """

    name: str
    usd: float | Decimal
    per: Period = "total"

    def __post_init__(self) -> None:
        name = self.name
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise BadInput(f"a budget's name must be printable text; got {name!r}")
        if len(name) > MAX_NAME:
            raise BadInput(f"budget {name[:20]!r}... has a name of over {MAX_NAME} characters")
        if self.per not in get_args(Period):
            raise BadInput(
                f"per of budget {name!r} must be 'total', 'day', 'week' or 'month';"
                f" got {self.per!r}"
            )
        limit_of(self)


def limit_of(budget: Budget) -> Money:
    return from_usd(budget.usd, f"usd of budget {budget.name!r}")


def show_limit(amount: Money, per: Period) -> str:
    return f"{show(amount)} {'in total' if per == 'total' else f'a {per}'}"


def window(per: Period, at: float) -> tuple[float, float]:
    """The start and end of the period that holds the moment `at`."""
    if per == "total":
        return 0.0, datetime.max.replace(tzinfo=UTC).timestamp()
    start = datetime.fromtimestamp(at // DAY_S * DAY_S, UTC)
    if per == "day":
        end = start + timedelta(days=1)
    elif per == "week":
        start -= timedelta(days=start.weekday())
        end = start + timedelta(days=7)
    else:
        start = start.replace(day=1)
        end = (start + timedelta(days=31)).replace(day=1)
    return start.timestamp(), end.timestamp()


def split_by_day(start: float, end: float) -> list[tuple[float, float]]:
    """Cut a stretch of time at each midnight, so that no piece lies in two periods."""
    pieces = []
    while start < end:
        pieces.append((start, min(end, window("day", start)[1])))
        start = pieces[-1][1]
    return pieces


@dataclass(frozen=True)
class Balance:
    """Where one limit stands."""

    label: str  # such as "max_cost ($25.00)"
    limit: Money
    spent: Money
    reserved: Money
    budget: str | None = None  # None for a pool's max_cost
    per: Period = "total"
    promised: Money = 0  # to other runs' spot tasks, so that they can finish on-demand

    @property
    def left(self) -> Money:
        return self.limit - self.spent

    @property
    def free(self) -> Money:
        return self.left - self.reserved


def least_free(balances: Iterable[Balance]) -> Money:
    """What can be reserved from every limit at once."""
    return min(balance.free for balance in balances)
