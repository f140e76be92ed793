"""One try of a job, from its order to its result."""

from __future__ import annotations

import subprocess
import threading
import time
from pathlib import Path
from typing import Any

from . import files, protocol, tree
from .boot import Boot
from .command import Command
from .ending import Ending, printable
from .log import Log
from .orders import Run
from .shell import Shell, describe_exit
from .store import Store, retrying

_GRACE_SHARE = 0.25  # of `stop_s`, for a job to act on SIGTERM when the VM is ending
_STOPS = {
    "cancelled": "the job was cancelled",
    "timed_out": "the job ran past its deadline",
    "interrupted": "the VM was ending",
}


class Attempt:
    def __init__(self, order: Run, folder: Path, boot: Boot, store: Store, ending: Ending) -> None:
        self._order = order
        self._folder = folder  # holds the job's own folder, and what it should not see there
        self._work = folder / "job"
        self._boot = boot
        self._store = store
        self._ending = ending
        self._log = Log(store, order.attempt)
        self._transfers = files.Transfers(store, boot.patience_s, self._is_stopped)
        self._stop: str | None = None
        self._result: dict[str, Any] = {}

    def cancel(self) -> None:
        self._stop = self._stop or "cancelled"

    def carry_out(self, ready: threading.Event) -> None:
        key = protocol.result_key(self._order.attempt)
        if retrying(lambda: self._store.exists(key)):
            return
        while not self._is_stopped() and not ready.wait(0.1):
            pass
        self._result["started"] = time.time()
        self._conclude_stopped()  # stands if the agent itself fails
        sender = self._ending.spawn(self._log.send)
        self._ending.guard(self._try)
        self._log.close()
        if not self._ending.begun.is_set():  # or else the time is better spent on the result
            tree.delete(self._folder)
        sender.join()
        document = protocol.encode({**self._result, "ended": time.time()})
        retrying(lambda: self._store.write(key, document))

    def _try(self) -> None:
        try:
            if self._is_stopped():
                self._conclude_stopped()
            else:
                self._prepare()
                self._run()
        except (tree.BadFile, OSError) as error:
            if self._is_stopped():
                self._conclude_stopped()
            else:
                self._conclude("failed", str(error))

    def _prepare(self) -> None:
        for output in self._order.outputs:
            files.inside(output)  # before the work is paid for, not after
        self._work.mkdir(parents=True)
        (self._folder / "tmp").mkdir()
        if self._order.code is not None:
            archive = self._folder / "code.tar.gz"
            self._transfers.download(self._order.code, archive, "the code")
            files.unpack(archive, self._work)
        for file in self._order.inputs:
            files.fetch(self._transfers, file, self._work)

    def _run(self) -> None:
        command = Command(self._start(), self._log)
        try:
            exited = command.follow(self._is_stopped)
            if not exited:
                began = time.monotonic()
                command.terminate(lambda: self._out_of_grace(began))
        finally:
            code = command.finish()
        self._result.update(exit_code=code, last_line=command.last_line)
        if not exited:
            self._conclude_stopped()
        elif code != 0:
            self._conclude("failed", f"the command {describe_exit(code)}")
        elif missing := files.missing(self._order.outputs, self._work):
            names = ", ".join(map(repr, missing))
            self._conclude(
                "missing_output", f"the command exited with code 0 but did not make {names}"
            )
        else:
            self._result["outputs"] = files.deliver(
                self._transfers, self._order.attempt, self._order.outputs, self._work
            )
            self._conclude("ok", "")

    def _start(self) -> Shell:
        script = self._folder / "command.sh"
        try:
            script.write_text(self._order.command + "\n", "utf-8", "surrogateescape")
            return Shell(
                self._boot,
                script,
                cwd=self._work,
                tmp=self._folder / "tmp",
                env=self._order.env,
                output=subprocess.PIPE,
            )
        except (OSError, ValueError) as error:
            raise OSError(f"the command could not be started: {error}") from error

    def _is_stopped(self) -> bool:
        if self._stop is None:
            if self._order.deadline is not None and time.time() >= self._order.deadline:
                self._stop = "timed_out"
            elif self._ending.begun.is_set():
                self._stop = "interrupted"
        return self._stop is not None

    def _out_of_grace(self, began: float) -> bool:
        until = began + self._boot.grace_s
        if self._ending.begun.is_set():
            until = min(until, self._ending.at + self._boot.stop_s * _GRACE_SHARE)
        return time.monotonic() >= until

    def _conclude_stopped(self) -> None:
        outcome = self._stop or "interrupted"
        self._conclude(outcome, _STOPS[outcome])

    def _conclude(self, outcome: str, detail: str) -> None:
        self._result.update(outcome=outcome, detail=printable(detail))
