"""Jobs, their attempts, and what those leave."""

from __future__ import annotations

from typing import Any, Literal, Protocol

from sqlalchemy import (
    BigInteger,
    ForeignKey,
    Index,
)
from sqlalchemy.orm import Mapped, mapped_column, relationship

from airflow_cloudsched.core.pool_spec import Batch, Copy
from airflow_cloudsched.ledger.tables.base import AsJson, Row
from airflow_cloudsched.ledger.tables.pools import PoolRow, SiteRow
from airflow_cloudsched.ledger.tables.vms import VMRow
from airflow_cloudsched.runners.base import Checkpoint, JobSpec, Result

ACTIVE = ("queued", "held", "running")  # of a job


class _Job(Protocol):
    @property
    def state(self) -> str: ...
    @property
    def asks(self) -> Copy: ...
    @property
    def owner_id(self) -> str | None: ...
    @property
    def queue_id(self) -> str | None: ...


class JobKinds:
    """What follows from a job's columns, for its row and for a view of it."""

    __slots__ = ()

    @property
    def active(self: _Job) -> bool:
        return self.state in ACTIVE

    @property
    def is_owner(self: _Job) -> bool:
        return self.owner_id is None and self.asks.needs is None

    @property
    def is_foreign(self: _Job) -> bool:
        """A part that its task put in HTCondor's queue. No agent runs it."""
        return self.owner_id is not None and self.queue_id is not None

    @property
    def is_lane(self: _Job) -> bool:
        return self.owner_id is not None and self.queue_id is None


class JobRow(JobKinds, Row):
    """A task's job. One with a `batch` needs no VM itself: it owns the jobs that are its parts."""

    __tablename__ = "cloudsched_jobs"
    __table_args__ = (Index(None, "pool_id", "state"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    pool_id: Mapped[str] = mapped_column(ForeignKey(PoolRow.id))
    dag_id: Mapped[str]
    run_id: Mapped[str]
    task_id: Mapped[str]
    map_index: Mapped[int]
    spec: Mapped[JobSpec] = mapped_column(AsJson(JobSpec), deferred=True)
    asks: Mapped[Copy] = mapped_column(AsJson(Copy))
    locations: Mapped[dict[str, Any]] = mapped_column(deferred=True)  # of outputs, by path
    fingerprint: Mapped[str]  # of its command, code and inputs
    deadline: Mapped[float | None]
    state: Mapped[Literal["queued", "held", "running", "done", "failed", "cancelled"]]
    failure: Mapped[str | None]  # the class of error
    message: Mapped[str | None]
    submitted_at: Mapped[float]
    ended_at: Mapped[float | None]
    batch: Mapped[Batch | None] = mapped_column(AsJson(Batch), deferred=True)
    owner_id: Mapped[str | None]
    part: Mapped[str | None]  # its name within its owner
    queue_id: Mapped[str | None]  # HTCondor's, such as "1042.0"
    pin: Mapped[str | None]  # the VM that the plan chose for it, while it is idle in HTCondor
    pinned_at: Mapped[float | None]

    attempts: Mapped[list[AttemptRow]] = relationship(
        back_populates="job", order_by="AttemptRow.number"
    )


class AttemptRow(Row):
    __tablename__ = "cloudsched_attempts"

    id: Mapped[str] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey(JobRow.id), index=True)
    number: Mapped[int]
    vm_id: Mapped[str] = mapped_column(ForeignKey(VMRow.id), index=True)
    state: Mapped[Literal["running", "draining", "cancelling", "ended", "moved", "lost"]]
    started_at: Mapped[float]  # when it was ordered, until its result says better
    ended_at: Mapped[float | None]
    result: Mapped[Result | None] = mapped_column(AsJson(Result), deferred=True)
    command_started: Mapped[float | None]
    progress: Mapped[float | None]  # the job's own number
    started_from: Mapped[float] = mapped_column(default=0.0)  # the work that it restored
    restored: Mapped[int | None]  # that checkpoint's number
    checkpoints: Mapped[int] = mapped_column(default=0)
    saved_s: Mapped[float] = mapped_column(default=0.0)  # the time that they, or its reports, hold
    drained_by: Mapped[float | None]
    logged: Mapped[int] = mapped_column(default=0)  # see control.job_log
    # "due", then "sent", and None once the values of its secrets are surely not in the store.
    secrets: Mapped[str | None] = mapped_column(index=True)

    job: Mapped[JobRow] = relationship(back_populates="attempts")
    vm: Mapped[VMRow] = relationship()

    def ran_s(self, now: float) -> float:
        """How long its command ran, or has run."""
        start = self.command_started
        return 0.0 if start is None else max(0.0, (self.ended_at or now) - start)

    def lost_s(self, now: float) -> float:
        """The part of that time that a spot task would have to do again."""
        finished = self.result is not None and self.result.outcome == "ok"
        return 0.0 if finished else max(0.0, self.ran_s(now) - self.saved_s)


class CheckpointRow(Row):
    """Only a pool's newest is sure to be whole in the store."""

    __tablename__ = "cloudsched_checkpoints"

    pool_id: Mapped[str] = mapped_column(ForeignKey(PoolRow.id), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    attempt_id: Mapped[str] = mapped_column(ForeignKey(AttemptRow.id))
    state: Mapped[Literal["unfinished", "finished", "deleted"]]  # the first two, of its job
    done: Mapped[float]
    saved: Mapped[Checkpoint] = mapped_column(AsJson(Checkpoint))

    attempt: Mapped[AttemptRow] = relationship()


class FileRow(Row):
    """An output that counts, under the name that the rest of the run knows it by."""

    __tablename__ = "cloudsched_files"

    dag_id: Mapped[str] = mapped_column(primary_key=True)
    run_id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    task_id: Mapped[str]
    map_index: Mapped[int]
    site_id: Mapped[str] = mapped_column(ForeignKey(SiteRow.id))
    key: Mapped[str]
    size: Mapped[int] = mapped_column(BigInteger)
    executable: Mapped[bool]
    sha256: Mapped[str]

    site: Mapped[SiteRow] = relationship()
