import pytest


def test_every_offer_has_a_price_and_a_time_to_stop(site):
    assert site.cloud.offers()
    assert all(offer.per_hour > 0 and offer.stop_s > 0 for offer in site.cloud.offers())


def test_a_launched_vm_runs_its_init_script_and_then_jobs(site):
    site.store.write("init.sh", b"echo ready >~/note")
    site.launch(init_script="init.sh")
    assert site.run("cat ~/note").last_line == "ready"


@pytest.mark.parametrize("key", ["vm", ".pool 1/vm é%41"])
def test_a_vm_is_live_in_its_own_installation_until_it_is_ended(site, key):
    site.launch(key)
    [vm] = site.until(lambda: site.cloud.live("lab"))
    assert (vm.key, vm.pool, vm.ended) == (key, "pool", None)
    assert vm.instance_type == site.cloud.offers()[0].instance_type
    assert (site.cloud.live("other"), site.cloud.find("other", key)) == ([], None)
    site.cloud.end("lab", key)
    assert site.ended(key).ended >= vm.launched
    assert site.cloud.live("lab") == []


def test_a_key_launches_once_even_after_its_vm_has_ended(site):
    site.launch()
    first = site.until(lambda: site.cloud.find("lab", "vm"))
    site.launch()
    assert site.cloud.live("lab") == [first]
    site.cloud.end("lab", "vm")
    ended = site.ended()
    site.launch()
    site.cloud.end("lab", "vm")
    assert (site.cloud.live("lab"), site.cloud.find("lab", "vm")) == ([], ended)


def test_ending_an_unknown_vm_does_nothing(site):
    site.cloud.end("lab", "vm")
    assert site.cloud.find("lab", "vm") is None


def test_a_vm_ends_itself_when_its_lease_lapses(site):
    request = site.request(lease_s=1)
    site.cloud.launch(request)
    assert site.ended().ended >= request.lease_end
    assert site.runner.heartbeat("vm").ended == "lease"


def test_a_vm_ends_itself_when_idle(site):
    site.launch(idle_s=0.1)
    site.ended()
    assert site.runner.heartbeat("vm").ended == "idle"
