"""What passes between a pool's controller and the runner on its VMs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

Order = Mapping[str, Any]  # JSON, kept in the ledger as it will be sent


@dataclass(frozen=True)
class StoredFile:
    path: str  # relative to the job's folder; an input that ends in "/" is an empty folder
    key: str
    size: int
    executable: bool = False


@dataclass(frozen=True)
class JobSpec:
    """A job, with everything that it reads already in the store."""

    command: str  # for bash
    env: Mapping[str, str] = field(default_factory=dict)
    code: str | None = None  # key of a .tar.gz that is unpacked into the job's folder
    inputs: tuple[StoredFile, ...] = ()
    outputs: tuple[str, ...] = ()  # a path that ends in "/" is a folder, taken whole
    deadline: float | None = None


@dataclass(frozen=True)
class Heartbeat:
    at: float  # by the VM's clock; it differs in each heartbeat
    ready_at: float | None  # None until the init script has passed
    ended: Literal["lease", "idle", "init_failed", "error"] | None = None  # why it ended itself
    detail: str = ""  # the end of the init script's output, or the error


@dataclass(frozen=True)
class Result:
    """How an attempt ended. When it exists, the attempt's processes are gone."""

    outcome: Literal[
        "ok",
        "failed",  # the command, or moving its files
        "missing_output",
        "timed_out",
        "cancelled",
        "interrupted",  # the VM was ending; no fault of the job
    ]
    started: float
    ended: float
    exit_code: int | None = None  # negative for a signal
    detail: str = ""  # a clause for people, such as "the command exited with code 3"
    last_line: str = ""  # of standard output
    outputs: tuple[StoredFile, ...] = ()


class Runner(Protocol):
    """A call that cannot reach the store raises `OSError`."""

    def lease_order(self, until: float) -> Order: ...

    def run_order(self, attempt: str, job: JobSpec) -> Order: ...

    def cancel_order(self, attempt: str) -> Order: ...

    def send(self, vm: str, number: int, order: Order) -> None:
        """Deliver a VM's order. Numbers count from 1 with no gap; a repeat is harmless."""

    def heartbeat(self, vm: str) -> Heartbeat | None: ...

    def result(self, attempt: str) -> Result | None: ...

    def output(self, attempt: str, chunk: int) -> str | None:
        """A piece of the attempt's output, in whole lines, or None if it is not there yet.

        Chunks count from 0 with no gap, and all are there before the result is.
        """
