"""Budgets, and the calendar periods that they count in."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import date, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Any, Literal
from zoneinfo import ZoneInfo

from airflow_cloudsched.core.money import Money
from airflow_cloudsched.core.terms import Period, Terms, midnight, read_terms
from airflow_cloudsched.errors import BadInput

DAY_S = 86_400
FOREVER = 253_402_300_800.0  # the year 10000
MAX_NAME = 200
MAX_LEVELS = 5
MAX_THRESHOLDS = 20

Notifier = Callable[[Any], object]


@dataclass(frozen=True)
class Budget:
    """A named limit in dollars, shared by every DAG and run that gives the same name.

    :param name: what the ledger knows the budget by.
    :param usd: the limit.
    :param per: "total", or a calendar "day", "week" (from Monday) or "month".
    :param timezone: of that calendar, and of `starts` and `ends`.
    :param starts: the first day, or the moment, from which it may be spent.
    :param ends: the last day, or the moment, up to which it may be spent.
    :param parent: a larger budget, which also pays for all that this one does.
    :param max_vms: the most VMs at once, across all its runs.
    :param on_exhausted: "fail", or "wait" until there is money.
    :param warn_at: fractions of the limit, such as (0.5, 0.9), at which to warn.
    :param notify: an Airflow notifier, a function of the context, or a list of them, to warn.
    """

    name: str
    usd: float | Decimal
    per: Period = "total"
    _: KW_ONLY
    timezone: str | tzinfo = "UTC"
    starts: date | str | None = None
    ends: date | str | None = None
    parent: Budget | None = None
    max_vms: int | None = None
    on_exhausted: Literal["fail", "wait"] = "fail"
    warn_at: float | Sequence[float] = ()
    # Notifiers have no equality, and their addresses would make a new DAG version at each parse.
    notify: Notifier | Sequence[Notifier] | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        name = self.name
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise BadInput(f"a budget's name must be printable text; got {name!r}")
        if len(name) > MAX_NAME:
            raise BadInput(f"budget {name[:20]!r}... has a name of over {MAX_NAME} characters")
        terms_of(self)
        if self.parent is not None and not isinstance(self.parent, Budget):
            raise BadInput(f"parent of budget {name!r} must be a Budget; got {self.parent!r}")
        names = [each.name for each in lineage(self)]
        if name in names[1:]:
            raise BadInput(f"budget {name!r} cannot be a share of itself")
        if len(names) > MAX_LEVELS:
            raise BadInput(f"budget {name!r} and its parents may be {MAX_LEVELS} levels deep")
        if self.on_exhausted not in ("fail", "wait"):
            raise BadInput(
                f"on_exhausted of budget {name!r} must be 'fail' or 'wait';"
                f" got {self.on_exhausted!r}"
            )
        object.__setattr__(self, "warn_at", thresholds_of(self))
        if not all(callable(each) and not isinstance(each, type) for each in notifiers_of(self)):
            raise BadInput(
                f"notify of budget {name!r} must be a notifier, a function or a list of them"
            )


def terms_of(budget: Budget) -> Terms:
    dates = budget.timezone, budget.starts, budget.ends
    return read_terms(budget.name, budget.usd, budget.per, *dates, budget.max_vms)


def lineage(budget: Budget | None) -> list[Budget]:
    """The budget, its parent, and so on."""
    return [] if budget is None else [budget, *lineage(budget.parent)]


def thresholds_of(budget: Budget) -> tuple[float, ...]:
    given = _listed(budget.warn_at)
    if len(given) > MAX_THRESHOLDS or not all(
        type(each) is not bool and isinstance(each, int | float) and 0 < each <= 1 for each in given
    ):
        raise BadInput(
            f"warn_at of budget {budget.name!r} must be at most {MAX_THRESHOLDS} fractions above 0"
            f" and up to 1, such as (0.5, 0.9); got {budget.warn_at!r}"
        )
    return tuple(sorted(set(map(float, given))))


def notifiers_of(budget: Budget) -> list[Notifier]:
    return _listed(budget.notify)


def _listed(value: object) -> list[Any]:
    if isinstance(value, list | tuple | set):
        return list(value)
    return [] if value is None else [value]


def window(per: Period, at: float, timezone: str = "UTC") -> tuple[float, float]:
    """The start and end of the calendar period that holds the moment `at`."""
    if per == "total":
        return 0.0, FOREVER
    day = datetime.fromtimestamp(math.floor(at), ZoneInfo(timezone)).date()
    if midnight(day + timedelta(days=1), timezone) <= at:  # the clock went back over midnight
        day += timedelta(days=1)
    if per == "day":
        end = day + timedelta(days=1)
    elif per == "week":
        day -= timedelta(days=day.weekday())
        end = day + timedelta(days=7)
    else:
        day = day.replace(day=1)
        end = (day + timedelta(days=31)).replace(day=1)
    return midnight(day, timezone), midnight(end, timezone)


def period(terms: Terms, at: float) -> tuple[float, float]:
    """The window, cut to the limit's dates. All before them is one period, and so is all after."""
    first, last = terms.starts or 0.0, terms.ends or FOREVER
    if (phase := terms.phase(at)) != "open":
        return (0.0, first) if phase == "early" else (last, FOREVER)
    start, end = window(terms.per, at, terms.timezone)
    return max(start, first), min(end, last)


def split_by_day(start: float, end: float) -> list[tuple[float, float]]:
    """Cut a stretch of time at each midnight in UTC."""
    pieces = []
    while start < end:
        pieces.append((start, min(end, window("day", start)[1])))
        start = pieces[-1][1]
    return pieces


@dataclass(frozen=True)
class Balance:
    """Where one limit stands. Outside its dates, it is 0."""

    label: str  # such as "max_cost ($25.00)"
    limit: Money
    spent: Money
    reserved: Money
    budget: str | None = None  # None for a pool's max_cost
    per: Period = "total"
    promised: Money = 0  # to other runs' spot tasks, so that they can finish on-demand
    phase: Literal["early", "open", "over"] = "open"
    by_command: bool = False
    for_late_launches: Money = 0  # the last period paid, but the cloud may bill them in this one

    @property
    def left(self) -> Money:
        return self.limit - self.spent - self.for_late_launches

    @property
    def free(self) -> Money:
        return self.left - self.reserved


def least_free(balances: Iterable[Balance]) -> Money:
    """What can be reserved from every limit at once."""
    return min(balance.free for balance in balances)
