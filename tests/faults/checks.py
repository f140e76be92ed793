"""What must hold whatever strikes. The ledger is read by plain SQL, apart from the product's."""

from collections import Counter

from airflow_cloudsched.core.money import DOLLAR
from tests.faults.scenario import AMPLE, ON_DEMAND, SKEW_S
from tests.support.fake_volumes import PER_HOUR

_LEASES = """
    SELECT id, state, requested_at, paid_until FROM cloudsched_vms
    UNION ALL SELECT id, state, requested_at, paid_until FROM cloudsched_rentals"""
_ATTEMPTS = """
    SELECT a.id, a.state, j.state, j.pool_id
    FROM cloudsched_attempts a JOIN cloudsched_jobs j ON j.id = a.job_id"""
_WITH_VMS = "SELECT pool_id FROM cloudsched_vms WHERE state != 'gone'"
_CHARGES = "SELECT coalesce(vm_id, rental_id), state, amount FROM cloudsched_charges"
_ENDS = "SELECT id, ended_at FROM cloudsched_vms"
_PAID = """
    SELECT pool_id, starts, ends, amount FROM cloudsched_charges WHERE state != 'overrun'"""
_ROUNDING = DOLLAR // 10**5  # the ledger cuts a charge at a whole microsecond
_LIVE = ("running", "draining", "cancelling")


class Violation(AssertionError):
    def __init__(self, rule, detail):
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


def require(holds, rule, detail):
    if not holds:
        raise Violation(rule, detail)


def job_of(attempt):
    return attempt.rpartition("-")[0]


