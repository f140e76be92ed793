"""A Markov chain of spot capacity, fitted to its past spells. Time moves in steps.

A state says whether there is capacity, for how long that has been so, and whether the last stay
and the last outage were long. Spells have heavy tails, and short ones come in bursts.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from airflow_cloudsched.core.spot_history import Spell

Floats = NDArray[np.float64]

_AGE_EDGES = (1, 3, 6, 12, 30, 80, 200)  # the last step of each band of ages but the oldest
_LONG = 12  # steps; one of the edges
_PRIOR_CHANGES = 3.0  # what the heavy-tailed prior is worth, in each band
_POOLED_CHANGES = 3.0  # what a band's own rate is worth, in each of its states
_HALF_LIFE = 200  # spells

_BANDS = len(_AGE_EDGES) + 1
_SHAPE = (2, 2, 2, _BANDS)  # available, last outage long, last stay long, band
STATES = math.prod(_SHAPE)
FIRST_AVAILABLE = STATES // 2

Past = tuple[int, int]  # whether the last outage, and the last stay, were long


@dataclass(frozen=True)
class Chain:
    """The chance of each next state, by state. The two matrices sum to 1 along each row."""

    kept: Floats  # with no revocation
    revoked: Floats


def state_of(available: bool, age_s: float, past: Past, step_s: float) -> int:
    return _index(available, past, _band(math.floor(age_s / step_s + 1e-6) + 1))


def past_of(spells: Sequence[Spell], step_s: float) -> Past:
    past = (1, 1)
    for spell in spells:
        if spell.over:
            past = _after(past, spell.available, _steps(spell.end - spell.born, step_s))
    return past


def fit(spells: Sequence[Spell], step_s: float, places: int) -> Chain:
    hazards, hops = _hazards(spells, step_s), _hops(spells, step_s, places)
    kept, revoked = np.zeros((STATES, STATES)), np.zeros((STATES, STATES))
    lows = (0, *_AGE_EDGES)
    for available, outage, stay, band in product(*map(range, _SHAPE)):
        state, hazard = (
            _index(available, (outage, stay), band),
            hazards[available, outage, stay, band],
        )
        ageing = 0.0
        if band < len(_AGE_EDGES):
            outlives = (1 - hazard) ** (_AGE_EDGES[band] - lows[band])
            kept[state, state + 1] = ageing = hazard * outlives / (1 - outlives)
        kept[state, state] = max(0.0, 1 - hazard - ageing)
        past = _after((outage, stay), available, lows[band] + 1)
        newborn = _index(True, past, 0)
        if available:
            revoked[state, newborn : newborn + _BANDS] = hazard * hops
            revoked[state, _index(False, past, 0)] = hazard * (1 - hops.sum())
        else:
            kept[state, newborn] = hazard
    return Chain(kept, revoked)


def _hazards(spells: Sequence[Spell], step_s: float) -> Floats:
    """The chance that a spell ends in the next step: each state leans on its band's rate."""
    lows, highs = np.array((0, *_AGE_EDGES)), np.array((*_AGE_EDGES, math.inf))
    changes, steps = np.zeros(_SHAPE), np.zeros(_SHAPE)
    past = (1, 1)
    for index, spell in enumerate(spells):
        weight = 0.5 ** ((len(spells) - index) / _HALF_LIFE)
        first, last = (spell.start - spell.born) // step_s, _steps(spell.end - spell.born, step_s)
        where = (int(spell.available), *past)
        lived = np.minimum(last, highs) - np.maximum(min(first, last - 1), lows)
        steps[where] += weight * np.maximum(lived, 0)
        if spell.over:
            changes[(*where, _band(last))] += weight
            past = _after(past, spell.available, last)
    ages = np.sqrt((lows + 1) * np.minimum(highs, 4 * lows[-1]))
    prior = 0.7 / (ages + 3)
    pooled = (changes.sum(axis=(1, 2), keepdims=True) + _PRIOR_CHANGES) / (
        steps.sum(axis=(1, 2), keepdims=True) + _PRIOR_CHANGES / prior
    )
    hazards: Floats = (changes + _POOLED_CHANGES) / (steps + _POOLED_CHANGES / pooled)
    return hazards


def _hops(spells: Sequence[Spell], step_s: float, places: int) -> Floats:
    """The chance that, at a revocation, another place has capacity in each band of ages."""
    counts = np.full(_BANDS, _PRIOR_CHANGES * (places > 1) / 2 / _BANDS)
    revocations = _PRIOR_CHANGES
    for index in range(1, len(spells)):
        before, after = spells[index - 1], spells[index]
        if before.available and before.over:
            weight = 0.5 ** ((len(spells) - index) / _HALF_LIFE)
            revocations += weight
            if after.available:
                counts[_band(int((after.start - after.born) // step_s) + 1)] += weight
    return counts / revocations


def _steps(seconds: float, step_s: float) -> int:
    return max(1, math.ceil(seconds / step_s - 1e-6))


def _band(steps: int) -> int:
    return bisect_left(_AGE_EDGES, steps)


def _after(past: Past, available: int, steps: int) -> Past:
    long = int(steps > _LONG)
    return (past[0], long) if available else (long, past[1])


def _index(available: int, past: Past, band: int) -> int:
    return ((available * 2 + past[0]) * 2 + past[1]) * _BANDS + band
