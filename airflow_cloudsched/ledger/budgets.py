"""Read where limits stand."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sqlalchemy import ColumnElement, Double, Executable, bindparam, func, null, select, union_all
from sqlalchemy.orm import Session, aliased

from airflow_cloudsched.core.budget import DAY_S, FOREVER, Balance, period
from airflow_cloudsched.core.money import Money, show
from airflow_cloudsched.core.terms import Terms
from airflow_cloudsched.ledger import edges, limits
from airflow_cloudsched.ledger.tables import LIVE, ChargeRow, PoolRow, PoolSiteRow, VMRow

_KEPT = 128
_HOLDERS = select(PoolRow.id, PoolRow.held).where(
    PoolRow.budget_id.in_(bindparam("family")),
    PoolRow.state == "open",
    PoolRow.held_until > bindparam("now"),
)


@dataclass(frozen=True)
class Cap:
    """One limit, and the charges that count against it."""

    label: str
    terms: Terms
    charges: ColumnElement[bool]
    budget: str | None = None
    budget_id: int | None = None
    set_by: str | None = None
    held: Money = 0  # by other pools, beyond their leases
    promised: Money = 0  # to them, with those leases


# A condition stays the same object, so that the statements that are built on it can be kept.
@lru_cache(maxsize=_KEPT)
def of_pool(pool_id: str) -> ColumnElement[bool]:
    return ChargeRow.pool_id == pool_id


@lru_cache(maxsize=_KEPT)
def _of_family(family: tuple[int, ...]) -> ColumnElement[bool]:
    return ChargeRow.budget_id.in_(family)


def caps(session: Session, pool: PoolRow, budget_id: int | None, now: float) -> Iterator[Cap]:
    """The pool's max_cost, and the limits of the budget and its parents."""
    if pool.max_cost is not None:
        label = f"max_cost ({show(pool.max_cost)})"
        yield Cap(label, Terms(pool.max_cost), of_pool(pool.id))
    if budget_id is not None:
        tree = limits.Tree(session)
        for each in tree.upwards(budget_id):
            yield from caps_of(session, tree, each, now, pool)


def caps_of(
    session: Session, tree: limits.Tree, budget_id: int, now: float, pool: PoolRow | None = None
) -> Iterator[Cap]:
    """One budget's lowest limit for each kind of period, as `pool` sees it."""
    name, family = tree.names[budget_id], tree.family(budget_id)
    holders = session.execute(_HOLDERS, {"family": family, "now": now})
    others = [row for row in holders if pool is None or row.id != pool.id]
    promised = sum(held for _, held in others)
    # A holder's own leases are part of its hold, so a refunded one goes back into it.
    held = sum(
        max(0, amount - spent_and_reserved(session, of_pool(other), now)[1])
        for other, amount in others
    )
    lowest = {
        (each.terms.per, each.terms.timezone, each.terms.starts, each.terms.ends): each
        for each in reversed(limits.in_force(session, budget_id))
    }
    for limit in lowest.values():
        whose = "" if pool and limit.dag_id == pool.dag_id else f", set by DAG {limit.dag_id!r}"
        if limit.dag_id == limits.COMMAND:
            whose = ", set by command"
        label, charges = f"budget {name!r} ({limit.terms}{whose})", _of_family(family)
        yield Cap(label, limit.terms, charges, name, budget_id, limit.dag_id, held, promised)


def committed(session: Session, charges: ColumnElement[bool]) -> Money:
    """Spent and reserved together."""
    return int(session.scalar(select(func.sum(ChargeRow.amount)).where(charges)) or 0)


def committed_between(
    session: Session, charges: ColumnElement[bool], start: float, end: float
) -> Money:
    """A charge that lies across `start` or `end` counts for its part between them."""
    total = 0
    found: Iterable[Any] = session.execute(_between(charges), {"start": start, "end": end})
    for amount, per_hour, starts, ends in found:
        if starts is None:
            total += int(amount or 0)
        else:
            counted = int(amount) if starts >= start else 0
            total += part_between(int(amount), per_hour, starts, ends, start, end) - counted
    return total


@lru_cache(maxsize=_KEPT)
def _between(charges: ColumnElement[bool]) -> Executable:
    """In one statement, since another transaction may settle a charge between two."""
    start, end = bindparam("start", type_=Double), bindparam("end", type_=Double)
    inside = select(func.sum(ChargeRow.amount), null(), null(), null()).where(
        charges, ChargeRow.starts >= start, ChargeRow.starts < end
    )
    rows = select(ChargeRow.amount, ChargeRow.per_hour, ChargeRow.starts, ChargeRow.ends)
    across = [
        rows.where(
            charges, ChargeRow.starts.between(edge - DAY_S, edge), ChargeRow.ends > edge
        ).where(ChargeRow.starts < edge)
        for edge in (start, end)
    ]
    across[1] = across[1].where(ChargeRow.starts >= start)
    return union_all(*across, inside)


