"""ulnet-perf's command line, sweeps and output."""

import csv
import json
import signal
import subprocess
from itertools import product

import pytest
from perf import BUILD, PERF, run

QUICK = ("--count", 200, "--warmup", 0)


@pytest.mark.parametrize("words, complaint", [
    ("", "a command is needed"),
    ("fetch 1@shm", "'fetch' is not a command"),
    ("put", "needs a target"),
    ("put 1@nosuchnet", "nosuchnet"),
    ("put 2@shm", "own NID"),
    ("put 1@shm --shards 2", "--shards counts on"),
    ("put 1@shm --size 4KB", "may end in K"),
    ("put [1-9000]@shm", "8192 targets"),
    ("put 1@shm --size 1048577", "from 0 to 1048576"),
    ("put 1@shm --size 8,", "--size must be"),
    ("put 1@shm --size 1M-8", "runs backwards"),
    ("put 1@shm --size 8 --mix 8,16", "excludes"),
    ("put 1@shm --depth 0", "--depth must be"),
    ("put 1@shm --count -1", "--count must be"),
    ("put 1@shm --count 1 --seconds 1", "excludes"),
    ("put 1@shm --seconds nan", "--seconds must be"),
    ("put 1@shm --shards 65", "from 1 to 64"),
    ("put 1@shm --size 0-1M --depth 1-16k --rate 1-1G", "at most 10000 runs"),
    ("put 1@shm --size 1M --depth 4096 --verify", "lower the depth"),
    ("get 1@shm --ack", "only put"),
    ("put 1@shm --no-such-option", "--no-such-option"),
    ("serve 1@shm", "from --ni"),
    ("serve --size 8", "the client chooses"),
    ("pairs", "mpirun"),
    ("incast 1@shm", "takes a mode"),
])
def test_bad_usage_is_refused_with_its_cause(side, words, complaint):
    done = side(2).run(*words.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr


def test_an_interface_must_be_named():
    done = run([PERF, "serve"])
    assert done.returncode == 2 and "--ni" in done.stderr


def test_a_configuration_without_an_interface_is_named_as_the_cause():
    done = run([PERF, "--config", "/dev/null", "serve"])
    assert done.returncode == 2 and "has no o2ib or shm interface" in done.stderr


def test_a_range_to_ping_may_hold_the_node_itself(side):
    with side(1).serve():
        assert side(2).measure("ping", "[1-2]@shm", *QUICK)["messages"] == 400


def test_a_ping_reports_no_size_whatever_it_is_given(side):
    with side(1).serve():
        assert side(2).measure("ping", "1@shm", "--size", "4K,1M", *QUICK)["size"] == 0


def test_help_and_version_need_no_interface():
    assert "all-to-all" in run([PERF, "--help"], check=True).stdout
    assert run([PERF, "--version"], check=True).stdout.startswith("ulnet-perf 0.")


def test_a_configuration_is_checked_without_a_device_and_can_be_run(side, tmp_path):
    assert "ib9" in run([PERF, "--ni", "ib9@o2ib", "--check-config"], check=True).stdout
    saved = tmp_path / "lnet.conf"
    saved.write_text(side(2, "conns_per_peer=3").run("--check-config").stdout)
    with side(1).serve():
        done = run([PERF, "--config", saved, "put", "1@shm", "--json", *QUICK], check=True)
    assert json.loads(done.stdout)["conns"] == 3


def test_serve_says_ready_on_standard_output(side):
    done = side(1).run("serve", "--seconds", 0.01)
    assert (done.returncode, done.stdout) == (0, "ready: serving on 1@shm\n")


def test_json_has_the_inputs_results_versions_and_placement(side):
    with side(1).serve() as server:
        result = side(2).measure("pingpong", "1@shm", "--size", "1K", "--count", 300)
        assert server.stop()["messages"] > 300, "the warm-up is not in the result"
    assert (result["mode"], result["size"], result["depth"]) == ("pingpong", 1024, 1)
    assert (result["messages"], result["errors"]) == (300, 0)
    assert result["messages_per_s"] == pytest.approx(300 / result["elapsed_s"])
    assert result["bytes_per_s"] == pytest.approx(1024 * result["messages_per_s"])
    latency = result["latency_ns"]
    assert 0 < latency["p50"] <= latency["p99"] <= latency["p999"] <= latency["max"]
    assert 2 * 300 * latency["mean"] <= 1e9 * result["elapsed_s"], "half a round trip"
    assert result["versions"].keys() >= {"ulnet", "dpdk"}
    lcores = result["placement"][0]["endpoints"][0]["lcores"]
    assert [lcore["role"] for lcore in lcores if lcore["cpus"]] == ["management", "shard"]


def test_a_sweep_runs_every_combination(side):
    with side(1).serve("--shards", 2):
        runs = side(11).measure("put", "1@shm", "--size", "8-20", "--depth", "1,16", "--conns",
                                "1,3", "--shards", "1,2", "--verify", *QUICK)["runs"]
    assert [(run["shards"], run["conns"], run["depth"], run["size"]) for run in runs] == list(
        product((1, 2), (1, 3), (1, 16), (8, 16, 20)))
    assert all(run["messages"] == 200 * run["shards"] for run in runs)
    assert [(link["from"], link["to"], link["messages"]) for link in runs[-1]["links"]] == [
        ("11@shm", "1@shm", 200), ("12@shm", "2@shm", 200)]
    assert sum(run["counters"]["connections_opened"] for run in runs[6:12]) >= 3


def test_the_table_and_the_csv_have_each_link_and_the_sum(side, tmp_path):
    odd = tmp_path / '=a,"b'
    odd.symlink_to(PERF)
    command = side(11).command("get", "[1-2]@shm", *QUICK)
    with side(1).serve("--shards", 2):
        table = run(command, check=True).stdout
        text = run([odd.name, *command[1:], "--csv"], executable=odd, check=True).stdout
    assert [line.split()[-1] for line in table.splitlines()[2:5]] == ["sum", "1@shm", "2@shm"]
    rows = list(csv.DictReader(text.splitlines()))
    assert [(row["row"], row["to"], row["messages"]) for row in rows] == [
        ("sum", "", "400"), ("link", "1@shm", "200"), ("link", "2@shm", "200")]
    assert rows[0]["command_line"].startswith("'=a,\"b --ni")
    assert rows[0]["dpdk"] and rows[0]["shard_cpus"]


def test_an_offered_rate_is_kept_and_a_stall_counts_against_every_message_due_in_it(side):
    with side(1).serve() as server, side(2).start("put", "1@shm", "--rate", 1000, "--count", 3000,
                                                  "--depth", 1, "--warmup", 0) as client:
        client.await_traffic()
        server.popen.send_signal(signal.SIGSTOP)
        client.await_traffic()
        server.popen.send_signal(signal.SIGCONT)
        result = client.finish(0)[0]
    assert result["messages"] == 3000 and result["elapsed_s"] > 2.99
    assert result["latency_ns"]["p90"] > 0.1e9


@pytest.mark.parametrize("mode", ["put", "ping"])
def test_a_short_paced_run_reports_no_more_than_the_offered_rate(side, mode):
    with side(1).serve():
        result = side(2).measure(mode, "1@shm", "--rate", 50, "--count", 5, "--warmup", 0)
    assert result["messages"] == 5 and result["messages_per_s"] <= 50


def test_results_that_cannot_be_written_fail_the_run(side):
    with side(1).serve(), open("/dev/full", "w") as full:
        done = subprocess.run(side(2).command("put", "1@shm", "--json", *QUICK), stdout=full,
                              stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "cannot write the results" in done.stderr


def test_saved_results_are_plotted_and_other_files_refused(side, tmp_path):
    saved, picture = tmp_path / "results.json", tmp_path / "picture.svg"
    with side(1).serve("--shards", 2):
        saved.write_text(json.dumps(side(11).measure("get", "[1-2]@shm", "--size", "8-32", *QUICK)))
    run([BUILD / "ulnet-perf-plot", saved, "-o", picture], check=True)
    for text in ("Message rate", "Bandwidth", "Latency", "Each link", "2@shm"):
        assert text in picture.read_text()
    done = run([BUILD / "ulnet-perf-plot", picture, "-o", tmp_path / "other.png"])
    assert done.returncode == 2 and "is not the output" in done.stderr
