"""A revocation that the agent plays on its own VM."""

from __future__ import annotations

import math
import time

from .ending import Ending
from .orders import Run
from .tenure import Tenure


class Rehearser:
    """Plays only while the command runs, and at most once."""

    def __init__(self, order: Run, ending: Ending, tenure: Tenure) -> None:
        self._plan = order.rehearsal
        self._ending = ending
        self._tenure = tenure
        self._waits_for_upload = bool(
            order.rehearsal and order.rehearsal.during_upload and order.checkpointing
        )
        self._due = math.inf

    def start(self, command_started: float) -> None:
        if self._plan is not None:
            self._due = command_started + self._plan.after_s

    def call_off(self) -> None:
        self._due = math.inf

    def play(self) -> None:
        if self._plan is None or self._waits_for_upload or time.time() < self._due:
            return
        self.call_off()
        if self._plan.notice_s > 0 and not self._plan.during_upload:
            self._tenure.give_notice(time.time() + self._plan.notice_s, "rehearsal")
        else:
            self._ending.begin("rehearsal", abrupt=True)

    def during_upload(self) -> None:
        if self._waits_for_upload and time.time() >= self._due:
            self._ending.begin("rehearsal", abrupt=True)
