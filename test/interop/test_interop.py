"""ulnet against Lustre's own modules. The kernel is in guest A and ulnet in B, unless stated."""

import json
import re

import pytest
from guest_lab import Ulnet, wait_until

SIZES = (8, 4 << 10, 68 << 10, 1 << 20)
LST_TESTS = ["ping"] + [f"brw {operation} size={size} check=full"
                        for operation in ("read", "write") for size in SIZES]
RAILS = pytest.mark.parametrize("rails", [(0,), (0, 1)], ids=["one_rail", "two_rails"])


def listed_nids(lnetctl_output):
    return re.findall(r"- +nid: (\S+)", lnetctl_output)


def assert_no_error_nodes(kernel, session_only=False):
    assert re.findall(r"Total (\d+) error nodes", kernel.end_batch(session_only)) == ["0", "0"]


def lst_passes(kernel, client, server, concurrency=2, loop=3, session_only=False):
    """Runs every test from `lst`, and checks that the kernel really moved the data."""
    before = kernel.counters()
    kernel.prepare_batch(client, server, LST_TESTS, concurrency, loop)
    kernel.run("lst run b")
    wait_until(lambda: "is stopped" in kernel.run("lst query b"), "the batch to finish")
    assert_no_error_nodes(kernel, session_only)
    after = kernel.counters()
    for counter in ("send_length", "recv_length"):
        assert after[counter] - before[counter] > concurrency * loop * sum(SIZES)


@RAILS
def test_lnetctl_pings_and_discovers_ulnet(kernel, b, rails):
    kernel.load(rails)
    Ulnet(b, rails).serve()
    nids = [b.nid(rail) for rail in rails]
    for nid in nids:
        assert listed_nids(kernel.run(f"lnetctl ping {nid}")) == nids
    discovered = kernel.run(f"lnetctl discover {nids[-1]}")
    assert listed_nids(discovered) == nids
    assert f"primary nid: {nids[0]}" in discovered and "Multi-Rail: true" in discovered
    assert kernel.errors() == []


@RAILS
def test_ulnet_pings_and_discovers_the_kernel(kernel, a, b, rails):
    kernel.load(rails)
    ulnet = Ulnet(b, rails)
    result = ulnet.perf(f"ping {' '.join(a.nid(rail) for rail in rails)} --count 5")
    assert (result["messages"], result["errors"]) == (5 * len(rails), 0)
    [found] = ulnet.shell().ask(f"discover {a.nid(rails[-1])}")
    assert found["nids_up"].split(",") == [a.nid(rail) for rail in rails]
    assert found["primary"] == a.nid() and found["multi_rail"]
    peer = kernel.run("lnetctl peer show")
    assert listed_nids(peer) == [b.nid(rail) for rail in rails]
    assert peer.count("primary nid") == 1 and "Multi-Rail: true" in peer
    assert kernel.errors() == []


@RAILS
@pytest.mark.parametrize("role", ["server", "client"])
def test_lst_drives_ulnet(kernel, a, b, role, rails):
    kernel.load(rails)
    server = Ulnet(b, rails).serve()
    lst_passes(kernel, *((a.nid(), b.nid()) if role == "server" else (b.nid(), a.nid())))
    server.stop()
    assert kernel.errors() == []


def test_ulnet_is_console_and_client_of_the_kernel(kernel, a, b):
    kernel.load()
    ulnet = Ulnet(b)
    ulnet.selftest_passes(a.nid(), "ping", count=100, depth=32)
    for operation in ("read", "write"):
        for size in SIZES:
            ulnet.selftest_passes(a.nid(), operation, size)
    assert kernel.errors() == []


def test_ulnets_console_makes_the_kernel_a_client(kernel, a, b):
    kernel.load()
    b.run("ip address add 192.0.2.3/24 dev eth0")
    try:
        Ulnet(b).serve()
        lines = b.run(f"{b.program('test/interop/console')} 192.0.2.3@o2ib {a.nid()} {b.nid()}")
    finally:
        b.run("ip address del 192.0.2.3/24 dev eth0")
    assert lines.splitlines() == (
        ["length=0 rpcs=6 errors=0 written=0 read=0"]
        + [f"length={size} rpcs=6 errors=0 written=0 read={6 * size}" for size in SIZES]
        + [f"length={size} rpcs=6 errors=0 written={6 * size} read=0" for size in SIZES])
    assert kernel.errors() == []


def test_ulnet_leaves_a_node_to_lst_unless_forced_and_frees_it_on_ctrl_c(kernel, a, b):
    kernel.load().run(f"lst new_session theirs\nlst add_group held {a.nid()}")
    ulnet = Ulnet(b)
    refused = ulnet.start("ulnet-perf", f"selftest ping {a.nid()} --count 1")
    refused.wait(1)
    assert '"theirs"' in refused.text("err")
    forced = ulnet.start("ulnet-perf", f"selftest ping {a.nid()} --seconds 600 --rate 20 --force")
    wait_until(lambda: "session: ulnet" in kernel.run("lst ping --group held"), "the takeover")
    forced.signal("INT")
    forced.wait(None)
    assert "Unknown" in kernel.run("lst ping --group held")


