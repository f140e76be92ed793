"""A pool's VMs in the ledger, and the orders that wait for them."""

from __future__ import annotations

from sqlalchemy import select
from sqlalchemy.orm import Session

from airflow_cloudsched.ledger.tables import OrderRow, VMRow
from airflow_cloudsched.runners.base import Order


def not_gone(session: Session, pool_id: str) -> list[VMRow]:
    query = select(VMRow).where(VMRow.pool_id == pool_id, VMRow.state != "gone")
    return list(session.scalars(query.order_by(VMRow.number)))


def order(session: Session, vm: VMRow, body: Order) -> None:
    vm.last_order += 1
    session.add(OrderRow(vm_id=vm.id, number=vm.last_order, body=dict(body)))


def retire(vm: VMRow, reason: str) -> None:
    """There is no way back from here, so a stepper that ends the VM late does no harm."""
    vm.state, vm.end_reason = "ending", reason.replace("\0", "")
