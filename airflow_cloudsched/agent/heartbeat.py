"""A VM's sign of life."""

from __future__ import annotations

import time

from . import protocol
from .store import Store


def send_heartbeat(
    store: Store, vm: str, ready_at: float | None, ended: str | None, detail: str = ""
) -> None:
    fields = {"at": time.time(), "ready_at": ready_at, "ended": ended, "detail": detail}
    store.write(protocol.heartbeat_key(vm), protocol.encode(fields))
