"""A store in a folder."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class FolderStore:
    """Each key is a file under `root`, which is made by the first write."""

    def __init__(self, root: Path) -> None:
        self._root = Path(root).absolute()

    @property
    def url(self) -> str:
        return self._root.as_uri()

    def locate(self, key: str) -> str:
        return str(self._path(key))

    def exists(self, key: str) -> bool:
        try:  # `is_file` would take some faults for a missing file
            return stat.S_ISREG(self._path(key).stat().st_mode)
        except (FileNotFoundError, NotADirectoryError):
            return False

    def read(self, key: str, most: int | None = None) -> bytes | None:
        if not self.exists(key):  # a pipe would never open
            return None
        try:
            with self._path(key).open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                return file.read(-1 if most is None else min(most, size))
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return None

    def write(self, key: str, data: bytes) -> None:
        with replacing(self._path(key)) as draft:
            draft.write_bytes(data)

    def upload(self, source: Path, key: str) -> None:
        with replacing(self._path(key)) as draft:
            shutil.copyfile(source, draft)

    def download(self, key: str, target: Path) -> None:
        source = self._path(key)
        with replacing(target) as draft:
            shutil.copyfile(source, draft)

    def delete(self, prefix: str) -> None:
        if not prefix.endswith("/"):
            if self.exists(prefix):
                self._path(prefix).unlink(missing_ok=True)
            return
        folder = self._path(prefix[:-1])
        while folder.is_dir():
            with suppress(FileNotFoundError):  # someone else is deleting it too
                shutil.rmtree(folder)

    def _path(self, key: str) -> Path:
        return self._root / check_key(key)


def check_key(key: str) -> str:
    if "\0" in key or not {"", ".", ".."}.isdisjoint(key.split("/")):
        raise ValueError(f"{key!r} is not a store key: a relative path with no '.' or '..'")
    return key


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Give a path to write to, which then replaces `target` in one step."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{os.urandom(8).hex()}.draft")
    try:
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