@pytest.mark.parametrize("test", ["ping", "brw read size=68k", "brw write size=68k"])
def test_lst_stat_counts_the_same_traffic_at_both_ends(kernel, a, b, test):
    kernel.load()
    Ulnet(b).serve()
    kernel.prepare_batch(a.nid(), b.nid(), [test], 4)
    kernel.run("lst run b")
    rates = kernel.rates(4, "client", "server")
    assert_no_error_nodes(kernel)
    print(rates)
    client, server = rates["client"], rates["server"]
    assert client["messages_in"] > 20
    # A kernel client that answers a GET by RDMA counts no message for it.
    unsent = 2 if "write" in test else 1
    assert server["messages_in"] == pytest.approx(client["messages_out"] * unsent, rel=0.1)
    assert server["messages_out"] == pytest.approx(client["messages_in"], rel=0.1)
    assert server["mib_in"] == pytest.approx(client["mib_out"], rel=0.1, abs=0.011)
    assert server["mib_out"] == pytest.approx(client["mib_in"], rel=0.1, abs=0.011)


def test_lst_stat_shows_the_rate_that_ulnet_reports(kernel, a, b):
    kernel.load().run(f"lst new_session watch\nlst add_group node {a.nid()}")
    start = kernel.counters()["recv_count"]
    pings = Ulnet(b).start("ulnet-perf", f"ping {a.nid()} --rate 100 --depth 8 --seconds 8 --json")
    wait_until(lambda: kernel.counters()["recv_count"] > start + 50, "the pings")
    seen = kernel.rates(4, "node")["node"]["messages_in"]
    reported = json.loads(pings.wait())["messages_per_s"]
    print(seen, reported)
    assert seen == pytest.approx(reported, rel=0.1)


@pytest.mark.parametrize("theirs, ours", [(8, 32), (32, 8)])
def test_unequal_peer_credits_work_whichever_side_dials(kernel, a, b, theirs, ours):
    kernel.load(ko2iblnd=f"peer_credits={theirs}")
    ulnet = Ulnet(b, tunables=f"peer_credits={ours}")
    server = ulnet.serve()
    lst_passes(kernel, a.nid(), b.nid(), concurrency=8, loop=1)
    server.stop()
    ulnet.both_ways_pass(a.nid())


def test_four_connections_to_a_peer_work_whichever_side_dials(kernel, a, b):
    kernel.load(ko2iblnd="conns_per_peer=4")
    ulnet = Ulnet(b, tunables="conns_per_peer=4")
    server = ulnet.serve()
    lst_passes(kernel, a.nid(), b.nid())
    assert b.connections() == 4
    server.stop()
    wait_until(lambda: b.connections() == 0, "the connections to close")
    writes = ulnet.start("ulnet-perf", f"selftest write {a.nid()} --size 8192 --verify --seconds 4")
    wait_until(lambda: b.connections() == 4, "four connections", 10)
    writes.wait()
    assert kernel.errors() == []


@pytest.mark.parametrize("winner", ["ulnet", "kernel"])
def test_simultaneous_connects_leave_one_connection(kernels, winner):
    # The higher NID, which is B's, wins.
    kernel, other = kernels if winner == "ulnet" else reversed(kernels)
    theirs, ours = kernel.load().guest, other.guest
    shell = Ulnet(ours).shell()
    ours.run(f"busybox ping -c1 {theirs.address()}")  # So that ARP is not delayed.
    with ours.delayed(1.5), theirs.delayed(1.5):
        ping = kernel.start(f"lnetctl ping {ours.nid()} --timeout 60")
        assert shell.ask(f"ping {theirs.nid()} --timeout 60")[0]["primary"] == theirs.nid()
        assert listed_nids(ping.wait()) == [ours.nid()]
    [peer] = shell.ask("show peers")
    assert peer["races_won" if winner == "ulnet" else "races_lost"] >= 1
    assert len(shell.ask("show conns")) == 1
    assert kernel.errors() == []


def test_the_kernel_carries_on_when_ulnet_is_killed_under_load_and_restarts(kernel, a, b):
    kernel.load()
    ulnet = Ulnet(b)
    writes = ulnet.start("ulnet-perf", f"selftest write {a.nid()} --size 69632 --seconds 600")
    wait_until(lambda: kernel.counters()["recv_length"] > 1 << 20, "traffic")
    writes.signal("KILL")
    writes.wait(None)
    result = ulnet.perf(f"selftest read {a.nid()} --size 69632 --count 20 --verify --force")
    assert (result["messages"], result["errors"]) == (20, 0)
    ulnet.serve()
    lst_passes(kernel, a.nid(), b.nid(), session_only=True)


def test_ulnet_carries_on_when_the_kernel_restarts(kernel, a, b):
    server = Ulnet(b).serve()
    for _ in range(2):
        kernel.load()
        lst_passes(kernel, b.nid(), a.nid())
        assert kernel.errors() == []
        kernel.unload()
    server.stop()


def routed_through(router, guest, rail):
    """A configuration with one interface on `rail`, and a route to the other rail's net."""
    near, far = (router.nid(each).split("@")[1] for each in (rail, 1 - rail))
    return guest.file(f"net:\n- net type: {near}\n  local NI(s):\n  - interfaces:\n"
                      f"      0: eth{rail}\nroute:\n- net: {far}\n  gateway: {router.nid(rail)}\n")


@pytest.mark.parametrize("far_end", ["ulnet", "kernel"])
def test_traffic_crosses_a_kernel_router(kernels, a, b, far_end):
    router, far_kernel = kernels
    router.load_as_router()
    if far_end == "ulnet":
        Ulnet(b, config=routed_through(a, b, 1)).serve()
    else:
        far_kernel.load((1,))
        far_kernel.run(f"lnetctl route add --net o2ib --gateway {a.nid(1)}")
    near = Ulnet(b, config=routed_through(a, b, 0))
    near.selftest_passes(b.nid(1), "ping")
    near.both_ways_pass(b.nid(1), 1 << 20, count=4, depth=2)
    assert router.counters()["route_length"] > 8 << 20
    assert router.errors() == []
