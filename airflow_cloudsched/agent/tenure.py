"""How long the VM has left: its lease, and any notice that it will be taken back."""

from __future__ import annotations

import threading
import time
from typing import NamedTuple

_STOPPING_SHARE = 0.3  # the most of a short notice that goes on stopping jobs and reporting


class Window(NamedTuple):
    """The time in which an attempt must wind up."""

    stop_at: float  # SIGTERM
    kill_at: float  # SIGKILL, and the end of any upload; the rest is for the result
    end: float

    @classmethod
    def until(cls, end: float, stop_s: float) -> Window:
        stopping_s = min(stop_s, max(0.0, end - time.time()) * _STOPPING_SHARE)
        return cls(end - stopping_s, end - stopping_s / 2, end)


class Notice(NamedTuple):
    window: Window
    reason: str  # for the last heartbeat


class Tenure:
    def __init__(self, lease_end: float, stop_s: float) -> None:
        self.lease_end = lease_end
        self.notice: Notice | None = None
        self.news = threading.Event()  # brings the next heartbeat forward
        self._stop_s = stop_s
        self._lock = threading.Lock()

    def give_notice(self, end: float, reason: str) -> None:
        """The earliest end stands, and a real notice outranks a rehearsed one."""
        with self._lock:
            window = Window.until(end, self._stop_s)
            if self.notice is not None:
                window = min(window, self.notice.window)
                reason = "revoked" if self.notice.reason == "revoked" else reason
            self.notice = Notice(window, reason)
        self.news.set()
