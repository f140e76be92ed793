"""Whether spot is worth a launch or a wait: fit the chain, size the table, and look it up."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import attrgetter

from airflow_cloudsched.core.spot_chain import HOUR_S, HOURS, fit, state_of
from airflow_cloudsched.core.spot_history import held_since, spells_of
from airflow_cloudsched.core.spot_state import Sighting
from airflow_cloudsched.core.spot_table import CHANGEOVER_STEPS, Choice, Table

_MOST_WORK, _MOST_SLACK, _FINE_SLACK = 640, 400, 64  # steps; these bound the time of a solve
_AMPLE = 4  # slack beyond this many times the work changes no choice
_REFIT_STEPS = 512
_END_S = 1800  # how finely a table is set to the time of day
_FITTED = 2000  # sightings of each place


class Outlook:
    """`changeover_s` is all the time that a change of VM is expected to lose, and is above 0."""

    def __init__(
        self,
        places: Sequence[Sequence[Sighting]],
        now: float,
        *,
        work_s: float,
        slack_s: float,
        changeover_s: float,
        price_ratio: float,
    ) -> None:
        self._places, self._now = places, now
        self._ratio = float(f"{price_ratio:.2g}" if price_ratio > 2 else f"{price_ratio:.3g}")
        ample_s, end = _AMPLE * (work_s + _FINE_SLACK * changeover_s), now + work_s + slack_s
        slack_s = max(0.0, min(slack_s, ample_s))
        step_s = changeover_s / CHANGEOVER_STEPS
        while slack_s > step_s * (_FINE_SLACK if work_s > step_s * _MOST_WORK else _MOST_SLACK):
            step_s *= 2
        self._step_s = step_s
        work, slack = max(1, round(work_s / step_s)), math.floor(slack_s / step_s + 1e-6)
        self._refit_s = step_s * max(_REFIT_STEPS, _power_of_two(work / 2))
        self._partial = work > _MOST_WORK
        if self._partial:  # plan for the next part of the job, with its share of the slack
            slack = max(min(slack, 4 * CHANGEOVER_STEPS), slack * _MOST_WORK // work)
        self._work, self._slack = min(work, _MOST_WORK), slack
        whole = not self._partial and slack_s < ample_s and step_s <= HOUR_S
        self._end = round(end / _END_S) * _END_S % (HOURS * HOUR_S) if whole else None

    def with_capacity(self, age_s: float) -> Choice:
        """What to do with no VM, given capacity that has been there for `age_s`."""
        return self._table.with_no_vm(self._work, self._slack, self._state(True, age_s))

    def in_outage(self) -> Choice:
        """What to do with no VM and no capacity."""
        since = (held_since(seen) for seen in self._places if seen and not seen[-1].available)
        age_s = max(0.0, self._now - max(since, default=self._now))
        return self._table.with_no_vm(self._work, self._slack, self._state(False, age_s))

    def leaves_on_demand(self, age_s: float, *, working: bool) -> bool:
        state = self._state(True, age_s)
        return self._table.leaves_on_demand(self._work, self._slack, state, working=working)

    def look_again_at(self) -> float:
        """In a job too long for one table, a choice changes little until a spell has aged."""
        if not self._partial:
            return self._now + self._step_s
        changed = max((held_since(seen) for seen in self._places if seen), default=self._now)
        return self._now + max(self._step_s, (self._now - changed) / 2)

    def _state(self, available: bool, age_s: float) -> int:
        fresh = self._now - self._step_s
        held = sum(seen[-1].available and seen[-1].at >= fresh for seen in self._places if seen)
        return state_of(available, age_s, self._step_s, company=available and held > 1)

    @cached_property
    def _table(self) -> Table:
        """Fitted to the sightings before a round time, so that most calls share one table."""
        first = min((sightings[0].at for sightings in self._places if sightings), default=self._now)
        steps = max(_REFIT_STEPS / 4, (self._now - first) / self._step_s / 2)
        period_s = min(self._refit_s, self._step_s * _power_of_two(steps))
        until = self._now // period_s * period_s
        ends = [bisect_left(seen, until, key=attrgetter("at")) for seen in self._places]
        history = tuple(
            tuple(seen[max(0, end - _FITTED) : end])
            for seen, end in zip(self._places, ends, strict=True)
        )
        return _table_for(_History(history), self._step_s, self._ratio, self._end)


@dataclass(frozen=True)
class _History:
    places: tuple[tuple[Sighting, ...], ...]

    def __hash__(self) -> int:
        return hash(tuple(sightings[-1:] for sightings in self.places))


@lru_cache(maxsize=8)
def _table_for(history: _History, step_s: float, price_ratio: float, end: float | None) -> Table:
    """`end` is None where the table's steps have no time of day."""
    chain = fit(spells_of(history.places), step_s, len(history.places), daily=end is not None)
    return Table(chain, price_ratio, step_s, end or 0.0)


def _power_of_two(at_most: float) -> int:
    return 1 << max(0, int(at_most).bit_length() - 1)
