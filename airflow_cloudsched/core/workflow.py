"""A graph of tasks with predicted runtimes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from airflow_cloudsched.core.offers import Needs


@dataclass(frozen=True)
class Task:
    id: str
    parents: tuple[str, ...] = ()
    runtime: float | None = None  # predicted seconds; None when nobody knows
    needs: Needs | None = field(default_factory=Needs)  # None: a delay, which needs no VM
    family: str = ""  # copies of one mapped task share it, and are expected to be alike


class Workflow:
    def __init__(self, tasks: Iterable[Task]) -> None:
        self.tasks = {task.id: task for task in tasks}
