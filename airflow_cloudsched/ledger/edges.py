"""What the cloud may bill in another period than the ledger does. It must fit in both."""

from __future__ import annotations

from functools import lru_cache

from sqlalchemy import ColumnElement, Double, Select, bindparam, select
from sqlalchemy.orm import Session

from airflow_cloudsched.core.budget import DAY_S
from airflow_cloudsched.core.money import Money
from airflow_cloudsched.ledger.tables import ChargeRow, VMRow

CLOCK_S = 15.0  # how far ahead of the cloud's a host's clock may be
LATE_S = 900.0  # how long after its lease a launch that was held up may still reach the cloud


def late_launch(vm: VMRow, paid_until: float, start: float) -> Money:
    """What a launch from before `start` may cost after it, by arriving too late for its lease."""
    arrives = paid_until + LATE_S
    if vm.number is not None and vm.launched_at is not None:  # the cloud has confirmed it
        arrives = vm.launched_at + CLOCK_S
    life_s = shortest_life_s(vm)
    late = vm.taken_at is None and arrives + life_s > max(start, paid_until)
    return vm.offer.price(life_s) if late and vm.requested_at < start else 0


def shortest_life_s(vm: VMRow) -> float:
    """The billed time of one that boots, finds its lease over, and ends itself."""
    return min(LATE_S, vm.offer.billed_s(vm.offer.boot_s + vm.offer.stop_s))


def late_launches(session: Session, charges: ColumnElement[bool], start: float) -> Money:
    """Of all the VMs that `charges` are for."""
    found = session.scalars(_suspects(charges), {"start": start})
    return sum(late_launch(vm, vm.paid_until, start) for vm in found)


@lru_cache(maxsize=128)
def _suspects(charges: ColumnElement[bool]) -> Select[VMRow]:
    start = bindparam("start", type_=Double)
    just_before = select(ChargeRow.vm_id).where(
        charges,
        ChargeRow.starts >= start - DAY_S,
        ChargeRow.starts < start,
        ChargeRow.ends > start - 2 * LATE_S,
    )
    in_time = VMRow.number.is_not(None) & (VMRow.launched_at + CLOCK_S + LATE_S <= VMRow.paid_until)
    return select(VMRow).where(VMRow.id.in_(just_before), ~in_time)
