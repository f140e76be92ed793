"""Walking and deleting trees of files."""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class BadFile(Exception):
    """A file cannot be moved. The message names it."""


class Entry(NamedTuple):
    name: str  # relative to the root
    is_folder: bool
    size: int
    executable: bool


def walk(
    root: Path, start: str = "", *, skip: Collection[str] = (), confined: bool = False
) -> Iterator[Entry]:
    """`root/start` and all below it, in name order, following symbolic links.

    `confined` refuses a link that leads out of `root`.
    """
    fence = root.resolve() if confined else None
    pending: list[tuple[str, frozenset[tuple[int, int]]]] = [(start, frozenset())]
    while pending:
        name, above = pending.pop()
        status = _inspect(root, name, fence)
        is_folder = stat.S_ISDIR(status.st_mode)
        if is_folder:
            identity = (status.st_dev, status.st_ino)
            if identity in above:
                raise BadFile(f"{name!r} is a symbolic link that makes a loop")
            inside = above | {identity}
            for child in sorted((path.name for path in (root / name).iterdir()), reverse=True):
                if child not in skip:
                    pending.append((f"{name}/{child}" if name else child, inside))
        if name:
            size = 0 if is_folder else status.st_size
            yield Entry(name, is_folder, size, bool(status.st_mode & stat.S_IXUSR))


def _inspect(root: Path, name: str, fence: Path | None) -> os.stat_result:
    path = root / name
    try:
        name.encode()
        status = path.stat()
    except UnicodeEncodeError:
        raise BadFile(f"the name {name!r} is not UTF-8") from None
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise BadFile(f"{name!r} is a symbolic link that makes a loop") from None
        if error.errno == errno.ENOENT and path.is_symlink():
            raise BadFile(f"{name!r} is a symbolic link to nothing") from None
        raise BadFile(f"{name!r} cannot be read: {error.strerror}") from None
    if fence is not None:
        real = path.resolve()
        if real != fence and fence not in real.parents:
            raise BadFile(f"{name!r} leads out of the job's folder by a symbolic link")
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        raise BadFile(f"{name!r} is neither a plain file nor a folder")
    if not os.access(path, os.R_OK):
        raise BadFile(f"{name!r} cannot be read: Permission denied")
    return status


def hash_file(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb", buffering=0) as stream:
        while block := stream.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def delete(root: Path) -> None:
    """Delete as much as can be, even from folders that a job made read-only."""
    shutil.rmtree(root, ignore_errors=True)
    if not root.exists():
        return
    for parent, folders, _ in os.walk(root):
        for folder in (Path(parent, name) for name in folders):
            with suppress(OSError):
                if not folder.is_symlink():
                    folder.chmod(0o700)
    shutil.rmtree(root, ignore_errors=True)
