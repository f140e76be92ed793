"""Draw one run of the spot benchmark: a zone's capacity, and the VMs of each policy."""

from __future__ import annotations

import argparse
from itertools import groupby
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from airflow_cloudsched.formats.spot_trace import read_trace
from airflow_cloudsched.simulation.spot import TICKS_PER_HOUR, Scenario, simulate
from airflow_cloudsched.simulation.spot_adaptive import Adaptive
from airflow_cloudsched.simulation.spot_baselines import greedy, uniform_progress
from airflow_cloudsched.simulation.spot_optimum import optimum

WORK, CHANGEOVER, DEADLINE, PRICE_RATIO = 480, 2, 600, 3.0
POLICIES = {"Greedy": greedy, "Uniform Progress": uniform_progress, "Adaptive": Adaptive}
COLOURS = {"Spot capacity": "#9aa0a6", "Spot VM": "#0072b2", "On-demand VM": "#e69f00"}


def draw(scenario: Scenario, title: str) -> Figure:
    figure = Figure(figsize=(9, 2.9), layout="constrained")
    axes = figure.subplots()

    def bar(row: int, start: int, end: int, kind: str) -> None:
        width, left = (end - start) / TICKS_PER_HOUR, start / TICKS_PER_HOUR
        axes.barh(row, width, 0.6, left, color=COLOURS[kind], linewidth=0)

    tick = 0
    for available, run in groupby(scenario.zones[0][scenario.start :][:DEADLINE]):
        start, tick = tick, tick + len(list(run))
        if available:
            bar(0, start, tick, "Spot capacity")
    labels = [f"Capacity\noptimum {optimum(scenario) / scenario.on_demand_cost:.0%}"]
    for row, (name, policy) in enumerate(POLICIES.items(), 1):
        outcome = simulate(scenario, policy(scenario))
        labels.append(f"{name}\ncost {outcome.cost / scenario.on_demand_cost:.0%}")
        for vm in outcome.vms:
            bar(row, vm.start, vm.end, "On-demand VM" if vm.zone is None else "Spot VM")
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    axes.set(xlim=(0, DEADLINE / TICKS_PER_HOUR), xlabel="Hours from the start to the deadline")
    axes.set_title(title, fontsize=10, loc="left")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "left"]].set_visible(False)
    keys = [Patch(color=colour, label=kind) for kind, colour in COLOURS.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("start", type=float, help="hours into the trace")
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()
    start = round(args.start * TICKS_PER_HOUR)
    scenario = Scenario([read_trace(args.trace)], start, WORK, DEADLINE, CHANGEOVER, PRICE_RATIO)
    title = f"A 48 h job in {args.trace.stem} from hour {args.start:g}; costs are % of on-demand"
    draw(scenario, title).savefig(args.picture, dpi=110)


if __name__ == "__main__":
    main()
