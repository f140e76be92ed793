"""Starts a local VM from the JSON on standard input, and exits.

A VM is a top process, its child the guard, and the guard's child the agent. When either of the
first two dies, the other ends the VM. The guard claims the VM's key, so a launcher has nothing
to finish or undo, whenever it crashes.
"""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

from airflow_cloudsched.agent.processes import Process
from airflow_cloudsched.clouds.local_vm.guest import Guest, boot_data
from airflow_cloudsched.clouds.local_vm.record import Host, Launch, Record, Revocation
from airflow_cloudsched.clouds.local_vm.supervisor import Supervisor


def main() -> None:
    request = json.load(sys.stdin.buffer)
    record = Record(Path(request["folder"]), request["installation"], request["boot"]["vm"])
    _reset_signals()
    if os.fork():
        os._exit(0)  # the VM is now nobody's child
    top = Supervisor(record)
    lifeline, held = os.pipe()
    guard = os.fork()
    if guard:
        os.close(lifeline)
        _run_top(top, guard, record)
    else:
        os.close(held)
        _run_guard(top.me, lifeline, record, request)


def _run_top(top: Supervisor, guard: int, record: Record) -> None:
    _let_go_of_launcher()
    while top.wait(None) and guard not in (top.reap() or ()):
        pass
    launch = record.launch()
    if launch is not None and launch.top == top.me:
        top.shut_down()


def _run_guard(top: Process, lifeline: int, record: Record, request: dict[str, Any]) -> None:
    guard = Supervisor(record)
    now = time.time()
    launch = Launch(request["pool"], request["instance_type"], now, Host.this(), top, guard.me)
    if not record.claim(launch):
        return
    try:
        _let_go_of_launcher()
        boot = boot_data(record.work, **request["boot"])
        planned = request["revocation"] and Revocation(*request["revocation"])
        Guest(guard, record, lifeline, boot, planned).run(now + request["boot_s"], request["agent"])
    finally:
        guard.shut_down()


def _reset_signals() -> None:
    """Signals that the launcher ignores or blocks would stay so in every job."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals():
        if number != signal.SIGPIPE and signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


def _let_go_of_launcher() -> None:
    """`launch` returns once both supervisors have closed its pipes."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    os.close(nowhere)
