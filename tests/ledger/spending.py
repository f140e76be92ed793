"""Pools and VMs to charge for, and processes that spend at the same time."""

import multiprocessing
import random

from airflow_cloudsched.ledger import charges
from airflow_cloudsched.ledger.database import Ledger
from airflow_cloudsched.ledger.tables import PoolRow, VMRow
from tests.support.fake_run import FakeRun, job
from tests.support.fake_site import SMALL


def open_pool(url, run_id="run", **limits):
    run = FakeRun(url, [job("a", 1)], run_id=run_id, **limits).open()
    run.controller.ledger.close()
    return run.pool_id


def new_vm(session, pool_id, key, at):
    pool = session.get_one(PoolRow, pool_id)
    return VMRow(
        id=key,
        pool_id=pool_id,
        serial=0,
        site_id=pool.site_id,
        budget_id=pool.budget_id,
        offer=SMALL,
        state="intended",
        requested_at=at,
        paid_until=at + 1,
    )


def spend(url, pool_id, seed, *, around, turns, renewing, longest_s):
    """Launch, renew and settle at random.

    After each commit, yield a session to look with, and whether the money was granted, or None.
    """
    dice, ledger, mine = random.Random(seed), Ledger(url), []
    for turn in range(turns):
        paid = None
        with ledger.write() as session:
            if mine and dice.random() < 0.3:
                vm = session.get_one(VMRow, mine.pop())
                life = dice.uniform(0, 0.2) * (vm.paid_until - vm.requested_at)
                charges.settle(session, vm, vm.requested_at, vm.requested_at + life)
            else:
                if mine and dice.random() < renewing:
                    vm = session.get_one(VMRow, dice.choice(mine))
                else:
                    vm = new_vm(session, pool_id, f"{seed}-{turn}", around - dice.uniform(0, 300))
                paid = charges.reserve(session, vm, vm.paid_until + dice.uniform(1, longest_s), 0)
                if paid and vm.id not in mine:
                    # Unconfirmed, it would hold money for a late launch, which no charge shows.
                    vm.number, vm.launched_at = turn + 1, vm.requested_at
                    mine.append(vm.id)
        with ledger.read() as session:
            yield session, paid


def in_processes(call, arguments):
    """Make the calls at once, each in a process. Return their results, in any order."""
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(len(arguments)), context.Queue()

    def work(*its):
        barrier.wait()
        results.put(call(*its))

    workers = [context.Process(target=work, args=each) for each in arguments]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * len(workers)
    return [results.get() for _ in workers]
