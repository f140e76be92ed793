from airflow_cloudsched.core.allocation import Split, Use, cost_of_uses, split_bill
from airflow_cloudsched.core.money import DOLLAR
from tests.support.fake_site import SMALL

USES = [Use("one", 30, 90, cpus=1), Use("three", 50, 90, cpus=3), Use("x", 100, 110, 1, lost=True)]


def test_jobs_on_one_vm_share_its_price_by_cpus():
    assert cost_of_uses(SMALL, USES) == {"one": 30 * DOLLAR, "three": 30 * DOLLAR, "x": 10 * DOLLAR}


def test_the_parts_add_up_to_the_bill_even_if_clocks_disagree():
    assert split_bill(120 * DOLLAR, SMALL, 25, USES) == Split(
        *(n * DOLLAR for n in (60, 25, 25, 10))
    )
    assert split_bill(65 * DOLLAR, SMALL, 25, USES) == Split(work=60 * DOLLAR, lost=5 * DOLLAR)
