"""Read all of a pool's jobs at a fifth of the cost of their rows, for those who change none."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import Text, bindparam, cast, select
from sqlalchemy.orm import Session, undefer

from airflow_cloudsched.core.pool_spec import Copy
from airflow_cloudsched.ledger.tables import ACTIVE, AttemptRow, JobRow
from airflow_cloudsched.ledger.tables.jobs import JobKinds


class _Columns(NamedTuple):
    """As in `JobRow`."""

    asks: Copy
    id: str
    task_id: str
    map_index: int
    owner_id: str | None
    part: str | None
    queue_id: str | None
    state: str
    submitted_at: float
    ended_at: float | None
    # Of its last attempt, if it has one:
    attempt_id: str | None
    attempt_number: int | None
    vm_id: str | None
    started_at: float | None


class JobView(JobKinds, _Columns):
    __slots__ = ()

    @property
    def next_attempt(self) -> str:
        return attempt_key(self.id, (self.attempt_number or 0) + 1)


_ASKS = TypeAdapter(Copy)
_EVERY = (
    select(
        cast(JobRow.asks, Text),
        *(getattr(JobRow, name) for name in JobView._fields[1:-4]),
        *(AttemptRow.id, AttemptRow.number, AttemptRow.vm_id, AttemptRow.started_at),
    )
    .outerjoin_from(JobRow, AttemptRow)
    .where(JobRow.pool_id == bindparam("pool"))
    .order_by(JobRow.submitted_at, JobRow.id, AttemptRow.number)
)
_ACTIVE = _EVERY.where(JobRow.state.in_(ACTIVE))
_OWNERS = (
    select(JobRow)
    .where(JobRow.pool_id == bindparam("pool"), JobRow.batch.is_not(None))
    .options(undefer(JobRow.batch))
)
_ACTIVE_OWNERS = _OWNERS.where(JobRow.state.in_(ACTIVE))


def attempt_key(job_id: str, number: int) -> str:
    return f"{job_id}-{number}"


def read(session: Session, pool_id: str, *, ended: bool = False) -> dict[str, JobView]:
    """The active jobs, with those that have `ended` if asked. By id, the first submitted first."""
    parse = cache(_ASKS.validate_json)  # most jobs ask for the same
    rows = session.execute(_EVERY if ended else _ACTIVE, {"pool": pool_id})
    return {row[1]: JobView._make((parse(row[0]), *row[1:])) for row in rows}


def owners(session: Session, pool_id: str, *, ended: bool = False) -> dict[str, JobRow]:
    """Likewise the rows that have a batch, with it."""
    rows = session.scalars(_OWNERS if ended else _ACTIVE_OWNERS, {"pool": pool_id})
    return {job.id: job for job in rows}
