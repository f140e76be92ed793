"""Turning a stream of any bytes into whole lines of text, in bounded memory."""

from __future__ import annotations

import codecs

MAX_LINE = 2**16  # characters
CUT = " [line cut]"
_PROGRESS_S = 5.0


class Lines:
    """As on a terminal, what follows a carriage return replaces the line so far."""

    def __init__(self) -> None:
        self.last = ""  # the last line that was not blank
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._open = ""
        self._progress_due = 0.0

    def feed(self, data: bytes, now: float) -> str:
        """The lines that `data` completes, and now and then the state of a progress bar."""
        # PostgreSQL, where the last line may end up, cannot hold a NUL.
        text = self._open + self._decoder.decode(data).replace("\0", "\ufffd")
        end = text.rfind("\n") + 1
        whole, rest = self._finish(text[:end]), text[end:]
        self._open = _visible(rest)[: MAX_LINE + 1] + ("\r" if rest.endswith("\r") else "")
        if end or not self._progress_due:
            self._progress_due = now + _PROGRESS_S
        elif "\r" in rest and now >= self._progress_due:
            self._progress_due = now + _PROGRESS_S
            return _cut(_visible(rest)) + "\n"
        return whole

    def close(self) -> str:
        """The final line, if it had no newline."""
        rest, self._open = self._open + self._decoder.decode(b"", final=True), ""
        return self._finish(rest + "\n") if _visible(rest) else ""

    def _finish(self, text: str) -> str:
        if "\r" in text or _may_have_long_line(text):
            text = "\n".join(_cut(_visible(line)) for line in text.split("\n"))
        end = len(text.rstrip())
        if end:
            self.last = text[text.rfind("\n", 0, end) + 1 : text.index("\n", end)]
        return text


def _may_have_long_line(text: str) -> bool:
    """Much faster than looking at each line: a long one covers a whole half-size block."""
    half = MAX_LINE // 2
    return any(text.find("\n", at, at + half) < 0 for at in range(0, len(text), half))


def _visible(line: str) -> str:
    return line.rstrip("\r").rpartition("\r")[2]


def _cut(line: str) -> str:
    return line if len(line) <= MAX_LINE else line[:MAX_LINE] + CUT
