"""Where every budget stands, for those who only look."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from airflow_cloudsched.core.budget import FOREVER, period
from airflow_cloudsched.core.money import Money
from airflow_cloudsched.core.terms import Period, Terms
from airflow_cloudsched.ledger import budgets, limits
from airflow_cloudsched.ledger.tables import BudgetRow, ChargeRow


@dataclass(frozen=True)
class Standing:
    """A budget under its tightest limit, in the present period or else the nearest one."""

    budget_id: int
    name: str
    pretend: bool
    parent: str | None
    family: tuple[int, ...]  # the budgets whose charges count: this one and its shares
    vms: int
    max_vms: int | None
    spent: Money
    reserved: Money
    limit: Money | None = None  # None once every limit is withdrawn
    left: Money | None = None  # as `Balance.left`; 0 outside its dates
    per: Period = "total"
    timezone: str = "UTC"
    period_starts: float | None = None
    period_ends: float | None = None
    phase: Literal["early", "open", "over"] = "open"
    set_by: str | None = None  # a DAG's id, or `limits.COMMAND`
    terms: Terms | None = None


def standings(session: Session, now: float) -> list[Standing]:
    """Real money first, and each budget before its shares."""
    rows = list(session.scalars(select(BudgetRow)))
    tree = limits.Tree(session)
    rows.sort(key=lambda row: (row.pretend, [tree.names[up] for up in tree.upwards(row.id)[::-1]]))
    return [standing_of(session, tree, row, now) for row in rows]


def standing_of(session: Session, tree: limits.Tree, row: BudgetRow, now: float) -> Standing:
    family = tree.family(row.id)
    parent = None if row.parent_id is None else tree.names[row.parent_id]
    vms = budgets.live_vms(session, family, now), limits.vm_limits(session, [row.id]).get(row.id)
    bare = Standing(row.id, row.name, row.pretend, parent, family, *vms, 0, 0)
    found = [_under(session, bare, cap, now) for cap in budgets.caps_of(session, tree, row.id, now)]
    if found:
        return min(found, key=lambda each: each.left or 0)
    spent, reserved = budgets.spent_and_reserved(session, ChargeRow.budget_id.in_(family), now)
    return replace(bare, spent=spent, reserved=reserved)


def _under(session: Session, bare: Standing, cap: budgets.Cap, now: float) -> Standing:
    terms, balance = cap.terms, budgets.balance_of(session, cap, now)
    start, end = period(terms, max(terms.starts or 0.0, min(now, (terms.ends or FOREVER) - 1e-3)))
    spent = balance.spent
    if balance.phase == "over":
        spent = budgets.committed_between(session, cap.charges, start, end)
    return replace(
        bare,
        spent=spent,
        reserved=balance.reserved,
        limit=terms.amount,
        left=max(0, balance.left),
        per=terms.per,
        timezone=terms.timezone,
        period_starts=start or None,
        period_ends=None if end == FOREVER else end,
        phase=balance.phase,
        set_by=cap.set_by,
        terms=terms,
    )
