"""Bringing a checkpoint back from the store, whole or not at all."""

from __future__ import annotations

import os
import time
from pathlib import Path

from . import manifest, tree
from .files import Absent, Transfers
from .manifest import Entry
from .pace import Pace
from .tree import BadFile


class Damaged(BadFile):
    """Trying the same checkpoint again cannot help."""

    def __init__(self, key: str, problem: object) -> None:
        super().__init__(f"the checkpoint {key} is damaged: {problem}")


def restore(key: str, folder: Path, draft: Path, transfers: Transfers, pace: Pace) -> list[Entry]:
    """Build the checkpoint in `draft`, and only then put it in the place of `folder`."""
    try:
        entries = _read_manifest(key, draft.with_suffix(".json"), transfers)
        # Links come last, so that nothing is written through one.
        for entry in sorted(entries, key=lambda each: each.kind == "link"):
            target = draft / entry.path
            if entry.kind == "folder":
                target.mkdir()
            elif entry.kind == "link":
                target.symlink_to(entry.source)
            elif not _fetch(entry, target, transfers, pace):
                raise Damaged(key, f"{entry.path!r} does not match its hash")
        for entry in entries:
            times = (entry.mtime_ns, entry.mtime_ns)
            os.utime(draft / entry.path, ns=times, follow_symlinks=False)
        if folder.is_file():
            folder.unlink()
        tree.delete(folder)
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft.rename(folder)
    except Absent as error:
        raise Damaged(key, error) from error
    finally:
        tree.delete(draft)
    return entries


def _read_manifest(key: str, file: Path, transfers: Transfers) -> list[Entry]:
    transfers.download(key, file, "the checkpoint's manifest")
    try:
        return manifest.decode(file.read_bytes(), key)
    except BadFile as error:
        raise Damaged(key, error) from error


def _fetch(entry: Entry, target: Path, transfers: Transfers, pace: Pace) -> bool:
    began = time.monotonic()
    transfers.download(entry.source, target, f"the checkpoint's file {entry.path!r}")
    pace.record(target.stat().st_size, time.monotonic() - began)
    target.chmod(0o755 if entry.executable else 0o644)
    return tree.hash_file(target) == manifest.hash_of_blob(entry.source)
