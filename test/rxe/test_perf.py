"""ulnet-perf on soft-RoCE. It runs inside a guest that has all four addresses."""

import json
import resource
from contextlib import ExitStack

import pytest
from perf import SIZES, Side, check_every_size, check_killed_server, check_saturation, listed, run

A, B, C = "192.0.2.1@o2ib", "192.0.2.2@o2ib", "192.0.2.3@o2ib"
ON = "extensions=on"


@pytest.fixture(scope="module", autouse=True)
def third_address():
    run(["ip", "address", "add", "192.0.2.3/24", "dev", "eth0"], check=True)


@pytest.mark.parametrize("extensions", [ON, "extensions=off"])
def test_every_size_arrives_intact_and_saturation_never_stalls(extensions):
    client = Side(B, extensions)
    with Side(A, extensions).serve() as server:
        check_every_size(client, [A], "put", 3, "--offset", 4093)
        check_every_size(client, [A], "get", 3, "--malloc", "--offset", 1)
        check_saturation(client, A, "put", 400)
        check_saturation(client, A, "get", 400)
        assert server.stop()["errors"] == 0


def test_every_shard_carries_verified_traffic_in_both_directions():
    with ExitStack() as servers:
        servers.enter_context(Side(A, ON).serve())
        servers.enter_context(Side(C, "extensions=off").serve())
        for mode in ("put", "get"):
            result = Side(B, ON, shards=2).measure(mode, A, C, "--verify", "--bidirectional",
                                                   "--mix", listed(SIZES), "--depth", 3,
                                                   "--count", 6, "--warmup", 0)
            assert sorted((link["shard"], link["messages"], link["bytes"])
                          for link in result["links"]) == [(n, 12, 2 * sum(SIZES)) for n in (0, 1)]


def test_endpoints_take_consecutive_ports():
    with Side(A, ON).serve("--shards", 2) as server:
        result = Side(B, ON).measure("pingpong", A, "--shards", 2, "--verify", "--count", 20,
                                     "--warmup", 0)
        assert [shard["messages"] for shard in server.stop()["shards"]] == [20, 20]
    assert [each["service"] for each in result["placement"][0]["endpoints"]] == [987, 988]


def test_a_killed_server_gives_errors_and_not_a_hang():
    check_killed_server(Side(B, ON), Side(A, ON), "put")


def test_a_wrong_nid_fails_with_the_remedy():
    done = Side(B, ON).run("put", A, "--json")
    assert done.returncode == 1
    assert "check the NID" in json.loads(done.stdout)["failure"]


def test_a_taken_port_and_a_missing_device_each_have_their_own_message():
    with Side(A, ON).serve():
        taken = Side(A, ON).run("serve", "--seconds", 1)
    missing = Side("lo@o2ib", ON).run("serve", "--seconds", 1)
    assert (taken.returncode, missing.returncode) == (1, 1)
    assert "987" in taken.stderr and "address" in taken.stderr
    assert "RDMA device" in missing.stderr


@pytest.mark.parametrize("arguments, remedy", [(ON, "service="), ("service=9870", "ulimit -l")])
def test_a_privileged_port_and_a_low_memlock_limit_each_have_their_own_message(arguments, remedy):
    command = ["setpriv", "--bounding-set=-net_bind_service,-ipc_lock",
               *Side(A, arguments).command("serve", "--seconds", 1)]
    limits = (64 << 10 if "ulimit" in remedy else 1 << 30,) * 2
    done = run(command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_MEMLOCK, limits))
    assert done.returncode == 1 and remedy in done.stderr
