"""What happens inside a local VM: the boot delay, then the agent."""

from __future__ import annotations

import dataclasses
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from airflow_cloudsched.agent.boot import Boot
from airflow_cloudsched.agent.heartbeat import send_heartbeat
from airflow_cloudsched.agent.orders import Lease, Orders
from airflow_cloudsched.agent.protocol import ProtocolError
from airflow_cloudsched.agent.store import open_store
from airflow_cloudsched.clouds.local_vm.record import Record
from airflow_cloudsched.clouds.local_vm.supervisor import Supervisor

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_TICK_S = 1.0
_CENSUS_S = 5.0


def boot_data(
    work: Path,
    *,
    vm: str,
    store: str,
    lease_end: float,
    idle_s: float,
    stop_s: float,
    init_script: str | None,
) -> Boot:
    return Boot(
        vm=vm,
        store=store,
        folder=str(work),
        path=f"{work}/home/.local/bin:{work}/bin:{_SYSTEM_PATH}",
        power_off=["/bin/sh", "-c", ': > "$0"', str(work / "off")],
        lease_end=lease_end,
        idle_s=idle_s,
        stop_s=stop_s,
        init_script=init_script,
    )


class Guest:
    def __init__(self, supervisor: Supervisor, record: Record, lifeline: int) -> None:
        self._supervisor = supervisor
        self._record = record
        self._lifeline = lifeline

    def run(self, boot: Boot, booted_at: float, agent_zipapp: str) -> None:
        """Return when the VM should end."""
        self._record.note_processes([])
        lease_end = self._wait_for_boot(boot, booted_at)
        if lease_end is not None:
            agent = self._start_agent(dataclasses.replace(boot, lease_end=lease_end), agent_zipapp)
            self._wait_for_power_off(agent.pid)

    def _wait_for_boot(self, boot: Boot, booted_at: float) -> float | None:
        """The end of the lease once booted, or None if the VM ends first."""
        store = open_store(boot.store)
        orders = Orders(store, boot.vm)
        lease_end = boot.lease_end
        while True:
            now = time.time()
            with suppress(OSError, ProtocolError):  # the agent reports a bad order
                for order in orders.new():
                    if isinstance(order, Lease):
                        lease_end = max(lease_end, order.until)
            if now >= lease_end:
                send_heartbeat(store, boot.vm, ready_at=None, ended="lease")
                return None
            if now >= booted_at:
                return lease_end
            if not self._tick(min(_TICK_S, lease_end - now, booted_at - now)):
                return None

    def _start_agent(self, boot: Boot, zipapp: str) -> subprocess.Popen[bytes]:
        work = self._record.work
        (work / "bin").mkdir(parents=True)
        (work / "bin" / "python3").symlink_to(sys.executable)
        boot.save(work / "boot.json")
        return subprocess.Popen(
            [sys.executable, "-I", "-S", "-X", "utf8", zipapp, str(work / "boot.json")],
            start_new_session=True,
        )

    def _wait_for_power_off(self, agent: int) -> None:
        census_due = 0.0
        while not (self._record.work / "off").exists():
            if time.monotonic() >= census_due:
                # For whoever clears up if both supervisors are killed at once.
                self._record.note_processes(self._supervisor.others())
                census_due = time.monotonic() + _CENSUS_S
            if not self._tick(_TICK_S) or agent in (self._supervisor.reap() or ()):
                return

    def _tick(self, seconds: float) -> bool:
        # This raises if the record was deleted, and so ends a VM that nobody could find.
        self._record.note_alive()
        return self._supervisor.wait(seconds, self._lifeline)
