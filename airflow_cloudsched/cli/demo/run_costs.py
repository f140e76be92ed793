"""Read the demo's run from the ledger, across its pool and its spot task."""

from __future__ import annotations

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from airflow_cloudsched.control import events
from airflow_cloudsched.control.controller import Controller
from airflow_cloudsched.control.reports import peak_vms, pool_report
from airflow_cloudsched.control.spot_reports import spot_report
from airflow_cloudsched.errors import BudgetTooSmall
from airflow_cloudsched.ledger.tables import FileRow, PoolRow, VMRow


class RunCosts:
    def __init__(self, controller: Controller, dag_id: str, run_id: str) -> None:
        self._controller, self._dag_id, self._run_id = controller, dag_id, run_id
        self._told: dict[str, int] = {}

    def news(self) -> list[str]:
        """The lines that are new since the last call. A spot task's carry its name."""
        found = []
        with self._controller.ledger.read() as session:
            for pool in self._pools(session):
                prefix = f"[{pool.name}] " if pool.kind == "spot" else ""
                for event in events.since(session, pool.id, self._told.get(pool.id, 0)):
                    at = datetime.fromtimestamp(event.at, UTC)
                    found.append((event.id, f"{at:%H:%M:%S}  {prefix}{event.text}"))
                    self._told[pool.id] = event.id
        return [line for _, line in sorted(found)]

    def totals(self) -> tuple[dict[str, Any], list[str]]:
        now = self._controller.clock()
        with self._controller.ledger.read() as session:
            pools = self._pools(session)
            reports = [pool_report(session, pool.id, now) for pool in pools]
            in_run = select(VMRow).where(VMRow.pool_id.in_([pool.id for pool in pools]))
            peak = peak_vms(list(session.scalars(in_run)), now)
        lines = []
        for pool, (_, told) in zip(pools, reports, strict=True):
            lines += spot_report(self._controller, pool.id)[1] if pool.kind == "spot" else told
        totals = {
            "jobs": sum(values["jobs_done"] for values, _ in reports),
            "cost_usd": sum((values["cost_usd"] for values, _ in reports), 0.0),
            "peak_vms": peak,
            "vms_left": sum(values["vms_left"] for values, _ in reports),
        }
        return totals, lines

    def refusal(self) -> str | None:
        with self._controller.ledger.read() as session:
            refused = [
                each for each in self._pools(session) if each.failure == BudgetTooSmall.__name__
            ]
        return f"{refused[0].failure}: {refused[0].message}" if refused else None

    def fetch(self, name: str, folder: Path) -> Path | None:
        with self._controller.ledger.read() as session:
            file = session.get(FileRow, (self._dag_id, self._run_id, name))
            if file is None:
                return None
            self._controller.connect(file.site).store.download(file.key, folder / name)
        return folder / name

    def _pools(self, session: Session) -> list[PoolRow]:
        query = select(PoolRow).filter_by(dag_id=self._dag_id, run_id=self._run_id)
        return list(session.scalars(query.order_by(PoolRow.created_at)))
