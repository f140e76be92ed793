"""`VMOperator`: run a command on a VM of the enclosing pool.

It imports the ledger when it runs, so that parsing a DAG file does not.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

from airflow.sdk import BaseOperator, Context
from airflow.sdk.definitions._internal.contextmanager import DagContext, TaskGroupContext

from airflow_cloudsched.operators.arguments import JOB_ARGUMENTS, known_now, read_job
from airflow_cloudsched.operators.failures import airflow_failures, raise_failure_in
from airflow_cloudsched.operators.pool_group import dag_folder, pool_of

Files = Sequence[str] | Mapping[str, str]


class VMOperator(BaseOperator):
    """Make it inside `with VMPool(...):`. It holds no worker while the job waits or runs.

    :param command: what bash runs, in a fresh folder (templated).
    :param code: a folder beside the DAG file, whose content is put in the job's folder.
    :param env: environment variables (templated).
    :param input_files: files or folders to fetch first: a list of locations, or a dict of the
        job's name for each to its location (templated). A location is the name of another job's
        output, which makes this task depend on that job, or an absolute path on the worker.
    :param output_files: files or folders that the job must make, in the same form (templated).
    :param cpus: how many of a VM's cpus the job takes.
    :param memory: how much of a VM's memory it takes, with a unit, as in "8GiB".
    :param expected_runtime: a prediction for the planner. It is no limit.
    """

    _runs_in_pool = True
    template_fields: Sequence[str] = ("command", "env", "input_files", "output_files")
    template_fields_renderers: ClassVar[dict[str, str]] = {"command": "bash", "env": "json"}
    ui_color = "#dbeafe"

    def __init__(
        self,
        *,
        command: str,
        code: str | Path | None = None,
        env: Mapping[str, str] | None = None,
        input_files: Files | None = None,
        output_files: Files | None = None,
        cpus: float = 1,
        memory: str | None = None,
        expected_runtime: timedelta | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.command = command
        self.code = code
        self.env = env
        self.input_files = input_files
        self.output_files = output_files
        self.cpus = cpus
        self.memory = memory
        self.expected_runtime = expected_runtime
        # One copy of a mapped task is made while it runs, and checked by execute().
        if not getattr(self, "_BaseOperator__from_mapped", False):
            pool = pool_of(self, new=True)
            read_job(known_now(self._given()), self.task_id, dag_folder(pool.dag))

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        """As Airflow's, but a map outside a pool is refused when the DAG is parsed."""
        dag = kwargs.get("dag") or DagContext.get_current()
        group = kwargs.get("task_group") or (dag and TaskGroupContext.get_current(dag))
        pool_of(SimpleNamespace(task_id=kwargs.get("task_id"), task_group=group), new=True)
        return super().partial(**kwargs)

    def execute(self, context: Context) -> None:
        from airflow_cloudsched.control.submission import JobRequest, submit
        from airflow_cloudsched.hooks.ledger import checked_controller
        from airflow_cloudsched.operators import pool_access
        from airflow_cloudsched.triggers.job import JobTrigger

        ti = context["ti"]
        with airflow_failures():
            job = read_job(self._given(), self.task_id, dag_folder(context["dag"]))
            controller = checked_controller()
            # Airflow stops counting execution_timeout when a task defers, so the job carries it.
            timeout = self.execution_timeout
            deadline = controller.clock() + timeout.total_seconds() if timeout else None
            pool_id = pool_access.join(controller, context)
            request = JobRequest(
                instance=(ti.task_id, -1 if ti.map_index is None else ti.map_index),
                try_id=f"{ti.id}/{ti.try_number}",
                command=job.command or "",
                env=job.env,
                code=job.code,
                inputs=job.inputs,
                outputs=job.outputs,
                needs=job.needs,
                expected_runtime=job.expected_runtime,
                deadline=deadline,
            )
            job_id = submit(controller, pool_id, request)
        self.log.info("Job %s waits for a VM", job_id)
        self.defer(
            trigger=JobTrigger(controller.ledger.id, pool_id, job_id),
            method_name="execute_complete",
        )

    def execute_complete(self, context: Context, event: dict[str, Any]) -> dict[str, Any]:
        from airflow_cloudsched.control.reports import job_report
        from airflow_cloudsched.control.transfers import fetch_outputs
        from airflow_cloudsched.hooks.ledger import checked_controller

        with airflow_failures():
            controller = checked_controller(event["ledger_id"])
            with controller.ledger.read() as session:
                values, lines = job_report(session, event["job_id"], controller.clock())
            for line in lines:
                self.log.info("%s", line)
            raise_failure_in(event)
            outputs = fetch_outputs(controller, event["job_id"])
        for path, place in outputs.items():
            self.log.info("Output %s is at %s", path, place)
        return {**values, "outputs": outputs}

    def _given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in JOB_ARGUMENTS}
