"""What the spot policy is measured against. Each takes the first zone that has capacity."""

from __future__ import annotations

from airflow_cloudsched.simulation.spot import Policy, Scenario, World


def on_demand(scenario: Scenario) -> Policy:
    def policy(world: World) -> None:
        if world.launched is None:
            world.launch(None)

    return policy


def greedy(scenario: Scenario) -> Policy:
    """Spot, or wait, until the slack is gone; then on-demand to the end."""

    def policy(world: World) -> None:
        if world.launched is None:
            out_of_slack = _slack(scenario, world) < 2 * scenario.changeover
            if out_of_slack or not (_take_spot(world) or _slack(scenario, world)):
                world.launch(None)

    return policy


def uniform_progress(scenario: Scenario, *, eager: bool = False) -> Policy:
    """Keep up with a straight line to the deadline (Wu et al., "Can't Be Late", NSDI 2024).

    On-demand is kept until the job is two changeovers ahead of the line. With `eager`, it is left
    for spot before that.
    """
    rate, margin = scenario.work / scenario.deadline, 2 * scenario.changeover

    def policy(world: World) -> None:
        if world.zone is not None:
            return
        has_vm, slack = world.launched is not None, _slack(scenario, world)
        catching_up = has_vm and world.done < rate * (world.tick + margin)
        if slack >= margin and (eager or not catching_up) and _take_spot(world):
            return
        if slack < max(margin, 1) or catching_up or world.done < rate * world.tick:
            if not has_vm:
                world.launch(None)
        else:
            world.release()

    return policy


def _slack(scenario: Scenario, world: World) -> int:
    return scenario.deadline - world.tick - (scenario.work - world.done)


def _take_spot(world: World) -> bool:
    capacity = world.capacity()
    return any(capacity) and world.launch(capacity.index(True))
