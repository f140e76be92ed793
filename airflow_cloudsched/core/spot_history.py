"""What sightings tell of spot capacity: spells with it and without, in one place or a group."""

from __future__ import annotations

import math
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
    over: bool  # False if the sightings stop before it does


def held_since(sightings: Sequence[Sighting]) -> float:
    """The first of the latest run of sightings that agree."""
    last = first = sightings[-1]
    for sighting in reversed(sightings):
        if sighting.available != last.available:
            break
        first = sighting
    return first.at


def spells_of(places: Iterable[Sequence[Sighting]]) -> list[Spell]:
    """The group as one signal, oldest first. A change is dated by its first sighting."""
    seen = [sightings for sightings in places if sightings]
    if not seen:
        return []
    at, last = min(s[0].at for s in seen), max(s[-1].at for s in seen)
    spells: list[Spell] = []
    watching = True
    for born, end, over in sorted(stay for sightings in seen for stay in _stays(sightings)):
        if end < at or (end == at and over):
            continue
        if born > at and watching:
            spells.append(Spell(False, at, at, born, True))
        spells.append(Spell(True, born, max(at, born), end, over))
        at, watching = end, over
    if watching:
        spells.append(Spell(False, at, at, last, False))
    return spells


def mean_life_s(sightings: Sequence[Sighting], prior_s: float) -> float:
    """How long capacity lasts in one place. `prior_s` counts as one more stay."""
    stays = _stays(sightings)
    total_s = math.fsum(end - born for born, end, _ in stays)
    return (total_s + prior_s) / (1 + sum(over for _, _, over in stays))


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
