"""Pay for the lease of a VM or a rental in advance, and settle it to the real time afterwards."""

from __future__ import annotations

import math
from typing import Literal

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from airflow_cloudsched.core.budget import period, split_by_day
from airflow_cloudsched.core.money import Money
from airflow_cloudsched.ledger import edges, kept_costs, limits
from airflow_cloudsched.ledger.budgets import (
    Cap,
    caps,
    committed_between,
    for_late_launches,
    live_vms,
    part_between,
)
from airflow_cloudsched.ledger.locks import lock_pool
from airflow_cloudsched.ledger.tables import ChargeRow, RentalRow, VMRow

Leased = VMRow | RentalRow


def reserve(session: Session, vm: Leased, paid_until: float, now: float) -> bool:
    """Pay for a VM, new or known, up to `paid_until`, from every limit or from none.

    A lease is cut short where a budget ends.
    The locks are held until the transaction ends, so no two reservations see the same money.
    """
    pool = lock_pool(session, vm.pool_id)
    limits.lock(session, vm.budget_id)
    every_cap, new = list(caps(session, pool, vm.budget_id, now)), vm not in session
    if new and isinstance(vm, VMRow) and not _has_room(session, vm, now):
        return False
    paid_until = max(paid_until, vm.paid_until)
    if (last := _last_moment(vm, every_cap)) < paid_until:
        if last <= now + (vm.offer.boot_s + vm.offer.stop_s if new else 0):
            return False
        paid_until = last if new else max(last, vm.paid_until)
    since = _taken_at(vm) or vm.requested_at
    wanted = _charges(vm, vm.requested_at, since, _covered(vm, paid_until), "reserved")
    held = list(session.scalars(select(ChargeRow).filter_by(**_whose(vm))))
    if not all(_fits(session, cap, vm, paid_until, held, wanted) for cap in every_cap):
        return False
    vm.paid_until = paid_until
    session.add(vm)
    _replace(session, vm, wanted)
    return True


def settle(session: Session, vm: Leased, launched: float, ended: float) -> Money:
    """Charge a VM that is gone for its real life. Return the overrun: what no lease paid for."""
    life = vm.offer.billed_s(ended - launched)
    covered = _covered(vm, vm.paid_until)
    paid = covered - vm.requested_at
    # Neither a billing minimum nor the cloud's clock may push the charge into a period that was
    # never reserved.
    start = max(vm.requested_at, min(launched, covered - life))
    if taken_at := _taken_at(vm):  # earlier pools have paid from `requested_at`
        start, launched = vm.requested_at, taken_at
    within = _charges(vm, start, taken_at or start, start + min(life, paid), "settled")
    beyond = _charges(vm, start, start + paid, start + life, "overrun")
    _replace(session, vm, within + beyond)
    vm.state, vm.launched_at, vm.ended_at = "gone", launched, ended
    return sum(charge.amount for charge in beyond)


def pass_on(session: Session, past: VMRow, vm: VMRow, now: float) -> bool:
    """Settle `past`, the giver's time on a VM, and have its new pool reserve the rest of the lease.

    Both count from one origin, so their charges add up to one bill. Roll back on False.
    """
    assert vm.taken_at is not None
    limits.lock(session, vm.budget_id)
    _replace(session, vm, [])
    since = past.taken_at or past.requested_at
    _replace(session, past, _charges(past, past.requested_at, since, vm.taken_at, "settled"))
    return _has_room(session, vm, now) and reserve(session, vm, vm.paid_until, now)


def refund(session: Session, vm: Leased, now: float) -> None:
    """Give back the lease of a VM that the cloud refused to launch."""
    _replace(session, vm, [])
    vm.state, vm.ended_at = "gone", now


def _whose(leased: Leased) -> dict[str, str]:
    return {"vm_id" if isinstance(leased, VMRow) else "rental_id": leased.id}


def _taken_at(leased: Leased) -> float | None:
    return leased.taken_at if isinstance(leased, VMRow) else None


def _covered(vm: Leased, paid_until: float) -> float:
    """The end of the time that is paid for. A stray that the reaper found has no lease at all."""
    if paid_until <= vm.requested_at:
        return vm.requested_at
    if vm.offer.step_s:
        return vm.requested_at + vm.offer.billed_s(paid_until - vm.requested_at)
    return max(paid_until, vm.requested_at + vm.offer.minimum_s)


def _charges(
    vm: Leased,
    origin: float,
    start: float,
    end: float,
    state: Literal["reserved", "settled", "overrun"],
) -> list[ChargeRow]:
    """Amounts are differences of prices counted from `origin`, so rounding never adds up."""
    return [
        ChargeRow(
            **_whose(vm),
            pool_id=vm.pool_id,
            budget_id=vm.budget_id,
            state=state,
            per_hour=vm.offer.per_hour,
            starts=starts,
            ends=ends,
            amount=vm.offer.price(ends - origin) - vm.offer.price(starts - origin),
        )
        for starts, ends in split_by_day(start, end)
    ]


def _fits(
    session: Session,
    cap: Cap,
    vm: Leased,
    paid_until: float,
    held: list[ChargeRow],
    wanted: list[ChargeRow],
) -> bool:
    """Whether every period in which the cloud may bill the lease can pay for what it adds."""
    at, until = (wanted[0].starts, wanted[-1].ends) if wanted else (0.0, 0.0)
    launch = vm if isinstance(vm, VMRow) and cap.terms.per != "total" else None
    if launch and wanted:
        at, until = at - edges.CLOCK_S, until + edges.LATE_S + edges.shortest_life_s(launch)
    while at < until:
        start, end = period(cap.terms, at)
        is_open = cap.terms.phase(at) == "open"
        reach = end + edges.CLOCK_S if is_open else end
        extra = _between(wanted, start, reach) - _between(held, start, reach)
        if launch and is_open:
            extra += edges.late_launch(launch, paid_until, start)
            extra -= edges.late_launch(launch, launch.paid_until, start) if held else 0
        if extra > 0 and (not is_open or extra > _room(session, cap, start, reach)):
            return False
        at = end
    return True


def _room(session: Session, cap: Cap, start: float, end: float) -> Money:
    taken = committed_between(session, cap.charges, start, end)
    return cap.terms.amount - cap.held - taken - for_late_launches(session, cap, start)


def _between(charges: list[ChargeRow], start: float, end: float) -> Money:
    return sum(part_between(c.amount, c.per_hour, c.starts, c.ends, start, end) for c in charges)


def _has_room(session: Session, vm: VMRow, now: float) -> bool:
    if vm.budget_id is None:
        return True
    tree = limits.Tree(session)
    most = limits.vm_limits(session, tree.upwards(vm.budget_id))
    new = vm not in session
    return all(live_vms(session, tree.family(each), now) + new <= n for each, n in most.items())


def _last_moment(vm: Leased, every_cap: list[Cap]) -> float:
    """The latest end of a lease whose billed time is over when the first of the limits ends."""
    last = min((cap.terms.ends for cap in every_cap if cap.terms.ends), default=None)
    if last is None:
        return math.inf
    step_s = vm.offer.step_s
    return vm.requested_at + (last - vm.requested_at) // step_s * step_s if step_s else last


def _replace(session: Session, vm: Leased, charges: list[ChargeRow]) -> None:
    session.flush()
    kept_costs.forget(session, vm.pool_id)
    session.execute(delete(ChargeRow).filter_by(**_whose(vm)))
    session.add_all(charges)
