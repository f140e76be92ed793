"""`VMOperator`: run a command on a VM of the enclosing pool.

It imports the ledger when it runs, so that parsing a DAG file does not.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context
from airflow.sdk.definitions._internal.contextmanager import DagContext, TaskGroupContext

from airflow_cloudsched.operators.arguments import JobArguments
from airflow_cloudsched.operators.bids import Ramp, read_wants, require_sites
from airflow_cloudsched.operators.failures import airflow_failures, raise_failure_in
from airflow_cloudsched.operators.job import JobOperator
from airflow_cloudsched.operators.pool_group import pool_of

if TYPE_CHECKING:
    from airflow_cloudsched.control.controller import Controller
    from airflow_cloudsched.control.submission import JobRequest


class VMOperator(JobOperator):
    """Make it inside `with VMPool(...):`. It defers, unless a short job finds an idle VM.

    It takes the arguments of `JobOperator`, and in a pool with `sites`, these:

    :param max_price: the highest asking price that it takes, in dollars an hour, or a `Ramp`.
    :param max_wait: it fails if it has not started within this time.
    :param architecture: of the machine, such as "x86_64" or "arm64"; by default, any.
    :param software: names that the site must list.
    :param group: for sites that allow only some groups.
    """

    _runs_in_pool = True
    ui_color = "#dbeafe"

    def __init__(
        self,
        *,
        max_price: float | Decimal | Ramp | None = None,
        max_wait: timedelta | None = None,
        architecture: str | None = None,
        software: Sequence[str] | None = None,
        group: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.max_price = max_price
        self.max_wait = max_wait
        self.architecture = architecture
        self.software = software
        self.group = group
        if not self._is_copy:
            pool_of(self, new=True)
            self._check_now()

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        """As Airflow's, but a map outside a pool is refused when the DAG is parsed."""
        dag = kwargs.get("dag") or DagContext.get_current()
        group = kwargs.get("task_group") or (dag and TaskGroupContext.get_current(dag))
        pool_of(SimpleNamespace(task_id=kwargs.get("task_id"), task_group=group), new=True)
        return super().partial(**kwargs)

    @classmethod
    def _read(cls, given: Mapping[str, Any], task_id: str, folder: Path) -> JobArguments:
        read_wants(given, task_id)
        return super()._read(given, task_id, folder)

    def _request(self, context: Context, now: float) -> JobRequest:
        require_sites(self._given(), context["dag"].task_dict[self.task_id])
        wants = read_wants(self._given(), self.task_id)
        return replace(super()._request(context, now), wants=wants)

    def execute(self, context: Context) -> Any:
        from airflow_cloudsched.control.short_jobs import see_through
        from airflow_cloudsched.hooks.ledger import checked_controller
        from airflow_cloudsched.hooks.task_states import is_serial
        from airflow_cloudsched.operators import uncollected
        from airflow_cloudsched.triggers.job import JobTrigger

        with airflow_failures():
            controller = checked_controller()
            earlier = uncollected.claim(controller, context)
            pool_id, job_id = earlier or self._submit(controller, context)
        if not earlier:
            uncollected.note(context, job_id)
        trigger = JobTrigger(controller.ledger.id, pool_id, job_id)
        # A subclass's own execute may count on a deferral, and drop what this one returns.
        may_stay = type(self).execute.__module__.startswith("airflow_cloudsched.")
        if is_serial() or not may_stay or (end := see_through(controller, job_id)) is None:
            self.defer(trigger=trigger, method_name="execute_complete")
        return self.execute_complete(context, {**trigger.arguments(), **asdict(end)})

    def _submit(self, controller: Controller, context: Context) -> tuple[str, str]:
        from airflow_cloudsched.control.submission import submit
        from airflow_cloudsched.operators import pool_access

        request = self._request(context, controller.clock())
        pool_id = pool_access.join(controller, context)
        job_id = submit(controller, pool_id, request)
        has_sites = pool_of(context["dag"].task_dict[self.task_id])._settings.shape.sites
        self.log.info("Job %s waits for a %s", job_id, "site" if has_sites else "VM")
        return pool_id, job_id

    def execute_complete(self, context: Context, event: dict[str, Any]) -> dict[str, Any]:
        from airflow_cloudsched.control.grid.tolls import pay_for_outputs
        from airflow_cloudsched.control.object_transfers import abandon_others
        from airflow_cloudsched.control.reports import job_report
        from airflow_cloudsched.hooks.ledger import checked_controller
        from airflow_cloudsched.operators import pool_access

        with airflow_failures():
            controller = checked_controller(event["ledger_id"])
            pool_access.warn(controller, event["pool_id"], context)
            if not event.get("failure"):
                pay_for_outputs(controller, event["job_id"])  # first, so that the report has it
            with controller.ledger.read() as session:
                values, lines = job_report(session, event["job_id"], controller.clock())
            for line in lines:
                self.log.info("%s", line)
            abandon_others(controller, event["job_id"])
            raise_failure_in(event)
            return {**values, "outputs": self._collect(controller, event["job_id"], context)}
