"""When the local cloud's zones have spot capacity, replayed from traces."""

from __future__ import annotations

import hashlib
import json
import math
from pathlib import Path

from airflow_cloudsched.clouds.local_settings import LocalSettings
from airflow_cloudsched.clouds.local_vm.record import write_once
from airflow_cloudsched.formats.spot_trace import TICK_S, read_trace


def up_until(settings: LocalSettings, zone: str, now: float) -> float:
    """When the zone next goes down: `now` if it is down, and infinity if it never is."""
    paths = dict(settings.spot_traces)
    if not paths:
        return math.inf
    first_use = _first_use(settings, now)
    if zone not in paths:
        return math.inf
    trace = read_trace(Path(paths[zone]))
    played_s = settings.trace_start_h * 3600 + max(0.0, now - first_use) * settings.trace_speed
    tick = int(played_s // TICK_S)
    for later in range(tick, tick + len(trace)):
        if not trace[later % len(trace)]:
            return now + max(0.0, later * TICK_S - played_s) / settings.trace_speed
    return math.inf


def _first_use(settings: LocalSettings, now: float) -> float:
    """Kept on disk, so that every process is at the same point of the traces."""
    replay = [sorted(settings.spot_traces), settings.trace_speed, settings.trace_start_h]
    digest = hashlib.sha256(json.dumps(replay).encode()).hexdigest()
    file = Path(settings.folder, "traces", f"{digest[:12]}.json")
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        write_once(file, {"at": now})
    return float(json.loads(file.read_bytes())["at"])
