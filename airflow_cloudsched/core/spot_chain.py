"""A Markov chain of spot capacity, fitted to its past spells. Time moves in steps.

A state says whether there is capacity, and for how long that has been so. Spells have heavy
tails, so an old one is likely to go on; and they end more often at some hours of the day.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from airflow_cloudsched.core.spot_history import Spell

Floats = NDArray[np.float64]

HOURS = 24
HOUR_S = 3600

_AGE_EDGES = (1, 3, 6, 12, 30, 80, 200)  # the last step of each band of ages but the oldest
_PRIOR_CHANGES = 8.0  # what the heavy-tailed prior is worth, in each band
_EVEN_CHANGES = 8.0  # what the belief that all hours are alike is worth, at each hour
_BLUR_HOURS = 1.5
_HALF_LIFE = 300  # spells
_MOST_SAMPLES = 20_000
_HIGHEST_HAZARD = 0.9

# Choices are made in and just after outages, when long stays are rarer than over the whole past.
_OLD, _DISTRUST = 30, 1.5  # steps; and how many times sooner older capacity is expected to go

_BANDS = len(_AGE_EDGES) + 1
_LOWS, _HIGHS = np.array((0, *_AGE_EDGES)), np.array((*_AGE_EDGES, math.inf))
STATES = 2 * _BANDS
FIRST_AVAILABLE = _BANDS


@dataclass(frozen=True)
class Chain:
    """The chance of each next state, by hour of the day and state. Together they sum to 1."""

    kept: Floats  # with no revocation
    revoked: Floats


def state_of(available: bool, age_s: float, step_s: float) -> int:
    return available * _BANDS + bisect_left(_AGE_EDGES, math.floor(age_s / step_s + 1e-6) + 1)


def fit(spells: Sequence[Spell], step_s: float, places: int, *, daily: bool) -> Chain:
    past = _Past(spells, step_s)
    usual = past.hazards()
    outlives = (1 - usual[:, :-1]) ** (_HIGHS - _LOWS)[:-1]
    ageing = np.zeros_like(usual)  # such that the right share of spells outlives each band
    ageing[:, :-1] = usual[:, :-1] * outlives / (1 - outlives) / (1 - usual[:, :-1])
    ageing[:, 0] = 1
    goes_on = np.diag(1 - ageing.ravel()) + np.diag(ageing.ravel()[:-1], 1)

    rhythm = past.rhythm(usual) if daily else np.ones((HOURS, 2))
    hazards = np.minimum(rhythm[:, :, None] * usual, _HIGHEST_HAZARD).reshape(HOURS, STATES)
    kept = (1 - hazards[:, :, None]) * goes_on
    kept[:, :_BANDS, FIRST_AVAILABLE] = hazards[:, :_BANDS]
    revoked = np.zeros_like(kept)
    revoked[:, _BANDS:] = hazards[:, _BANDS:, None] * past.after_revocation(places)
    return Chain(kept, revoked)


class _Past:
    """Spells as columns. Ages are in steps, and recent spells weigh most."""

    def __init__(self, spells: Sequence[Spell], step_s: float) -> None:
        available, born, start, end, over = np.array(spells, dtype=float).reshape(-1, 5).T
        self._step_s, self._born, self._start, self._end = step_s, born, start, end
        self._side = available.astype(int)
        self._weight = 0.5 ** (np.arange(len(spells))[::-1] / _HALF_LIFE)
        self._ended = self._weight * over
        self._last = np.maximum(1, np.ceil((end - born) / step_s - 1e-6))
        self._first = np.minimum((start - born) // step_s, self._last - 1)

    def hazards(self) -> Floats:
        """The chance that a spell ends in the next step, by availability and band."""
        lived = np.minimum(self._last[:, None], _HIGHS) - np.maximum(self._first[:, None], _LOWS)
        steps, changes = np.zeros((2, _BANDS)), np.zeros((2, _BANDS))
        np.add.at(steps, self._side, self._weight[:, None] * np.maximum(lived, 0))
        np.add.at(changes, (self._side, _bands(self._last)), self._ended)
        ages = np.sqrt((_LOWS + 1) * np.minimum(_HIGHS, 4 * _LOWS[-1]))
        prior = 0.7 / (ages + 3)
        hazards: Floats = (changes + _PRIOR_CHANGES) / (steps + _PRIOR_CHANGES / prior)
        hazards[1, _LOWS >= _OLD] *= _DISTRUST
        return np.minimum(hazards, _HIGHEST_HAZARD)

    def rhythm(self, hazards: Floats) -> Floats:
        """By hour and availability, how many times more spells end than their ages explain."""
        seen, expected = np.zeros((HOURS, 2)), np.zeros((HOURS, 2))
        if len(self._side):
            np.add.at(seen, (_hours(self._end - self._step_s), self._side), self._ended)
            every_s = max(self._step_s, (self._end[-1] - self._start[0]) / _MOST_SAMPLES)
            times = np.arange(self._start[0], self._end[-1], every_s)
            spell = np.searchsorted(self._start, times, side="right") - 1
            side, age = self._side[spell], (times - self._born[spell]) // self._step_s + 1
            risk = hazards[side, _bands(age)] * self._weight[spell] * (times < self._end[spell])
            np.add.at(expected, (_hours(times), side), risk * every_s / self._step_s)
            expected *= (seen.sum(axis=0) + 1) / (expected.sum(axis=0) + 1)
        apart = (np.arange(HOURS)[:, None] - np.arange(HOURS) + HOURS / 2) % HOURS - HOURS / 2
        blur = np.exp(-((apart / _BLUR_HOURS) ** 2) / 2)
        rhythm: Floats = (blur @ seen + _EVEN_CHANGES) / (blur @ expected + _EVEN_CHANGES)
        return rhythm

    def after_revocation(self, places: int) -> Floats:
        """The chance of each state: an outage, or capacity of some age in another place."""
        counts = np.zeros(STATES)
        counts[0] = _PRIOR_CHANGES / 2
        counts[FIRST_AVAILABLE:] = (places > 1) * _PRIOR_CHANGES / 2 / _BANDS
        states = self._side * _BANDS + _bands(self._first + 1)
        np.add.at(counts, states[1:], (self._ended * self._side)[:-1])
        return counts / float(counts.sum())


def _bands(ages: Floats) -> NDArray[np.intp]:
    return np.searchsorted(_AGE_EDGES, ages)


def _hours(times: Floats) -> NDArray[np.intp]:
    return (times // HOUR_S % HOURS).astype(np.intp)
