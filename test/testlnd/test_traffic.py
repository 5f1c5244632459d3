"""Traffic in the background."""

import json
import re
import subprocess

import pytest
from testlnd import BUILD, PATIENCE, eventually, run

MODES = ["put", "get", "pingpong", "ping", "selftest ping", "selftest read", "selftest write"]


def test_every_mode_runs_to_its_count(ni, node):
    node("2@shm")
    script = "set targets 2@shm\nset count 50\nset depth 2\nset size 8K\n"
    for mode in MODES:
        bulk = "on" if not mode.endswith("ping") else "off"
        script += f"set mode {mode}\nset verify {bulk}\nstart\nwait\nshow traffic json\n"
    done = run(script, *ni("1@shm"))
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    assert [line.split(" messages")[0] for line in lines[::3]] == [f"{it}: 50" for it in MODES]
    for mode, [reading] in zip(MODES, map(json.loads, lines[2::3])):
        assert (reading["messages"], reading["errors"]) == (50, 0)
        if "ping" in mode:
            assert 0 < reading["p50_ns"] <= reading["p99_ns"] <= reading["p999_ns"]


def test_every_setting_reaches_the_workload():
    settings = {"mode": "get", "targets": "2@shm,3@shm", "size": "8,4K", "depth": 3, "count": 2000,
                "seconds": 1.5, "rate": 10, "warmup": 0.25, "patience": 2, "verify": True,
                "ack": True, "bidirectional": True, "force": True}
    script = "".join(f"set {name} {'on' if value is True else value}\n"
                     for name, value in settings.items())
    assert json.loads(run(script + "show workload json").stdout) == [settings]


def test_traffic_runs_behind_the_prompt_until_stopped(node):
    one, two, _ = node("1@shm"), node("2@shm"), node("3@shm")
    one.do("set targets [2-3]@shm", "set rate 1K", "start")
    eventually(lambda: all(one.column("show traffic", "messages")))
    assert two.column("show served", "open_sessions") == [1]
    assert "stop it first" in one.attempt("start") and "stop it first" in one.attempt("set size 9")
    total = int(re.search(r"put: (\d+) messages", one.do("stop"))[1])
    assert sum(one.column("show traffic", "messages")) == total
    assert one.column("show traffic 2@shm", "messages") == two.column("show served", "messages")


def test_both_ends_print_live_rates(node):
    one, two = node("1@shm", after=["--stats-period", "0.1"]), node("2@shm")
    two.do("set stats-period 0.1")
    one.do("set mode pingpong", "set targets 2@shm", "set rate 1K", "start")
    assert re.search(r"pingpong: .*msg/s, .*B/s", one.read_until("p99.9"))
    assert "served: " in two.read_until("B/s")
    one.do("stop")


def test_the_prompt_says_when_a_run_has_ended(pair):
    one, _ = pair
    one.do("set targets 2@shm", "set count 10")
    one.type("start\n")
    one.read_until("put: 10 messages")
    assert one.column("show traffic", "messages") == [10]
    assert "put: 10 messages" in one.do("set mode get", "wait")


@pytest.mark.parametrize("ending", ["wait", "sleep 0.3\nstop", "sleep 0.3"])
def test_traffic_that_failed_fails_the_script(ni, ending):
    done = run(f"set targets 9@shm\nset patience 0.1\nstart\n{ending}\n", *ni("1@shm"))
    assert done.returncode == 1 and "9@shm" in done.stderr


def test_a_shell_answers_ulnet_perf(ni, node):
    two = node("2@shm")
    subprocess.run([BUILD / "ulnet-perf", *ni("1@shm"), "get", "2@shm", "--count", "100"],
                   capture_output=True, timeout=PATIENCE, check=True)
    assert two.column("show served", "messages")[0] >= 100
