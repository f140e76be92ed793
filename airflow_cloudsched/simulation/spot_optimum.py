"""The least cost of a spot job with the whole trace known, which no policy can beat."""

from __future__ import annotations

import numpy as np

from airflow_cloudsched.simulation.spot import TICKS_PER_HOUR, Scenario


def optimum(scenario: Scenario) -> float:
    """Forward induction over the tick, the VM, and the ticks spent without progress."""
    changeover, slack = scenario.changeover, scenario.deadline - scenario.work
    window = slice(scenario.start, scenario.start + scenario.deadline)
    spot = np.where([zone[window] for zone in scenario.zones], 1.0, np.inf)
    prices = np.vstack([np.full(scenario.deadline, scenario.price_ratio), spot])
    working = np.full((len(prices), slack + 1), np.inf)
    anywhere = np.full((scenario.deadline + 1, slack + 1), np.inf)
    anywhere[0, 0] = 0
    for tick in range(scenario.deadline):
        if tick >= changeover:
            fee = prices[:, tick - changeover : tick].sum(axis=1, keepdims=True)
            launched = anywhere[tick - changeover, : slack + 1 - changeover] + fee
            np.minimum(working[:, changeover:], launched, out=working[:, changeover:])
        working += prices[:, tick, None]
        anywhere[tick + 1] = working.min(axis=0)
        anywhere[tick + 1, 1:] = np.minimum(anywhere[tick + 1, 1:], anywhere[tick, :-1])
    return float(anywhere[scenario.work :].diagonal().min()) / TICKS_PER_HOUR
