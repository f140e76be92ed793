"""A Markov chain of spot capacity, fitted to its past spells. Time moves in steps.

A state says whether there is capacity, and for how long that has been so. Spells have heavy
tails, so an old one is likely to go on; and they end more often at some hours of the day. In a
group of places it also says whether the capacity has company: places tend to run short together,
so the only one left is likelier to go, and leaves nowhere to move to.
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
_POOLED_CHANGES = 4.0  # what the belief that company changes nothing is worth, in each band
_BLUR_HOURS = 1.5
_HALF_LIFE = 300  # spells
_MOST_SAMPLES = 20_000
_HIGHEST_HAZARD = 0.9

# Choices are made in and just after outages, when long stays are rarer than over the whole past.
_OLD, _DISTRUST = 30, 1.5  # steps; and how many times sooner older capacity is expected to go

_BANDS = len(_AGE_EDGES) + 1
_LOWS, _HIGHS = np.array((0, *_AGE_EDGES)), np.array((*_AGE_EDGES, math.inf))
_OUTAGE, _ALONE, _IN_COMPANY = range(3)  # the kinds of state; one place has only the first two
FIRST_AVAILABLE = _BANDS


@dataclass(frozen=True)
class Chain:
    """The chance of each next state, by hour of the day and state. Together they sum to 1."""

    kept: Floats  # with no revocation
    revoked: Floats


def state_of(available: bool, age_s: float, step_s: float, *, company: bool = False) -> int:
    band = bisect_left(_AGE_EDGES, math.floor(age_s / step_s + 1e-6) + 1)
    return (available + company) * _BANDS + band


def fit(spells: Sequence[Spell], step_s: float, places: int, *, daily: bool) -> Chain:
    kinds = 3 if places > 1 else 2
    past = _Past(spells, step_s, kinds)
    usual = past.hazards()
    outlives = (1 - usual[:, :-1]) ** (_HIGHS - _LOWS)[:-1]
    ageing = np.zeros_like(usual)  # such that the right share of spells outlives each band
    ageing[:, :-1] = usual[:, :-1] * outlives / (1 - outlives) / (1 - usual[:, :-1])
    ageing[:, 0] = 1
    goes_on = np.diag(1 - ageing.ravel()) + np.diag(ageing.ravel()[:-1], 1)
    if places > 1:
        goes_on = goes_on @ past.turns_of_company()

    rhythm = past.rhythm(usual) if daily else np.ones((HOURS, 2))
    by_kind = rhythm[:, np.minimum(np.arange(kinds), _ALONE), None]
    hazards = np.minimum(by_kind * usual, _HIGHEST_HAZARD).reshape(HOURS, -1, 1)
    sequels = np.repeat(past.sequels(), _BANDS, axis=0)
    kept, revoked = (1 - hazards) * goes_on, hazards * sequels
    kept[:, :_BANDS] += revoked[:, :_BANDS]
    revoked[:, :_BANDS] = 0
    return Chain(kept, revoked)


class _Past:
    """Spells as columns. Ages are in steps, and recent spells weigh most."""

    def __init__(self, spells: Sequence[Spell], step_s: float, kinds: int) -> None:
        available, born, start, end, over, company = np.array(spells, dtype=float).reshape(-1, 6).T
        self._step_s, self._born, self._start, self._end = step_s, born, start, end
        self._side, self._kind = available.astype(int), (available + company).astype(int)
        self._kinds = kinds
        cut = np.zeros(len(spells))  # 1 for a part of a stay that the next part goes on with
        cut[:-1] = (1 - over[:-1]) * (company[:-1] != company[1:]) * (born[:-1] == born[1:])
        self._weight = 0.5 ** ((np.cumsum(1 - cut[::-1])[::-1] - 1) / _HALF_LIFE)
        self._ended, self._turned = self._weight * over, self._weight * cut
        self._last = np.maximum(1, np.ceil((end - born) / step_s - 1e-6))
        self._first = np.minimum((start - born) // step_s, self._last - 1)
        lived = np.minimum(self._last[:, None], _HIGHS) - np.maximum(self._first[:, None], _LOWS)
        self._steps = np.zeros((kinds, _BANDS))
        np.add.at(self._steps, self._kind, self._weight[:, None] * np.maximum(lived, 0))

    def hazards(self) -> Floats:
        """The chance that a spell ends in the next step, by kind and band."""
        steps, changes = self._steps, self._count(self._ended)
        ages = np.sqrt((_LOWS + 1) * np.minimum(_HIGHS, 4 * _LOWS[-1]))
        prior = 0.7 / (ages + 3)
        hazards = np.empty_like(steps)
        hazards[_OUTAGE] = _rate(changes[_OUTAGE], steps[_OUTAGE], prior, _PRIOR_CHANGES)
        steps, changes = steps[_ALONE:], changes[_ALONE:]
        pooled = _rate(changes.sum(axis=0), steps.sum(axis=0), prior, _PRIOR_CHANGES)
        hazards[_ALONE:] = pooled
        if self._kinds > _IN_COMPANY:
            expected = steps * pooled
            expected *= (changes.sum(axis=0) + 1e-9) / (expected.sum(axis=0) + 1e-9)
            hazards[_ALONE:] *= (changes + _POOLED_CHANGES) / (expected + _POOLED_CHANGES)
        hazards[_ALONE:, _LOWS >= _OLD] *= _DISTRUST
        return np.minimum(hazards, _HIGHEST_HAZARD)

    def turns_of_company(self) -> Floats:
        """The chance of each next state, as company comes to capacity that lasts, or leaves it."""
        steps, turns = self._steps[_ALONE:], self._count(self._turned)[_ALONE:]
        pooled = _rate(turns.sum(axis=1), steps.sum(axis=1), np.array(1 / _OLD), 1)
        rates = np.minimum(_rate(turns, steps, pooled[:, None], _POOLED_CHANGES), _HIGHEST_HAZARD)
        comes, goes = np.pad(rates[0], (_BANDS, 0)), np.pad(rates[1], (_BANDS, 0))
        chances: Floats = np.diag(comes, _BANDS) + np.diag(goes, -_BANDS)
        chances += np.diag(1 - chances.sum(axis=1))
        return chances

    def _count(self, weights: Floats) -> Floats:
        """Summed by the kind and the band in which each spell ends."""
        counts = np.zeros_like(self._steps)
        np.add.at(counts, (self._kind, _bands(self._last)), weights)
        return counts

    def rhythm(self, hazards: Floats) -> Floats:
        """By hour and availability, how many times more spells end than their ages explain."""
        seen, expected = np.zeros((HOURS, 2)), np.zeros((HOURS, 2))
        if len(self._side):
            np.add.at(seen, (_hours(self._end - self._step_s), self._side), self._ended)
            every_s = max(self._step_s, (self._end[-1] - self._start[0]) / _MOST_SAMPLES)
            times = np.arange(self._start[0], self._end[-1], every_s)
            spell = np.searchsorted(self._start, times, side="right") - 1
            side, age = self._side[spell], (times - self._born[spell]) // self._step_s + 1
            risk = hazards[self._kind[spell], _bands(age)] * self._weight[spell]
            risk *= times < self._end[spell]
            np.add.at(expected, (_hours(times), side), risk * every_s / self._step_s)
            expected *= (seen.sum(axis=0) + 1) / (expected.sum(axis=0) + 1)
        apart = (np.arange(HOURS)[:, None] - np.arange(HOURS) + HOURS / 2) % HOURS - HOURS / 2
        blur = np.exp(-((apart / _BLUR_HOURS) ** 2) / 2)
        rhythm: Floats = (blur @ seen + _EVEN_CHANGES) / (blur @ expected + _EVEN_CHANGES)
        return rhythm

    def sequels(self) -> Floats:
        """By the kind of a spell that ends, the chance of each state that may follow it."""
        counts = np.zeros((self._kinds, self._kinds * _BANDS))
        counts[_OUTAGE, FIRST_AVAILABLE] = counts[_ALONE:, 0] = _PRIOR_CHANGES / 2
        if self._kinds > _IN_COMPANY:  # capacity of some age in another place
            counts[_ALONE:, _BANDS : 2 * _BANDS] = _PRIOR_CHANGES / 2 / _BANDS
        states = self._kind * _BANDS + _bands(self._first + 1)
        np.add.at(counts, (self._kind[:-1], states[1:]), self._ended[:-1])
        chances: Floats = counts / counts.sum(axis=1, keepdims=True)
        return chances


def _rate(changes: Floats, steps: Floats, prior: Floats, worth: float) -> Floats:
    """Changes for each step, where the `prior` rate counts as `worth` more changes."""
    return (changes + worth) / (steps + worth / prior)


def _bands(ages: Floats) -> NDArray[np.intp]:
    return np.searchsorted(_AGE_EDGES, ages)


def _hours(times: Floats) -> NDArray[np.intp]:
    return (times // HOUR_S % HOURS).astype(np.intp)
