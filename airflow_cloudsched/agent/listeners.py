"""Which of a job's processes a checkpoint signal is meant for."""

from __future__ import annotations

import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .processes import HAS_PROC, Process

_SHELLS = frozenset({"bash", "sh", "dash", "ash", "ksh", "zsh"})
_SCRIPT_BYTES = 2**20


class _Traits(NamedTuple):
    parent: int
    is_shell: bool
    listens: bool


def listeners(members: list[Process], number: signal.Signals) -> list[Process]:
    """Those with a handler for the signal: it would kill any other. `members` is parents first.

    A program answers for its children, since forked workers inherit a handler that is not
    meant for them. A shell does not: it runs a trap only once its child has exited.
    """
    chosen = []
    answered_for: set[int] = set()
    for member in members:
        try:
            traits = _from_proc(member.pid, number) if HAS_PROC else _from_ps(member.pid)
        except (OSError, KeyError, ValueError):  # it has gone
            continue
        if traits.parent in answered_for:
            answered_for.add(member.pid)
        elif traits.listens:
            chosen.append(member)
            if not traits.is_shell:
                answered_for.add(member.pid)
    return chosen


def _from_proc(pid: int, number: signal.Signals) -> _Traits:
    folder = Path("/proc", str(pid))
    lines = (folder / "status").read_text(errors="replace").splitlines()
    status = dict(line.partition(":")[::2] for line in lines)
    caught = int(status["SigCgt"], 16)
    is_shell = (folder / "exe").resolve().name in _SHELLS
    listens = bool(caught >> (number - 1) & 1)
    # Bash always catches SIGINT, and with a trap on EXIT every fatal signal, only to die of it.
    if listens and is_shell and (number == signal.SIGINT or caught >> (signal.SIGVTALRM - 1) & 1):
        listens = _has_trap(folder, number)
    return _Traits(int(status["PPid"]), is_shell, listens)


def _has_trap(folder: Path, number: signal.Signals) -> bool:
    text = (folder / "cmdline").read_bytes()
    script = folder / "fd" / "255"  # where bash keeps it open
    with suppress(OSError):
        if script.is_file():
            with script.open("rb") as file:
                text += file.read(_SCRIPT_BYTES)
    name = number.name[3:].encode()
    trap = rb"""trap\s+(?:'[^']*'|"(?:\\.|[^"\\])*"|\S+)(?:[ \t]+\w+)*?[ \t]+(?:SIG)?%s\b""" % name
    return re.search(trap, text, re.IGNORECASE) is not None


def _from_ps(pid: int) -> _Traits:
    """Handlers cannot be seen, so every program that is no shell is taken to have one."""
    listing = subprocess.run(
        ["ps", "-p", str(pid), "-o", "ppid=", "-o", "comm="],
        env={"PATH": "/bin:/usr/bin"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    parent, program = listing.stdout.strip().split(None, 1)
    is_shell = Path(program).name in _SHELLS
    return _Traits(int(parent), is_shell, not is_shell)
