"""How much of a spot job is done, and how long the whole of it takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_NEARLY = 0.999  # a job that still runs is never done, whatever the prediction said
AFTER_OUTRUNNING = 0.5  # a job past its prediction is planned for as if half were left
_ENOUGH_TO_MEASURE = 0.05


@dataclass(frozen=True)
class Stretch:
    """Part of one attempt, from the start of its command."""

    instance_type: str
    started_from: float
    ran_s: float
    progress: float | None  # the job's own number at the end of it


def done_after(stretch: Stretch, runtimes: Mapping[str, float]) -> float:
    """The job's own number if it gives one, and otherwise its time over its runtime."""
    if stretch.progress is not None:
        return min(_NEARLY, stretch.progress)
    runtime = runtimes.get(stretch.instance_type)
    return min(_NEARLY, stretch.started_from + (stretch.ran_s / runtime if runtime else 0.0))


def outran(done: float) -> bool:
    return done >= _NEARLY


def measured_runtimes(
    predicted: Mapping[str, float], types: Sequence[str], stretches: Sequence[Stretch]
) -> dict[str, float]:
    """Scale the predictions to the pace that the job's own numbers show."""
    runtimes = dict(predicted) or dict.fromkeys(types, 1.0)
    gained = expected = 0.0
    for each in stretches:
        if each.progress is not None and runtimes.get(each.instance_type):
            gained += max(0.0, each.progress - each.started_from)
            expected += each.ran_s / runtimes[each.instance_type]
    if gained < _ENOUGH_TO_MEASURE or not expected:
        return dict(predicted)
    return {name: runtime * expected / gained for name, runtime in runtimes.items()}
