"""Follow a job for its task's log: its VM, its output, and how each attempt ended."""

from __future__ import annotations

import logging
from dataclasses import dataclass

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


def follow(controller: Controller, job_id: str) -> JobEnd | None:
    """Log what is new. Return the job's end once it has ended and all is logged."""
    with controller.ledger.read() as session:
        job = session.get_one(JobRow, job_id)
        unlogged = [(each, each.vm.site) for each in job.attempts if each.logged != _ALL_LOGGED]
    for attempt, site in unlogged:
        if not _log_attempt(controller, attempt, site, job):
            return None
    if job.active:
        return None
    if job.state == "cancelled":
        return JobEnd("JobFailed", f"the job was cancelled: {job.message}")
    return JobEnd(job.failure, job.message or "")


def _log_attempt(controller: Controller, attempt: AttemptRow, site: SiteRow, job: JobRow) -> bool:
    """Return whether the attempt has no more to say."""
    vm, logged = attempt.vm, attempt.logged
    runner = controller.connect(site).runner
    if not logged:
        log.info("Running on %s", describe(vm, site))
        logged = 1
    for _ in range(_CHUNKS_AT_ONCE):
        chunk = runner.output(attempt.id, logged - 1)
        if chunk is None:
            if attempt.state == "lost" and job.active:
                log.warning(
                    "Lost %s: %s. The job is queued again, and uses no Airflow retry.",
                    vm.name,
                    vm.end_reason or "it ended",
                )
            if attempt.state in ("ended", "lost") or not job.active:
                logged = _ALL_LOGGED
            break
        for line in chunk.removesuffix("\n").split("\n"):
            output_log.info("%s", line)
        logged += 1
    if logged != attempt.logged:
        with controller.ledger.write() as session:
            mine = update(AttemptRow).filter_by(id=attempt.id, logged=attempt.logged)
            session.execute(mine.values(logged=logged))
    return logged == _ALL_LOGGED