class Checks:
    def __init__(self, world, ledger, scenario, runs):
        self.world, self.ledger, self.runs = world, ledger, runs
        self.budget, self.midnight = scenario.budget, scenario.midnight
        self.leases, self.passed_over = {}, Counter()
        self.given_up = set()  # attempts whose job failed first, with its pool
        world.on_start = self.on_start

    def on_start(self, attempt, spec):
        world, job = self.world, job_of(attempt)
        for machine in world.alive():
            others = [each for each in machine.running if each != attempt and job_of(each) == job]
            require(not others, "runs twice", f"{attempt} starts while {others} may be alive")
        if spec.checkpointing:
            saves = [
                save
                for each, _ in world.starts
                if job_of(each) == job
                for save in world.checkpoints.get(each, ())
            ]
            newest = saves[-1].manifest if saves else None
            gone = spec.checkpointing.on_volume and world.volumes.deleted
            restored = spec.checkpointing.restore
            require(restored == newest or gone, "work lost", f"{restored} is not {newest}")

    def after(self, stepper):
        """Whenever a stepper ends, dies or gives way."""
        whole = stepper.stepped and stepper.clean
        self._money()
        self._reservations()
        self._leases(stepper.began if whole else None, stepper.dag_run.pool_id)
        self._results(stepper if whole else None)

    def _money(self):
        self._within_limits(self.world.meter.by_pool, self.world.meter.by_period, "overspent")

    def _within_limits(self, by_pool, by_period, rule):
        for run in self.runs:
            cost, limit = by_pool[run.pool_id], run.request.max_cost
            require(cost <= limit, rule, f"${cost / DOLLAR} of max_cost ${limit / DOLLAR}")
        for period, cost in by_period.items() if self.budget else ():
            limit = self.budget.usd
            require(cost <= limit * DOLLAR, rule, f"${cost / DOLLAR} of ${limit} in {period}")

    def _reservations(self):
        """All that the ledger has paid for, were every lease to run to its end."""
        by_pool, by_period = Counter(), Counter()
        for pool_id, starts, ends, amount in self.ledger.ask(_PAID):
            by_pool[pool_id] += amount
            cut = min(max(starts, self.midnight), ends)
            for start, end in (starts, cut), (cut, ends):
                by_period[self.world.meter.period(start)] += (
                    amount * (end - start) / (ends - starts)
                )
        rounded = {period: amount - _ROUNDING for period, amount in by_period.items()}
        self._within_limits(by_pool, rounded, "overreserved")

    def _leases(self, reaped_at, stepped_pool):
        world = self.world
        self.leases = {key: row for key, *row in self.ledger.ask(_LEASES)}
        for machine in world.alive():
            key, stop_s = machine.request.key, machine.request.offer.stop_s
            require(key in self.leases, "unpaid", f"{key} is not in the ledger")
            _, requested_at, paid_until = self.leases[key]
            require(machine.lease_end + stop_s <= paid_until + 1e-3, "unpaid", f"{key}'s lease")
            world.paid_until[key] = paid_until - max(0, requested_at - machine.launched)
            if self._was_due(key, machine.launched, reaped_at):
                require(key in world.ending, "unreaped", f"{key} is past its lease")
        for volume in world.volumes.existing():
            state, requested_at, paid_until = self.leases[volume.key]
            early_s = max(0, requested_at - volume.created)
            world.paid_until[volume.key] = 0 if state == "gone" else paid_until - early_s
            if self._was_due(volume.key, volume.created, reaped_at):
                # Once no VM can hold it, its pool gives it up: one step to stop, one to wind up.
                if volume.pool == stepped_pool and (stepped_pool,) not in self.ledger.ask(
                    _WITH_VMS
                ):
                    self.passed_over[volume.key, paid_until] += state != "ending"
                seen_to = state != "gone" and self.passed_over[volume.key, paid_until] <= 2
                require(seen_to, "unreaped", f"{volume.key} is {state} past its lease")

    def _was_due(self, key, made_at, reaped_at):
        """Whether a step that began then could see it, and could tell that its time was up."""
        visible_at = max(made_at, self.world.shown_at.get(key, 0))
        return reaped_at is not None and reaped_at > max(visible_at, self.leases[key][2] + SKEW_S)

    def _results(self, whole_step):
        finished = [key for key, result in self.world.results.items() if result.outcome == "ok"]
        twice = [job for job, times in Counter(map(job_of, finished)).items() if times > 1]
        require(not twice, "two results", twice)
        alive = {attempt for machine in self.world.alive() for attempt in machine.running}
        for attempt, state, job_state, pool_id in self.ledger.ask(_ATTEMPTS):
            queued_again = attempt in alive and job_state == "queued"
            require(not queued_again, "runs twice", f"{attempt} is alive, and its job is queued")
            if state in _LIVE and job_state == "failed":
                self.given_up.add(attempt)
            if attempt not in finished:
                continue
            if state not in _LIVE:
                counts = state == "ended" and (job_state == "done" or attempt in self.given_up)
                require(counts, "result lost", f"{attempt} is {state}, and its job {job_state}")
            elif whole_step and whole_step.dag_run.pool_id == pool_id:
                require(attempt not in whole_step.results, "result lost", f"{attempt} was missed")

    def at_the_end(self):
        self._money()
        world, charged, overrun = self.world, Counter(), set()
        for key, state, amount in self.ledger.ask(_CHARGES):
            require(state != "reserved", "unsettled", f"{key} still holds money")
            charged[key] += amount
            overrun |= {key} if state == "overrun" else set()
        for key, cost in world.meter.by_key.items():
            detail = f"{key} cost ${cost / DOLLAR}, and is charged ${charged[key] / DOLLAR}"
            # No cloud tells when a volume went, so the ledger goes by the stepper's clock.
            doubt = 0 if key in world.machines else PER_HOUR * SKEW_S // 3600
            require(charged[key] + doubt >= cost, "unrecorded", detail)
        for key, machine in world.machines.items():
            _, requested_at, paid_until = self.leases[key]
            unpaid_s = (machine.ended - machine.launched) - (paid_until - requested_at)
            if key not in overrun:
                require(unpaid_s <= 1e-3, "unrecorded", f"{key}'s overrun")
                continue
            require(unpaid_s > 0, "overcharged", f"{key} did not overrun")
            require(key in world.ever_hung, "unpaid", f"{key} was not hung")
            world.struck["overrun, recorded"] += 1
        self._no_overcharge(charged)
        for run in self.runs:
            self._ending(run)

    def _no_overcharge(self, charged):
        """A VM costs its bill. One that the cloud did not show may cost its whole lease."""
        world = self.world
        for key, ended_at in self.ledger.ask(_ENDS):
            machine, (_, requested_at, paid_until) = world.machines.get(key), self.leases[key]
            if ended_at == paid_until and not (machine and machine.ended == ended_at):
                most = max(paid_until - requested_at, ON_DEMAND.minimum_s) * DOLLAR
            elif machine and machine.request.offer.spot:  # at its maximum, if prices were not had
                offer = machine.request.offer
                most = (
                    max(machine.ended - machine.launched, offer.minimum_s) * offer.per_hour / 3600
                )
            else:
                most = world.meter.by_key[key]
            detail = f"{key} is charged ${charged[key] / DOLLAR}, above ${most / DOLLAR}"
            require(charged[key] <= most + _ROUNDING, "overcharged", detail)

    def _ending(self, run):
        """A task is done only with a result, and fails only for a cause that was there."""
        world, short = self.world, self.budget or run.request.max_cost < AMPLE * DOLLAR
        finished = {job_of(key) for key, result in world.results.items() if result.outcome == "ok"}
        deaf = "throttled store" in world.until
        unheard = [machine for machine in world.machines.values() if deaf or not machine.heartbeat]
        for instance, state in run.states.items():
            job, error = run.jobs.get(instance), run.errors.get(instance)
            require(state != "done" or job in finished, "no result", instance)
            causes = {
                "BudgetExhausted": short,
                "BudgetTooSmall": short,
                "DeadlineImpossible": short,
                "DiskFull": job in world.out_of_disk,
                "JobLost": sum(job_of(each) == job for each, _ in world.starts) > 1,
                "BootFailed": len(unheard) >= 3,
            }
            require(not error or causes.get(error.partition(":")[0]), "failed for nothing", error)
