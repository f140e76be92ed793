"""Wait on real processes."""

import time

import psutil


def until(condition, what="the condition", *, patience_s=60, pause_s=0.01):
    give_up_at = time.monotonic() + patience_s
    while not (found := condition()):
        assert time.monotonic() < give_up_at, f"gave up waiting for {what}"
        time.sleep(pause_s)
    return found


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
