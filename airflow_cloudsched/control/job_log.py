"""Follow a job for its task's log: its VM, its output, and how each attempt ended."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from itertools import takewhile

from sqlalchemy import update

from airflow_cloudsched.control.controller import Controller
from airflow_cloudsched.control.phrases import describe
from airflow_cloudsched.ledger.tables import AttemptRow, JobRow, SiteRow

log = logging.getLogger(__name__)
output_log = logging.getLogger("job")

# AttemptRow.logged counts what is in the task's log: the opening line, then each chunk of
# output. It is kept in the ledger so that a restarted trigger repeats nothing.
_ALL_LOGGED = -1
_CHUNKS_AT_ONCE = 50


@dataclass(frozen=True)
class JobEnd:
    """`failure` is the name of an error's class, or None for success."""

    failure: str | None
    message: str


def follow(controller: Controller, job_id: str, *, tell_losses: bool = True) -> JobEnd | None:
    """Log what is new. Return the job's end once it has ended and all is logged."""
    with controller.ledger.read() as session:
        job = session.get_one(JobRow, job_id)
        unlogged = [(each, each.vm.site) for each in job.attempts if each.logged != _ALL_LOGGED]
    for attempt, site in unlogged:
        if not _log_attempt(controller, attempt, site, job, tell_losses):
            return None
    if job.active:
        return None
    if job.state == "cancelled":
        return JobEnd("JobFailed", f"the job was cancelled: {job.message}")
    return JobEnd(job.failure, job.message or "")


def _log_attempt(
    controller: Controller, attempt: AttemptRow, site: SiteRow, job: JobRow, tell_losses: bool
) -> bool:
    """Return whether the attempt has no more to say."""
    runner, first = controller.connect(site).runner, max(0, attempt.logged - 1)
    read = (runner.output(attempt.id, first + number) for number in range(_CHUNKS_AT_ONCE))
    chunks = [chunk or "" for chunk in takewhile(lambda chunk: chunk is not None, read)]
    over = len(chunks) < _CHUNKS_AT_ONCE and (attempt.ended_at is not None or not job.active)
    logged = _ALL_LOGGED if over else 1 + first + len(chunks)
    if logged == attempt.logged or not _claim(controller, attempt, logged):
        return False
    if not attempt.logged:
        log.info("Running on %s", describe(attempt.vm, site))
    for chunk in chunks:
        for line in chunk.removesuffix("\n").split("\n"):
            output_log.info("%s", line)
    if over and attempt.state == "lost" and job.active and tell_losses:
        log.warning(
            "Lost %s: %s. The job is queued again, and uses no Airflow retry.",
            attempt.vm.name,
            attempt.vm.end_reason or "it ended",
        )
    return over


def _claim(controller: Controller, attempt: AttemptRow, logged: int) -> bool:
    """Only one of two copies of a trigger gets to log a line."""
    mine = update(AttemptRow).filter_by(id=attempt.id, logged=attempt.logged)
    with controller.ledger.write() as session:
        return session.connection().execute(mine.values(logged=logged)).rowcount == 1
