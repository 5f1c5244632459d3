"""ulnet-perf's modes for stock nodes, `ping` and `selftest`, against `ulnet-perf serve`."""

import json
import os
import signal
import subprocess
import uuid
from pathlib import Path

import pytest

PERF = Path(os.environ["ULNET_BUILD_DIR"]) / "ulnet-perf"
PATIENCE = 60


class Net:
    """Processes on an shm net of their own, all with the extensions off, as kernels have."""

    def __init__(self):
        self.tunables = f"domain={uuid.uuid4().hex[:16]},extensions=off"
        self.processes = []

    def start(self, address, arguments, output=subprocess.PIPE):
        self.processes.append(subprocess.Popen(
            ["env", "--default-signal=HUP",  # The tests may run under nohup.
             PERF, "--ni", f"{address}@shm,{self.tunables}", *arguments.split()],
            stdout=subprocess.PIPE, stderr=output, text=True))
        return self.processes[-1]

    def serve(self, address):
        server = self.start(address, "serve", subprocess.STDOUT)
        assert any("ready" in line for line in server.stdout)
        return server

    def run(self, arguments, status=0, address=100):
        """Returns the JSON, if there is any, and the standard error."""
        client = self.start(address, arguments + " --json")
        out, err = client.communicate(timeout=PATIENCE)
        assert client.returncode == status, err
        return json.loads(out or "null"), err

    def hold(self, target):
        """A console that is in the middle of a long run."""
        console = self.start(99, f"selftest ping {target} --rate 100 --seconds {PATIENCE}")
        assert any(" messages," in line and " 0 messages" not in line for line in console.stderr)
        return console


@pytest.fixture
def net():
    made = Net()
    yield made
    for process in made.processes:
        process.kill()
        process.communicate()


@pytest.mark.parametrize("mode", ["ping", "selftest ping", "selftest read", "selftest write"])
def test_a_range_of_targets_gets_a_count_and_percentiles_for_each(net, mode):
    for address in (1, 2):
        net.serve(address)
    result, _ = net.run(f"{mode} [1-2]@shm --count 50 --size 68K --verify")
    assert (result["messages"], result["errors"]) == (100, 0)
    assert [(link["to"], link["messages"]) for link in result["links"]] == [
        ("1@shm", 50), ("2@shm", 50)]
    for link in result["links"]:
        latency = link["latency_ns"]
        assert 0 < latency["p50"] <= latency["p99"] <= latency["max"]
        if mode.endswith(("read", "write")):
            assert link["bytes_per_s"] == pytest.approx(link["messages_per_s"] * 69632, rel=0.01)


@pytest.mark.parametrize("mode", ["ping", "selftest read"])
def test_a_missing_target_is_named_and_the_others_are_still_measured(net, mode):
    net.serve(1)
    result, err = net.run(f"{mode} 1@shm 2@shm --count 20", status=1)
    assert [link["messages"] for link in result["links"]] == [20, 0]
    assert "2@shm: nobody is listening" in err


@pytest.mark.parametrize("arguments, cause", [
    ("selftest write 1@shm --size 4095", "multiple of 8"),
    ("selftest read 1@shm --size 0", "multiple of 8"),
    ("selftest ping 1@shm --depth 1025", "at most 1024"),
    ("ping 1@shm --ack", "acknowledgements"),
])
def test_what_a_stock_node_cannot_take_is_bad_usage(net, arguments, cause):
    assert cause in net.run(arguments, status=2)[1]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGHUP])
def test_a_node_in_a_session_is_refused_until_its_console_is_interrupted(net, how):
    net.serve(1)
    console = net.hold("1@shm")
    assert '"ulnet" of 99@shm' in net.run("selftest ping 1@shm --count 1", status=1)[1]
    console.send_signal(how)
    console.communicate(timeout=PATIENCE)
    assert net.run("selftest ping 1@shm --count 1")[0]["messages"] == 1


def test_force_takes_a_node_from_a_console_that_has_died(net):
    net.serve(1)
    net.hold("1@shm").kill()
    net.run("selftest ping 1@shm --count 1", status=1)
    assert net.run("selftest ping 1@shm --count 1 --force")[0]["messages"] == 1


def test_a_target_that_dies_in_mid_run_fails_the_run(net):
    server = net.serve(1)
    console = net.hold("1@shm")
    server.kill()
    _, err = console.communicate(timeout=PATIENCE)
    assert console.returncode == 1 and "ulnet-perf: 1@shm: " in err


def test_at_a_set_rate_latency_includes_the_wait_behind_earlier_round_trips(net):
    net.serve(1)
    result, _ = net.run("selftest ping 1@shm --count 2000 --depth 1 --rate 1000000000 --warmup 0")
    # All were due at once, so the last has waited for the whole run.
    run_ns = 1e9 * result["messages"] / result["messages_per_s"]
    assert result["latency_ns"]["max"] > 0.9 * run_ns
