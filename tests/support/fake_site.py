"""A cloud, its store and its agents on a fake clock, with faults to inject.

A job's command is "<seconds>" or "<seconds> <exit code>".
"""

from dataclasses import dataclass, field

from airflow_cloudsched.clouds.base import CloudUnreachable, CloudVM, LaunchRequest, NoCapacity
from airflow_cloudsched.core.money import DOLLAR
from airflow_cloudsched.core.offers import Offer
from airflow_cloudsched.runners.base import Heartbeat, Result, StoredFile

# A dollar a second, so that amounts read as times.
SMALL = Offer("small", 1, 4 << 30, 3600 * DOLLAR, boot_s=30, stop_s=5)
START = 1_800_000_000.0  # 08:00 UTC on Friday 15 January 2027


@dataclass
class Machine:
    request: LaunchRequest
    launched: float
    lease_end: float
    word_at: float
    ended: float | None = None
    heartbeat: Heartbeat | None = None
    next_order: int = 1
    running: dict = field(default_factory=dict)  # attempt -> (start, job)
    hung: bool = False


class FakeSite:
    url = "fake://store"

    def __init__(self, offers=(SMALL,)):
        self.now = START
        self._offers = offers
        self.machines = {}
        self.orders, self.results, self.files = {}, {}, {}
        self.starts = []  # (attempt, time)
        self.before_effect = lambda: None
        self.cloud_down = self.store_down = self.no_capacity = self.init_fails = False
        self.invisible_s = 0.0

    def alive(self):
        return [machine for machine in self.machines.values() if machine.ended is None]

    def bill(self):
        return sum(
            m.request.offer.bill((m.ended or self.now) - m.launched) for m in self.machines.values()
        )

    def advance(self, seconds):
        for _ in range(round(seconds)):
            self.now += 1
            for machine in self.alive():
                if not machine.hung:
                    self._run_agent(machine)

    def _run_agent(self, machine):
        ready_at = machine.launched + machine.request.offer.boot_s
        ready = self.now >= ready_at and not self.init_fails
        while (order := self.orders.get((machine.request.key, machine.next_order))) is not None:
            machine.next_order += 1
            machine.word_at = self.now
            if order["kind"] == "lease":
                machine.lease_end = max(machine.lease_end, order["until"])
            elif order["kind"] == "run":
                machine.running[order["attempt"]] = (self.now, order)
                self.starts.append((order["attempt"], self.now))
            elif order["attempt"] in machine.running:
                self._end_attempt(machine, order["attempt"], "cancelled")
        for attempt, (start, order) in list(machine.running.items()):
            machine.word_at = self.now
            seconds, *code = order["command"].split()
            if self.now >= start + float(seconds):
                self._end_attempt(machine, attempt, "failed" if code else "ok")
        why = self._why_end(machine, ready_at)
        if self.now >= ready_at:
            detail = "no such package" if why == "init_failed" else ""
            machine.heartbeat = Heartbeat(self.now, ready_at if ready else None, why, detail)
        if why:
            for attempt in list(machine.running):
                self._end_attempt(machine, attempt, "interrupted")
            machine.ended = self.now

    def _why_end(self, machine, ready_at):
        if self.now >= machine.lease_end:
            return "lease"
        if self.now >= ready_at and self.init_fails:
            return "init_failed"
        return "idle" if self.now > machine.word_at + machine.request.idle_s else None

    def _end_attempt(self, machine, attempt, outcome):
        start, order = machine.running.pop(attempt)
        outputs = tuple(StoredFile(path, f"{attempt}/{path}", 1) for path in order["outputs"])
        self.results[attempt] = Result(outcome, start, self.now, detail=outcome, outputs=outputs)

    # The cloud

    def offers(self):
        return self._offers

    def launch(self, request):
        self._reach_cloud()
        if self.no_capacity:
            raise NoCapacity("no capacity")
        self.before_effect()
        machine = Machine(request, self.now, request.lease_end, self.now)
        self.machines.setdefault(request.key, machine)

    def live(self, installation):
        self._reach_cloud()
        found = [self.find(installation, machine.request.key) for machine in self.alive()]
        return [vm for vm in found if vm]

    def find(self, installation, key):
        self._reach_cloud()
        machine = self.machines.get(key)
        if machine is None or machine.request.installation != installation:
            return None
        if self.now < machine.launched + self.invisible_s:
            return None
        request = machine.request
        return CloudVM(
            key, request.pool, request.offer.instance_type, machine.launched, machine.ended
        )

    def end(self, installation, key):
        self.before_effect()
        if self.find(installation, key) and self.machines[key].ended is None:
            self.machines[key].ended = self.now

    def _reach_cloud(self):
        if self.cloud_down:
            raise CloudUnreachable("timed out")

    # The runner and the store

    def lease_order(self, until):
        return {"kind": "lease", "until": until}

    def run_order(self, attempt, job):
        return {"kind": "run", "attempt": attempt, "command": job.command, "outputs": job.outputs}

    def cancel_order(self, attempt):
        return {"kind": "cancel", "attempt": attempt}

    def send(self, vm, number, order):
        self._reach_store()
        self.before_effect()
        assert self.orders.setdefault((vm, number), order) == order, "an order was changed"

    def heartbeat(self, vm):
        self._reach_store()
        return self.machines[vm].heartbeat if vm in self.machines else None

    def result(self, attempt):
        self._reach_store()
        return self.results.get(attempt)

    def output(self, attempt, chunk):
        started = any(attempt == each for each, _ in self.starts)
        return f"hello from {attempt[-1]}\n" if started and chunk == 0 else None

    def write(self, key, data):
        self.before_effect()
        self.files[key] = data

    def _reach_store(self):
        if self.store_down:
            raise OSError("the store is down")
