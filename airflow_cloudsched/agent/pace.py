"""How fast files have moved to and from the store."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

_LARGE_BYTES = 2**20  # a smaller file measures the cost of a call, and not the bandwidth

# Slow, so that a first save starts early.
_ASSUMED_CALL_S = 0.02
_ASSUMED_BYTE_S = 1 / 20e6


class _Ratio:
    def __init__(self, memory: float) -> None:
        self._memory = memory  # the weight of the past at each new measurement
        self._seconds = self._amount = 0.0

    def add(self, seconds: float, amount: float) -> None:
        self._seconds = self._seconds * self._memory + seconds
        self._amount = self._amount * self._memory + amount

    def seconds_each(self, unmeasured: float) -> float:
        return self._seconds / self._amount if self._amount else unmeasured


class Pace:
    def __init__(self) -> None:
        self._calls = _Ratio(0.999)  # long, or one stall would be multiplied by every file
        self._bytes = _Ratio(0.9)

    def record(self, size: int, seconds: float) -> None:
        if size >= _LARGE_BYTES:
            self._bytes.add(seconds, size)
        else:
            self._calls.add(seconds, 1)

    @contextmanager
    def timing(self, size: int) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.record(size, time.monotonic() - began)

    def measured_s(self, sizes: list[int]) -> float:
        """The time to move files of these sizes. What was never measured counts as instant."""
        return self._seconds(sizes, 0.0, 0.0)

    def cautious_s(self, sizes: list[int]) -> float:
        """The same, but what was never measured counts as slow."""
        return self._seconds(sizes, _ASSUMED_CALL_S, _ASSUMED_BYTE_S)

    def _seconds(self, sizes: list[int], call_s: float, byte_s: float) -> float:
        large = [size for size in sizes if size >= _LARGE_BYTES]
        small_s = (len(sizes) - len(large)) * self._calls.seconds_each(call_s)
        return small_s + sum(large) * self._bytes.seconds_each(byte_s)
