"""What is in a checkpoint folder."""

from __future__ import annotations

import os
import stat
from pathlib import Path
from typing import NamedTuple

from .tree import BadFile

MAX_ITEMS = 50_000


class Item(NamedTuple):
    """Equal items have equal content, since no program can set a file's ctime."""

    kind: str  # "file", "folder" or "link"
    size: int
    executable: bool
    mtime_ns: int
    ctime_ns: int
    inode: int


def list_folder(root: Path) -> dict[str, Item]:
    """Each item by its relative path, after its parent. The folder itself is ""."""
    items = {"": _item("", root.stat())}
    pending = [""]
    while pending:
        parent = pending.pop()
        with os.scandir(root / parent) as children:
            for child in children:
                name = f"{parent}/{child.name}" if parent else child.name
                items[name] = _item(name, child.stat(follow_symlinks=False))
                if items[name].kind == "folder":
                    pending.append(name)
                if len(items) > MAX_ITEMS + 1:
                    raise BadFile(f"it has more than {MAX_ITEMS:,} files and folders")
    return items


def _item(name: str, status: os.stat_result) -> Item:
    kinds = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
    kind = kinds.get(stat.S_IFMT(status.st_mode))
    if kind is None:
        raise BadFile(f"{name!r} is not a plain file, a folder or a symbolic link")
    is_file = kind == "file"
    return Item(
        kind,
        status.st_size if is_file else 0,
        is_file and bool(status.st_mode & stat.S_IXUSR),
        status.st_mtime_ns,
        status.st_ctime_ns,
        status.st_ino,
    )
