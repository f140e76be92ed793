"""Measure a checkpoint's round trip through two local VMs, and their agents' peak memory.

The first VM writes random files and saves them. The second restores them, adds a byte to one
file and saves again. Needs Linux, and free disk of four times the checkpoint's size.
"""

from __future__ import annotations

import re
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from airflow_cloudsched.clouds.base import LaunchRequest
from airflow_cloudsched.clouds.local import LocalCloud
from airflow_cloudsched.clouds.local_settings import LocalSettings
from airflow_cloudsched.runners.agent import AgentRunner
from airflow_cloudsched.runners.base import Checkpoint, Checkpointing, JobSpec, Result
from airflow_cloudsched.stores.folder import FolderStore

T = TypeVar("T")

CASES = ((1, 2 * 10**9), (20_000, 1000), (49_000, 1000))  # files, and bytes in each
PATIENCE_S = 900

WRITE = """
python3 - <<'END'
import os
for number in range({files}):
    os.makedirs(f"ckpt/{{number // 500}}", exist_ok=True)
    with open(f"ckpt/{{number // 500}}/{{number}}", "wb") as file:
        for done in range(0, {size}, 2**20):
            file.write(os.urandom(min(2**20, {size} - done)))
END
"""
DIGEST = "digest=$(find ckpt -type f | sort | xargs cat | cksum)\n"
CHANGE = "echo >>ckpt/0/0\n"
FINISH = 'touch "$CLOUDSCHED_CHECKPOINT_READY"; echo "$PPID $digest"'


@dataclass(frozen=True)
class Leg:
    result: Result
    checkpoint: Checkpoint
    digest: str  # of the folder as written, or as restored
    peak_bytes: int

    @property
    def restore_s(self) -> float:
        return (self.result.command_started or 0.0) - self.result.started

    @property
    def save_s(self) -> float:
        return self.result.ended - self.checkpoint.marked_at


def round_trip(folder: Path, files: int, size: int) -> tuple[Leg, Leg]:
    plan = Checkpointing("ckpt", "series/", every_s=PATIENCE_S, keep_last=True)
    first = _leg(folder, "first", WRITE.format(files=files, size=size) + DIGEST, plan)
    resume = replace(plan, restore=first.checkpoint.manifest)
    return first, _leg(folder, "second", DIGEST + CHANGE, resume)


def _leg(folder: Path, name: str, command: str, plan: Checkpointing) -> Leg:
    store = FolderStore(folder / "store")
    cloud, runner = LocalCloud(LocalSettings(str(folder), boot_s=0), store), AgentRunner(store)
    runner.send(name, 1, runner.run_order(name, JobSpec(command + FINISH, checkpointing=plan)))
    lease_end = time.time() + 100 * PATIENCE_S  # so far off that it brings no save forward
    cloud.launch(LaunchRequest("benchmark", "pool", name, cloud.offers()[0], lease_end, 60))
    try:
        result = _until(lambda: runner.result(name))
        checkpoint = runner.checkpoint(plan.series, name, 1)
        if result.outcome != "ok" or checkpoint is None:
            raise RuntimeError(f"{result}: {runner.output(name, 0)}")
        agent, digest = result.last_line.split(maxsplit=1)
        [peak_kib] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc", agent, "status").read_text())
        return Leg(result, checkpoint, digest, int(peak_kib) * 1024)
    finally:
        cloud.end("benchmark", name)
        _until(lambda: not cloud.live("benchmark"))


def _until(condition: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError("the VM did not answer")
        time.sleep(0.05)
    return value


def main() -> None:
    print("| Checkpoint | Save | Restore | Save with one file changed | Agent's peak memory |")
    print("|---|---|---|---|---|")
    for files, size in CASES:
        with tempfile.TemporaryDirectory() as folder:
            first, second = round_trip(Path(folder), files, size)
        if first.digest != second.digest:
            raise SystemExit("The restored bytes differ.")
        peak_mb = max(first.peak_bytes, second.peak_bytes) / 1e6
        print(
            f"| {files:,} x {size:,} bytes | {first.save_s:.1f} s | {second.restore_s:.1f} s "
            f"| {second.save_s:.1f} s | {peak_mb:.0f} MB |",
            flush=True,
        )


if __name__ == "__main__":
    main()
