"""A retry collects the result of a job that succeeded, if the try before it never did.

That happens when a worker is killed, or cut off, as its job ends. The task's state store
holds the job's id from its submission until the outputs are in place.
"""

from __future__ import annotations

import logging
from typing import Any

from airflow.sdk import Context

from airflow_cloudsched.control.controller import Controller
from airflow_cloudsched.control.submission import take_over

log = logging.getLogger(__name__)

_KEY = "cloudsched_uncollected"


def note(context: Context, job_id: str) -> None:
    context["task_state_store"].set(_KEY, {"job_id": job_id, "clears": _clears(context)})


def forget(context: Context) -> None:
    context["task_state_store"].delete(_KEY)


def claim(controller: Controller, context: Context) -> tuple[str, str] | None:
    """Return the ids of its pool and of the job. Only once, in case the result is at fault."""
    ti = context["ti"]
    noted: Any = context["task_state_store"].get(_KEY) if ti.try_number > 1 else None
    if noted is None:
        return None
    forget(context)
    is_retry = noted.get("clears") == _clears(context)
    if not is_retry or (pool_id := take_over(controller, noted["job_id"])) is None:
        return None
    log.info("The last try's job succeeded, so this try collects its result and runs nothing")
    return pool_id, noted["job_id"]


def _clears(context: Context) -> list[Any]:
    """A clear changes max_tries, but not always if the task was running. The run counts all."""
    return [context["ti"].max_tries, context["dag_run"].clear_number]
