"""What both of a local VM's supervising processes do: wait, adopt orphans, and clear up."""

from __future__ import annotations

import ctypes
import math
import os
import select
import signal
import sys
import time

from airflow_cloudsched.agent import processes
from airflow_cloudsched.agent.processes import Process
from airflow_cloudsched.clouds.local_vm.record import Record

_PR_SET_CHILD_SUBREAPER = 36
_END_SIGNALS = frozenset({signal.SIGTERM, signal.SIGINT, signal.SIGHUP})


class Supervisor:
    def __init__(self, record: Record) -> None:
        os.setsid()
        me = processes.identify(os.getpid())
        assert me is not None
        self.me = me
        self._record = record
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (*_END_SIGNALS, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)  # `wait` reads the number from the pipe
        if sys.platform == "linux":
            # Orphans come to us and not to pid 1, so no process can leave the VM.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))

    def wait(self, timeout_s: float | None, lifeline: int | None = None) -> bool:
        """Wait for a child to exit. False if told to end, or if `lifeline` has closed."""
        watched = [self._signals] if lifeline is None else [self._signals, lifeline]
        ready, _, _ = select.select(watched, [], [], timeout_s)
        if lifeline in ready:
            return False
        return not ready or _END_SIGNALS.isdisjoint(os.read(self._signals, 4096))

    def reap(self) -> list[int] | None:
        """The children that have exited. None if there is no child at all."""
        exited: list[int] = []
        try:
            while pid := os.waitpid(-1, os.WNOHANG)[0]:
                exited.append(pid)
        except ChildProcessError:
            return exited or None
        return exited

    def others(self) -> list[Process]:
        """The VM's processes below this one, parents first.

        Those on record count too, for systems where orphans cannot be adopted.
        """
        found = processes.family([self.me, *self._record.processes()])
        return [process for process in found if process != self.me]

    def shut_down(self) -> None:
        self.kill_others()
        self._record.close(time.time())

    def kill_others(self) -> None:
        """The agent dies before its jobs, so it cannot report them as having failed."""
        processes.kill_all(self.others, math.inf)
        while self.reap() is not None:  # a scan can miss a process that forks and exits
            processes.kill_all(self.others, math.inf)
