"""Jobs that checkpoint, and a look at what they saved."""

import itertools

from airflow_cloudsched.runners.base import Checkpointing

PRELUDE = """
unmark() { rm "$CLOUDSCHED_CHECKPOINT_READY"; }
mark() { touch "$CLOUDSCHED_CHECKPOINT_READY"; }
await() { until [ -e ~/"$1" ]; do sleep 0.02; done; }
"""
NEVER = 10_000.0


def submit(rig, command, attempt="a", *, job=None, **fields):
    plan = Checkpointing(**{"folder": "ckpt/", "series": "s/", "every_s": NEVER} | fields)
    rig.submit(PRELUDE + command, attempt, checkpointing=plan, **job or {})


def run(rig, command, attempt="a", **fields):
    submit(rig, command, attempt, **fields)
    return rig.result(attempt)


def saved(rig, attempt="a", series="s/"):
    found = (rig.runner.checkpoint(series, attempt, number) for number in itertools.count(1))
    return list(itertools.takewhile(bool, found))


def saved_text(rig, checkpoint, name="state"):
    """A file as a new attempt gets it, on a VM of its own."""
    other = type(rig)(rig.folder / "reader")
    other.folder.mkdir()
    other.store, other.runner, other.vm = rig.store, rig.runner, "reader"
    try:
        result = run(other.start(), f"cat ckpt/{name}", "reader", restore=checkpoint.manifest)
    finally:
        other.stop()
    assert result.outcome == "ok", result.detail
    return result.last_line
