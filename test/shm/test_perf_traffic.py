"""PUT and GET between processes."""

import signal
from contextlib import ExitStack

import pytest
from perf import SOURCE, check_every_size, check_killed_server, check_saturation, run

both_ways = pytest.mark.parametrize("extensions", ["extensions=on", "extensions=off"])


@both_ways
@pytest.mark.parametrize("mode", ["put", "get", "pingpong"])
def test_every_size_arrives_intact_and_once_at_even_and_odd_offsets(side, mode, extensions):
    with side(1, extensions).serve() as server:
        runs = [run for offset in (0, 4093) for run in check_every_size(
            side(2, extensions), ["1@shm"], mode, 40, "--offset", offset)]
        served = server.stop()
    assert served["errors"] == 0
    assert served["messages"] == sum(run["messages"] for run in runs)
    assert served["bytes"] == sum(run["bytes"] for run in runs)


@pytest.mark.parametrize("ours, theirs, packed",
                         [("on", "on", True), ("on", "off", False), ("off", "on", False)])
def test_messages_are_packed_only_if_both_sides_have_the_extensions(side, ours, theirs, packed):
    with side(1, f"extensions={theirs}").serve():
        result = side(2, f"extensions={ours}").measure("put", "1@shm", "--verify", "--count", 5000)
    assert result["messages"] == 5000
    assert (result["counters"]["frames_sent"] < result["counters"]["send_count"]) == packed


@both_ways
def test_every_shard_of_a_client_carries_verified_traffic(side, extensions):
    targets = ["1@shm", "2@shm", "3@shm"]
    with ExitStack() as servers:
        for address in (1, 2, 3):
            servers.enter_context(side(address, extensions).serve())
        for mode in ("put", "get"):
            for result in check_every_size(side(9, extensions, shards=3), targets, mode, 20,
                                           "--offset", 1):
                assert sorted(link["shard"] for link in result["links"]) == [0, 1, 2]
                assert all(link["messages"] == 20 for link in result["links"])


@both_ways
def test_every_shard_of_a_server_carries_verified_traffic(side, extensions):
    with side(1, extensions, shards=3).serve() as server, ExitStack() as stack:
        clients = [stack.enter_context(side(address, extensions).start(
            mode, "1@shm", "--verify", "--mix", "0,1,3976,3977,65537,1M", "--offset", 3,
            "--seconds", 600)) for address, mode in ((2, "put"), (3, "get"), (4, "put"))]
        for client in clients:
            client.await_traffic()
        for client in clients:
            client.popen.send_signal(signal.SIGINT)
        results = [client.finish(1)[0] for client in clients]
        served = server.stop()
    assert all(result["errors"] == 0 for result in results)
    assert sorted(result["links"][0]["remote_shard"] for result in results) == [0, 1, 2]
    assert [shard["messages"] > 0 for shard in served["shards"]] == [True] * 3
    assert served["errors"] == 0


@both_ways
@pytest.mark.parametrize("mode", ["put", "get"])
def test_both_directions_saturated_at_depth_8_never_stall(side, mode, extensions):
    with side(1, extensions, "peer_credits=8").serve():
        check_saturation(side(2, extensions, "peer_credits=8"), "1@shm", mode, 10_000)


@pytest.mark.parametrize("options", ["put --malloc", "get --malloc", "put --cold --ack"])
def test_other_kinds_of_memory_arrive_intact(side, options):
    mode, *switches = options.split()
    with side(1).serve():
        check_every_size(side(2), ["1@shm"], mode, 40, "--offset", 5, *switches)


@pytest.mark.parametrize("mode", ["put", "get", "pingpong"])
def test_a_killed_server_gives_errors_and_not_a_hang(side, mode):
    check_killed_server(side(2), side(1), mode)


def test_a_server_that_has_stopped_running_times_out(side):
    with side(1).serve() as server, side(2).start("put", "1@shm", "--seconds", 600, "--timeout",
                                                  2) as client:
        client.await_traffic()
        server.popen.send_signal(signal.SIGSTOP)
        assert "stopped" in client.finish(1)[0]["failure"]


def test_a_server_outlives_a_killed_client(side):
    with side(1).serve() as server:
        with side(2).start("get", "1@shm", "--size", "1M", "--seconds", 600) as victim:
            victim.await_traffic()
        assert side(2).measure("put", "1@shm", "--verify", "--count", 100)["messages"] == 100
        assert server.stop(signal.SIGINT)["sessions"] == 2


def test_a_wrong_nid_fails_with_the_remedy_while_other_targets_run(side):
    with side(1).serve(), side(2).start("put", "1@shm", "7@shm", "--count", 100) as client:
        result, log = client.finish(1)
    assert [link["messages"] for link in result["links"]] == [100, 0]
    assert "7@shm: nobody is listening" in log and "ulnet-perf serve" in log


def test_a_target_on_another_net_fails_with_the_remedy(side):
    done = side(2).run("put", "1@shm3")
    assert done.returncode == 1 and "give --ni an interface on that net" in done.stderr


def test_a_taken_nid_is_refused_with_the_remedy(side):
    with side(1).serve():
        done = side(1).run("serve", "--seconds", 1)
    assert done.returncode == 1 and "domain=" in done.stderr and done.stdout == ""


def test_the_demo_verifies_and_measures():
    done = run([SOURCE / "apps/demo"])
    assert done.returncode == 0, done.stderr
    for text in ("put, verified", "get, verified", "half round trips", "B/s", "No errors"):
        assert text in done.stdout
