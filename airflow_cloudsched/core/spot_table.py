"""The market with the least expected cost, by backward induction over work, slack and capacity.

Time moves in steps, and a changeover takes two. Spot costs 1 a step. Slack is what can be spent
without progress while a changeover to on-demand would still end the job in time.
"""

from __future__ import annotations

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from airflow_cloudsched.core.spot_chain import FIRST_AVAILABLE, HOUR_S, HOURS, Chain

CHANGEOVER_STEPS = 2

_NEVER = 1e9
_TIE = 1e-3  # steps of spot; a launch must gain more than rounding
_IDLE, _DEMAND_SOON, _DEMAND, _SPOT_SOON, _SPOT = range(5)  # `soon` is one step from work
_BELOW = CHANGEOVER_STEPS + 1  # rows for slack below 0, which only an on-demand VM may have


class Choice(IntEnum):
    WAIT = 0
    ON_DEMAND = 1
    SPOT = 2


class Table:
    """Solves on first use, and again only if asked about more work or slack than before.

    `end` is the time at which no work and no slack are left. It gives each step its hour.
    """

    def __init__(self, chain: Chain, price_ratio: float, step_s: float, end: float) -> None:
        self._kept, self._revoked = (
            np.ascontiguousarray(chances.transpose(0, 2, 1), dtype=np.float32)
            for chances in (chain.kept, chain.revoked)
        )
        self._either = self._kept + self._revoked
        self._ratio, self._step_s, self._end = price_ratio, step_s, end
        self._choices = np.zeros((0, 0, chain.kept.shape[-1]), dtype=np.uint8)

    def with_no_vm(self, work: int, slack: int, state: int) -> Choice:
        return Choice(self._look_up(work, slack, state) & 3)

    def leaves_on_demand(self, work: int, slack: int, state: int, *, working: bool) -> bool:
        return bool(self._look_up(work, slack, state) & (4 if working else 8))

    def _look_up(self, work: int, slack: int, state: int) -> int:
        choices = self._choices
        works, slacks, _ = choices.shape
        if work >= works or slack >= slacks:
            choices = self._choices = self._solve(max(work + 1, works), max(slack + 1, slacks))
        return int(choices[work, slack, state])

    def _solve(self, works: int, slacks: int) -> NDArray[np.uint8]:
        """Each pass has one more step to the deadline, so all of its slacks are done at once."""
        ratio, states = self._ratio, self._kept.shape[-1]
        choices = np.zeros((works, slacks, states), dtype=np.uint8)
        value = np.zeros((5, _BELOW + slacks, states), dtype=np.float32)
        value[:, 0] = value[_IDLE, :_BELOW] = value[_SPOT_SOON:, :_BELOW] = _NEVER
        for left in range(1 - CHANGEOVER_STEPS, works + slacks - 1):
            # Work is `left` less slack. Rows with none left keep their value of 0.
            low, high = max(-CHANGEOVER_STEPS, left - works + 1), min(left, slacks)
            hour = int((self._end - left * self._step_s) // HOUR_S % HOURS)
            rows = slice(_BELOW + low, _BELOW + high)
            before = value[:, _BELOW + low - 1 : _BELOW + high]
            after = before[:_SPOT_SOON] @ self._either[hour]
            after[_DEMAND_SOON:] += ratio
            on_spot = before[_SPOT_SOON:] @ self._kept[hour]
            on_spot += before[_IDLE] @ self._revoked[hour] + 1

            wait, launch_demand = after[_IDLE, :-1], after[_DEMAND_SOON, :-1]
            launch_spot = on_spot[0, :-1] + _TIE
            launch_spot[:, :FIRST_AVAILABLE] = _NEVER
            soon, working = after[_DEMAND, :-1], after[_DEMAND, 1:]
            no_spot = np.minimum(wait, launch_demand)
            idle = np.minimum(no_spot, launch_spot)
            value[_IDLE, rows] = idle
            value[_DEMAND_SOON, rows] = np.minimum(soon, launch_spot)
            value[_DEMAND, rows] = np.minimum(working, launch_spot)
            value[_SPOT_SOON, rows] = np.minimum(on_spot[1, :-1], _NEVER)
            value[_SPOT, rows] = on_spot[1, 1:]
            value[_IDLE, :_BELOW] = value[_SPOT_SOON:, :_BELOW] = _NEVER

            if high > 0:
                choice = (launch_demand + _TIE < wait).astype(np.uint8)
                choice[launch_spot < no_spot] = Choice.SPOT
                choice += (launch_spot < working) * np.uint8(4)
                choice += (launch_spot < soon) * np.uint8(8)
                slack = np.arange(max(0, low), high)
                choices[left - slack, slack] = choice[max(0, -low) :]
        return choices
