"""Measure the spot policy against greedy, Uniform Progress and the optimum.

A 48 h job with a 0.2 h changeover and a price ratio of 3 runs in the product's simulator from 30
evenly spaced starts in the last three quarters of each trace. A figure is the mean cost in % of
on-demand alone. The simulator stops with an error if any run misses its deadline.
"""

from __future__ import annotations

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from airflow_cloudsched.formats.spot_trace import read_trace
from airflow_cloudsched.simulation.spot import TICKS_PER_HOUR, Scenario, simulate
from airflow_cloudsched.simulation.spot_adaptive import Adaptive
from airflow_cloudsched.simulation.spot_baselines import greedy, uniform_progress
from airflow_cloudsched.simulation.spot_optimum import optimum

WORK, CHANGEOVER, DEADLINES = 480, 2, (800, 600, 533)  # ticks
CHECKPOINT_EVERY = 3  # ticks
PRICE_RATIO = 3.0
HISTORY = 0.25
MOST_ZONES = 4  # a larger recording is split by region

Zones = Sequence[Sequence[bool]]
Costs = Mapping[tuple[int, str], float]  # by deadline and column


def as_live(scenario: Scenario) -> float:
    """No history, capacity seen only by trying, and the work since the last checkpoint lost."""
    scenario = replace(scenario, checkpoint_every=CHECKPOINT_EVERY)
    return simulate(scenario, Adaptive(scenario, blind=True)).cost


COLUMNS: dict[str, Callable[[Scenario], float]] = {
    "Greedy": lambda s: simulate(s, greedy(s)).cost,
    "Uniform": lambda s: simulate(s, uniform_progress(s)).cost,
    "Uniform, eager": lambda s: simulate(s, uniform_progress(s, eager=True)).cost,
    "Adaptive": lambda s: simulate(s, Adaptive(s)).cost,
    "Optimum": optimum,
    "Adaptive, as live": as_live,
}


def load_cases(folder: Path) -> dict[str, dict[str, Zones]]:
    single: dict[str, Zones] = {}
    groups: dict[str, list[Sequence[bool]]] = defaultdict(list)
    for path in sorted(folder.glob("*/*.json")):
        zone, hardware = path.stem.split("_", 1)
        trace = read_trace(path)
        single[f"{path.parent.name}/{path.stem}"] = [trace]
        many = len(list(path.parent.glob(f"*_{hardware}.json"))) > MOST_ZONES
        groups[f"{path.parent.name}/{zone[:-1] if many else 'all'}_{hardware}"].append(trace)
    return {"One": single, "Several": {n: zones for n, zones in groups.items() if len(zones) > 1}}


def measure(zones: Zones, starts: int, columns: Sequence[str]) -> tuple[Costs, float]:
    """The mean costs, and the seconds that the slowest run took."""
    length = min(map(len, zones))
    scenarios = [
        Scenario(zones, int(start), WORK, deadline, CHANGEOVER, PRICE_RATIO)
        for deadline in DEADLINES
        if length * (1 - HISTORY) > deadline
        for start in np.linspace(int(length * HISTORY), length - deadline, starts)
    ]
    costs, slowest_s = defaultdict(list), 0.0
    for column in columns:
        for scenario in sorted(scenarios, key=lambda s: s.start):  # neighbours share cached tables
            began = time.perf_counter()
            cost = COLUMNS[column](scenario)
            slowest_s = max(slowest_s, time.perf_counter() - began)
            costs[scenario.deadline, column].append(100 * cost / scenario.on_demand_cost)
    return {key: fmean(values) for key, values in costs.items()}, slowest_s


def print_rows(label: str, cases: Sequence[Costs], columns: Sequence[str]) -> dict[str, float]:
    """Returns each column's gap to the optimum, summed over the deadlines."""
    gaps = dict.fromkeys(columns, 0.0)
    for deadline in DEADLINES:
        if fitting := [costs for costs in cases if (deadline, "Optimum") in costs]:
            means = {name: fmean(costs[deadline, name] for costs in fitting) for name in columns}
            cells = " | ".join(f"{mean:.1f}" for mean in means.values())
            hours = deadline / TICKS_PER_HOUR
            print(f"| {label} | {hours:g} h | {len(fitting)} | {cells} |", flush=True)
            gaps = {name: gap + means[name] - means["Optimum"] for name, gap in gaps.items()}
    return gaps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER", help="it holds spot-traces/")
    parser.add_argument("--starts", type=int, default=30, help="for each trace and deadline")
    parser.add_argument("--no-live", action="store_true", help="leave out the last column")
    parser.add_argument("--detail", action="store_true", help="also print each trace")
    args = parser.parse_args()
    columns = list(COLUMNS)[: -1 if args.no_live else None]
    kinds = load_cases(args.data / "spot-traces")
    if not kinds["One"]:
        parser.error(f"{args.data / 'spot-traces'} holds no folder of traces")

    print(f"| Zones | Deadline | Cases | {' | '.join(columns)} |\n{'|---' * (3 + len(columns))}|")
    gaps, slowest_s = {}, 0.0
    for kind, cases in kinds.items():
        results = []
        for name, zones in cases.items():
            costs, took_s = measure(zones, args.starts, columns)
            results.append(costs)
            slowest_s = max(slowest_s, took_s)
            if args.detail:
                print_rows(name, [costs], columns)
        gaps[kind] = print_rows(kind, results, columns)
    print("\nAdaptive's summed gap to the optimum, over Uniform's (and over eager Uniform's):")
    for kind, gap in gaps.items():
        if gap["Uniform"] and gap["Uniform, eager"]:
            ours = gap["Adaptive"]
            print(f"  {kind}: {ours / gap['Uniform']:.3f} ({ours / gap['Uniform, eager']:.3f})")
    print(f"No deadline was missed. The slowest run took {slowest_s:.1f} s.")


if __name__ == "__main__":
    main()