def part_between(
    amount: Money, per_hour: Money, starts: float, ends: float, start: float, end: float
) -> Money:
    """Of one charge. The parts add up exactly, and a renewal changes none that is past."""

    def until(at: float) -> Money:
        microseconds = max(0, round((at - starts) * 10**6))
        return amount if at >= ends else min(amount, per_hour * microseconds // (3600 * 10**6))

    return until(end) - until(start)


def spent_and_reserved(
    session: Session, charges: ColumnElement[bool], now: float
) -> tuple[Money, Money]:
    """The part of a lease that lies in the past counts as spent."""
    reserved = sum(amount for _, amount in _ahead(session, charges, now))
    return committed(session, charges) - reserved, reserved


def spent_by_vm(session: Session, pool_id: str, now: float) -> dict[str | None, Money]:
    """What is not for a VM is under None."""
    its = of_pool(pool_id)
    sums = select(ChargeRow.vm_id, func.sum(ChargeRow.amount)).where(its).group_by(ChargeRow.vm_id)
    spent = {vm_id: int(amount) for vm_id, amount in session.execute(sums)}
    for vm_id, amount in _ahead(session, its, now):
        spent[vm_id] = spent.get(vm_id, amount) - amount
    return spent


def _ahead(
    session: Session, charges: ColumnElement[bool], now: float, until: float = FOREVER
) -> Iterator[tuple[str | None, Money]]:
    for vm_id, amount, per_hour, starts, ends in session.execute(_leases(charges), {"now": now}):
        beyond = part_between(amount, per_hour, starts, ends, until, FOREVER)
        yield vm_id, max(0, int(amount * min(1.0, (ends - now) / (ends - starts))) - beyond)


@lru_cache(maxsize=_KEPT)
def _leases(charges: ColumnElement[bool]) -> Executable:
    now = bindparam("now", type_=Double)
    return select(
        ChargeRow.vm_id, ChargeRow.amount, ChargeRow.per_hour, ChargeRow.starts, ChargeRow.ends
    ).where(
        charges, ChargeRow.state == "reserved", ChargeRow.starts > now - DAY_S, ChargeRow.ends > now
    )


def balance_of(session: Session, cap: Cap, now: float) -> Balance:
    terms, phase, by_command = cap.terms, cap.terms.phase(now), cap.set_by == limits.COMMAND
    if phase != "open":
        return Balance(cap.label, 0, 0, 0, cap.budget, terms.per, 0, phase, by_command)
    start, end = period(terms, now)
    end += edges.CLOCK_S
    reserved = sum(amount for _, amount in _ahead(session, cap.charges, now, end))
    spent = max(0, committed_between(session, cap.charges, start, end) - reserved)
    return Balance(
        cap.label,
        terms.amount,
        spent,
        reserved + cap.held,
        cap.budget,
        terms.per,
        cap.promised,
        phase,
        by_command,
        for_late_launches(session, cap, start),
    )


def for_late_launches(session: Session, cap: Cap, start: float) -> Money:
    """What the period from `start` keeps for launches of the one before it."""
    return 0 if cap.terms.per == "total" else edges.late_launches(session, cap.charges, start)


def balances(session: Session, pool: PoolRow, now: float) -> list[Balance]:
    """Every limit on the pool in the present period, the one with the least left first."""
    found = [balance_of(session, cap, now) for cap in caps(session, pool, pool.budget_id, now)]
    return sorted(found, key=lambda balance: balance.left)


def takes_a_place(now: float) -> ColumnElement[bool]:
    """Whether a VM counts against a `max_vms`: from its intent until it is confirmed gone.

    A silent site confirms nothing, but a VM there ends with its lease. Its own pool may have died
    before the silence, so the word of any open pool will do.
    """
    witness = aliased(PoolRow)
    silent = select(PoolSiteRow.site_id).join(witness, witness.id == PoolSiteRow.pool_id)
    silent = silent.where(
        PoolSiteRow.site_id == VMRow.site_id,
        PoolSiteRow.silent_since.is_not(None),
        (witness.id == VMRow.pool_id) | (witness.state == "open"),
    )
    return VMRow.state.in_(LIVE) & ((VMRow.paid_until >= now) | ~silent.correlate(VMRow).exists())


def live_vms(session: Session, family: tuple[int, ...], now: float) -> int:
    query = select(func.count(VMRow.id)).where(VMRow.budget_id.in_(family), takes_a_place(now))
    return session.scalars(query).one()


def hold(session: Session, pool: PoolRow, amount: Money, until: float, now: float) -> None:
    """Keep `amount` from other pools, or as much as has not been promised to them."""
    limits.lock(session, pool.budget_id)
    open_to_us = min(balance.left - balance.promised for balance in balances(session, pool, now))
    pool.held, pool.held_until = max(0, min(amount, open_to_us)), until
