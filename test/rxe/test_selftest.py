"""What test/interop asks of ulnet and a kernel, between two ulnet nodes that act as kernels do."""

import pytest
from guest_lab import Ulnet, booted_guests, wait_until

PLAIN = "extensions=off"


@pytest.fixture(scope="module")
def booted():
    with booted_guests(600) as guests:
        yield guests


@pytest.fixture
def guests(booted):
    yield booted
    for guest in booted:
        guest.kill_jobs()


def test_every_selftest_passes_its_full_check(guests):
    a, b = guests
    server = Ulnet(b, tunables=PLAIN).serve()
    client = Ulnet(a, tunables=PLAIN)
    client.selftest_passes(b.nid(), "ping", count=100, depth=32)
    for size in (8, 4 << 10, 68 << 10, 1 << 20):
        client.both_ways_pass(b.nid(), size, count=4, depth=2)
    server.stop()


@pytest.mark.parametrize("dialling, listening", [(8, 32), (32, 8)])
def test_unequal_peer_credits_work_whichever_side_has_more(guests, dialling, listening):
    a, b = guests
    Ulnet(b, tunables=f"{PLAIN},peer_credits={listening}").serve()
    Ulnet(a, tunables=f"{PLAIN},peer_credits={dialling}").both_ways_pass(b.nid(), 8192)


def test_four_connections_carry_checked_writes(guests):
    a, b = guests
    Ulnet(b, tunables=PLAIN).serve()
    writes = Ulnet(a, tunables=f"{PLAIN},conns_per_peer=4").start(
        "ulnet-perf", f"selftest write {b.nid()} --size 8192 --verify --seconds 4")
    wait_until(lambda: b.connections() == 4, "four connections")
    writes.wait()


def test_two_rails_are_discovered_as_one_node_and_both_carry_selftest(guests):
    a, b = guests
    Ulnet(b, (0, 1), PLAIN).serve()
    client = Ulnet(a, (0, 1), PLAIN)

    def sent():
        return [int(each) for each in
                a.run("cat /sys/class/net/eth[01]/statistics/tx_bytes").split()]
    before = sent()
    client.selftest_passes(b.nid(1), "write", 68 << 10, count=64, depth=4)
    assert all(after - earlier > 8 * (68 << 10) for after, earlier in zip(sent(), before))
    [found] = client.shell().ask(f"discover {b.nid(1)}")
    assert (found["primary"], found["nids_up"]) == (b.nid(), f"{b.nid()},{b.nid(1)}")
