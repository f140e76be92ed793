"""What a job says through files: how far it is, and that its checkpoint is consistent."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PROGRESS_BYTES = 256


class Progress:
    def __init__(self, file: Path) -> None:
        self.file = file
        self._last: float | None = None

    def look(self) -> float | None:
        """The last number that made sense: the file is empty while it is being rewritten."""
        with suppress(OSError, ValueError):
            descriptor = os.open(self.file, os.O_RDONLY | os.O_NONBLOCK)  # it may be a pipe
            try:
                number = float(os.read(descriptor, _PROGRESS_BYTES))
            finally:
                os.close(descriptor)
            if 0 <= number <= 1:
                self._last = number
        return self._last


class Mark(NamedTuple):
    changed_ns: int  # by the file system's clock, to compare with the files
    inode: int
    progress: float | None  # when the mark was first seen


class Marker:
    def __init__(self, file: Path, progress: Progress) -> None:
        self.file = file
        self.last: Mark | None = None
        self._progress = progress

    def place(self) -> None:
        """Give the job a marker to remove. Its time of 0 tells it from one of the job's."""
        self.file.touch()
        os.utime(self.file, ns=(0, 0))

    def look(self) -> Mark | None:
        """The job's mark, if it stands now."""
        try:
            status = self.file.lstat()
        except OSError:
            return None
        if status.st_mtime_ns == 0:
            return None
        mark = self.last
        if mark is None or mark[:2] != (status.st_ctime_ns, status.st_ino):
            mark = self.last = Mark(status.st_ctime_ns, status.st_ino, self._progress.look())
        return mark


def same(one: Mark | None, other: Mark | None) -> bool:
    """Two threads may first see a mark at once, each with its own progress."""
    return one is not None and other is not None and one[:2] == other[:2]
