"""What sightings tell of spot capacity: spells with it and without, in one place or a group."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from airflow_cloudsched.core.spot_state import Sighting


class Spell(NamedTuple):
    """An outage of a whole group of places, or a stay in the one whose capacity is oldest."""

    available: bool
    born: float  # before `start` if the capacity was there while another place was followed
    start: float
    end: float
    over: bool  # False if the sightings stop before it does, or if it goes on in the next part
    company: bool = False  # another place has capacity too


def held_since(sightings: Sequence[Sighting]) -> float:
    """The first of the latest run of sightings that agree."""
    last = first = sightings[-1]
    for sighting in reversed(sightings):
        if sighting.available != last.available:
            break
        first = sighting
    return first.at


def spells_of(places: Iterable[Sequence[Sighting]]) -> list[Spell]:
    """The group as one signal, oldest first. A change is dated by its first sighting.

    A stay is cut into parts where company comes or goes.
    """
    seen = [sightings for sightings in places if sightings]
    if not seen:
        return []
    at, last = min(s[0].at for s in seen), max(s[-1].at for s in seen)
    spells: list[Spell] = []
    watching = True
    stays = sorted(stay for sightings in seen for stay in _stays(sightings))
    turns = _turns_of_company(stays)
    for born, end, over in stays:
        if end < at or (end == at and over):
            continue
        if born > at and watching:
            spells.append(Spell(False, at, at, born, True))
        start = max(at, born)
        first = bisect_right(turns, start)
        cuts = [start, *turns[first : bisect_left(turns, end)], end]
        for turn, (since, until) in enumerate(pairwise(cuts), first):
            spells.append(Spell(True, born, since, until, over and until == end, turn % 2 == 1))
        at, watching = end, over
    if watching:
        spells.append(Spell(False, at, at, last, False))
    return spells


def likely_life_s(
    sightings: Sequence[Sighting], now: float, *, prior_s: float, half_life_s: float
) -> float:
    """How long capacity is likely to last in one place. `prior_s` counts as one more stay.

    A place that has often been without capacity has little to spare when it has some, so its mean
    stay is scaled by the share of the recent past in which it had any.
    """
    stays = _stays(sightings)
    total_s = math.fsum(end - born for born, end, _ in stays)
    mean_s = (total_s + prior_s) / (1 + sum(over for _, _, over in stays))
    held_s, absent_s, fade_s = prior_s, 0.0, half_life_s / math.log(2)
    weights = [fade_s * math.exp(min(0.0, sighting.at - now) / fade_s) for sighting in sightings]
    for (before, after), (low, high) in zip(pairwise(sightings), pairwise(weights), strict=True):
        if before.available:
            held_s += high - low
        elif not after.available:
            absent_s += high - low
    return mean_s * held_s / (held_s + absent_s)


def _turns_of_company(stays: Iterable[tuple[float, float, bool]]) -> list[float]:
    """The times at which sorted stays begin to overlap, and cease to, by turns."""
    turns: list[float] = []
    covered = -math.inf
    for born, end, _ in stays:
        if born < (until := min(end, covered)):
            if turns and born <= turns[-1]:
                turns[-1] = max(turns[-1], until)
            else:
                turns += born, until
        covered = max(covered, end)
    return turns


def _stays(sightings: Sequence[Sighting]) -> list[tuple[float, float, bool]]:
    """From when to when one place had capacity, and whether it was seen to go."""
    if not sightings:
        return []
    stays = []
    born = sightings[0].at
    for before, after in pairwise(sightings):
        if before.available and not after.available:
            stays.append((born, after.at, True))
        elif after.available and not before.available:
            born = after.at
    if sightings[-1].available:
        stays.append((born, sightings[-1].at, False))
    return stays
