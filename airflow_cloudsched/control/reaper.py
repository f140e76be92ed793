"""End the installation's VMs that are past their lease, or that the ledger does not expect."""

from __future__ import annotations

import logging

from sqlalchemy import select

from airflow_cloudsched.clouds.base import Cloud, CloudUnreachable, CloudVM
from airflow_cloudsched.control import events, vms
from airflow_cloudsched.control.controller import Controller
from airflow_cloudsched.ledger.locks import lock_pool
from airflow_cloudsched.ledger.tables import PoolRow, VMRow

log = logging.getLogger(__name__)


def reap(controller: Controller, pool_id: str) -> None:
    """Look over the site of one pool. Only VMs tagged with this ledger's id are touched."""
    installation = controller.ledger.id
    with controller.ledger.read() as session:
        site = session.get_one(PoolRow, pool_id).site
    cloud = controller.connect(site).cloud
    try:
        # The cloud comes first: a VM's intent is in the ledger before the VM exists.
        live, now = cloud.live(installation), controller.clock()
        with controller.ledger.read() as session:
            query = select(VMRow).where(VMRow.id.in_([vm.key for vm in live]))
            known = {vm.id: vm for vm in session.scalars(query)}
        for vm in live:
            row = known.get(vm.key)
            if row is None or row.state == "gone":
                _end_stray(controller, cloud, vm, site.id)
            elif now > row.paid_until:
                cloud.end(installation, vm.key)
    except CloudUnreachable as error:
        log.debug("Reaping is put off: %s", error)


def _end_stray(controller: Controller, cloud: Cloud, stray: CloudVM, site_id: str) -> None:
    """Put it on its pool's books first, so that its cost is settled and never hidden."""
    again = cloud.find(controller.ledger.id, stray.key)
    if again is None or again.ended is not None:
        return  # it ended, and was settled, after the list was made
    offer = next((o for o in cloud.offers() if o.instance_type == stray.instance_type), None)
    with controller.ledger.write() as session:
        if session.get(PoolRow, stray.pool) is None or offer is None:
            log.warning("Ending VM %s, whose pool or price the ledger does not know", stray.key)
        else:
            pool = lock_pool(session, stray.pool)
            row = session.get(VMRow, stray.key)
            if row is None:
                suffix = stray.key.rpartition("-")[2]
                row = VMRow(
                    id=stray.key,
                    pool_id=pool.id,
                    serial=int(suffix) if suffix.isdecimal() else 0,
                    number=vms.next_of(session, pool, VMRow.number),
                    site_id=site_id,
                    budget_id=pool.budget_id,
                    offer=offer,
                    requested_at=stray.launched,
                    paid_until=stray.launched,
                    launched_at=stray.launched,
                )
                session.add(row)
            vms.retire(row, "lost", "the ledger did not expect it")
            events.warn(session, pool, controller.clock(), f"Reaped {row.name}: {row.end_reason}")
    cloud.end(controller.ledger.id, stray.key)
