"""Revocations that a user asks for, to test a job's checkpointing."""

from __future__ import annotations

import random
from dataclasses import dataclass
from datetime import timedelta

from airflow_cloudsched.errors import BadInput


@dataclass(frozen=True)
class Revocation:
    """One simulated revocation.

    :param after: the time that the job has run on spot VMs, added up over its attempts.
    :param notice: the warning that the VM gets. Zero means none.
    :param during_upload: wait for the next save, and end the VM in the middle of it, unwarned.
    """

    after: timedelta
    notice: timedelta = timedelta(seconds=30)
    during_upload: bool = False

    def __post_init__(self) -> None:
        _require_time(self.after, "after of a Revocation")
        _require_time(self.notice, "notice of a Revocation")


@dataclass(frozen=True)
class RandomRevocations:
    """Simulated revocations at random times, the same for the same seed.

    :param every: the mean running time between two.
    """

    every: timedelta
    seed: int = 0
    notice: timedelta = timedelta(seconds=30)

    def __post_init__(self) -> None:
        _require_time(self.every, "every of RandomRevocations")
        _require_time(self.notice, "notice of RandomRevocations")
        if not self.every or not isinstance(self.seed, int):
            raise BadInput("RandomRevocations needs a time above 0, and a whole number as its seed")


def next_revocation(
    plan: tuple[Revocation, ...] | RandomRevocations, played: int, ran_s: float
) -> Revocation | None:
    """The one after the first `played`, timed from now, for a job that has run `ran_s` on spot."""
    if isinstance(plan, RandomRevocations):
        dice = random.Random(plan.seed)
        after = sum((plan.every * dice.expovariate(1) for _ in range(played + 1)), timedelta())
        found = Revocation(after, plan.notice)
    elif played < len(plan):
        found = plan[played]
    else:
        return None
    left = max(timedelta(), found.after - timedelta(seconds=ran_s))
    return Revocation(
        left, timedelta() if found.during_upload else found.notice, found.during_upload
    )


def _require_time(value: object, what: str) -> None:
    if not isinstance(value, timedelta) or not timedelta() <= value <= timedelta(days=3650):
        raise BadInput(f"{what} must be a timedelta from 0 to ten years; got {value!r}")
