"""The decision that the VM ends, which any thread may take."""

from __future__ import annotations

import threading
import time
import traceback
from collections.abc import Callable

from .protocol import ProtocolError

_MAX_DETAIL = 4000


class Ending:
    def __init__(self) -> None:
        self.begun = threading.Event()
        self.reason: str | None = None
        self.detail = ""
        self.at = 0.0  # monotonic
        self.abrupt = False  # as if the power were cut: no grace, no save and no result
        self._lock = threading.Lock()

    def begin(self, reason: str, detail: str = "", *, abrupt: bool = False) -> None:
        """The first reason stands."""
        with self._lock:
            if self.reason is None:
                self.reason, self.detail, self.at = reason, printable(detail), time.monotonic()
                self.abrupt = abrupt
                self.begun.set()

    def guard(self, work: Callable[[], object]) -> None:
        """Do the work. An error ends the VM, which must not run up a bill half working."""
        try:
            work()
        except ProtocolError as error:
            self.begin("error", str(error))
        except Exception:  # noqa: BLE001
            self.begin("error", traceback.format_exc()[-_MAX_DETAIL:])

    def spawn(self, work: Callable[[], object]) -> threading.Thread:
        """Do guarded work in a thread that cannot keep the agent alive."""
        thread = threading.Thread(target=self.guard, args=(work,), daemon=True)
        thread.start()
        return thread


def printable(text: str) -> str:
    """Text that any database can hold."""
    return text.encode(errors="replace").decode().replace("\0", "\ufffd")
