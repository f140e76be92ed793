"""What the agent needs of a store, and how it opens one."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, TypeVar
from urllib.parse import unquote_to_bytes, urlsplit

from .folder import FolderStore

T = TypeVar("T")

_LONGEST_PAUSE_S = 2.0


class Store(Protocol):
    """The part of `stores.base.Store` that is used on a VM."""

    def exists(self, key: str) -> bool: ...

    def read(self, key: str) -> bytes | None: ...

    def write(self, key: str, data: bytes) -> None: ...

    def upload(self, source: Path, key: str) -> None: ...

    def download(self, key: str, target: Path) -> None: ...

    def delete(self, prefix: str) -> None: ...


def open_store(url: str) -> FolderStore:
    root = local_path(url)
    if root is None:
        raise ValueError(f"{url!r} is not the URL of a store, such as file:///srv/cloudsched")
    return FolderStore(root)


def local_path(url: str) -> Path | None:
    parts = urlsplit(url)
    is_local = parts.scheme == "file" and parts.netloc in ("", "localhost")
    if not is_local or not parts.path.startswith("/") or parts.query or parts.fragment:
        return None
    return Path(os.fsdecode(unquote_to_bytes(parts.path)))


def retrying(call: Callable[[], T], give_up: Callable[[], bool] = lambda: False) -> T:
    """Repeat a call to the store until it works, or until `give_up` says to raise its error."""
    pause = 0.05
    while True:
        try:
            return call()
        except OSError:
            if give_up():
                raise
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_S)
