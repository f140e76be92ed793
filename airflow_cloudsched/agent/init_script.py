"""The script that sets up a VM before its first job."""

from __future__ import annotations

import os
from pathlib import Path

from .boot import Boot
from .ending import Ending
from .files import Transfers
from .lines import Lines
from .shell import Shell, describe_exit
from .store import Store
from .tree import BadFile

_TAIL_BYTES = 4000


class InitFailed(Exception):
    """The message says how, and ends with the tail of the script's output."""


def run_init_script(key: str, boot: Boot, store: Store, ending: Ending) -> None:
    """What a script that passes leaves running, such as a server, stays for the jobs."""
    folder = Path(boot.folder, "init")
    (folder / "tmp").mkdir(parents=True, exist_ok=True)
    script, log = folder / "init.sh", folder / "output"
    try:
        Transfers(store, boot.patience_s, ending.begun.is_set).download(
            key, script, "the init script"
        )
    except BadFile as error:
        raise InitFailed(str(error)) from error
    # A file and not a pipe, which would block or break what is left running.
    with log.open("wb") as output:
        shell = Shell(boot, script, cwd=boot.home, tmp=folder / "tmp", env={}, output=output)
    while shell.process.poll() is None and not ending.begun.wait(0.05):
        pass
    if shell.process.returncode != 0:
        code = shell.kill()
        raise InitFailed(f"the init script {describe_exit(code)}\n{_tail(log)}".rstrip())


def _tail(log: Path) -> str:
    lines = Lines()
    with log.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return lines.feed(file.read(_TAIL_BYTES), 0.0) + lines.close()
