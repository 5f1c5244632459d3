"""Eight ranks under Open MPI."""

import json
import os
import signal
import subprocess
from itertools import permutations
from pathlib import Path

import pytest
from perf import PATIENCE, PERF, Process, run


def mpirun(*words, ranks=8):
    return ["mpirun", "--allow-run-as-root", "--oversubscribe", "--host", "localhost",
            "--timeout", str(PATIENCE), "-n", str(ranks), PERF, "--ni", "1@shm", *map(str, words)]


@pytest.mark.parametrize("words, links, endpoints", [
    ("pairs get --shards 2", [(rank, rank + 4) for rank in range(4)], 2),
    ("incast pingpong", [(rank, 0) for rank in range(1, 8)], 1),
    ("all-to-all", list(permutations(range(8), 2)), 1),
])
def test_rank_0_reports_every_link_of_the_pattern(words, links, endpoints):
    done = run(mpirun(*words.split(), "--verify", "--size", "8,64K", "--count", 50, "--timeout",
                      60, "--json"))
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    expected = [(f"rank {a}", f"rank {b}", 50) for a, b in links for _ in range(endpoints)]
    assert len(result["runs"]) == 2
    for each in result["runs"]:
        assert sorted((k["from"], k["to"], k["messages"]) for k in each["links"]) == expected
    nids = {endpoint["nid"] for site in result["placement"] for endpoint in site["endpoints"]}
    assert len(nids) == 8 * endpoints


def test_pairs_need_an_even_number_of_ranks():
    done = run(mpirun("pairs", ranks=3))
    assert done.returncode == 2 and done.stderr.count("an even number of ranks") == 1


def process_of(launcher, rank):
    for children in Path(f"/proc/{launcher}/task").glob("*/children"):
        for child in children.read_text().split():
            if f"PMIX_RANK={rank}" in Path(f"/proc/{child}/environ").read_text().split("\0"):
                return int(child)
    raise AssertionError(f"rank {rank} is not running")


@pytest.mark.parametrize("pattern, victim, how", [("all-to-all", 5, signal.SIGKILL),
                                                  ("incast", 0, signal.SIGSTOP),
                                                  ("pairs", 2, signal.SIGSTOP)])
def test_a_rank_that_dies_or_hangs_fails_the_run_with_its_name(pattern, victim, how):
    command = mpirun(pattern, "--seconds", 600, "--rate", 100, "--timeout", 5)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as launcher:
        try:
            Process(launcher).await_traffic()
            os.kill(process_of(launcher.pid, victim), how)
            log = launcher.communicate(timeout=PATIENCE / 2)[1]
        finally:
            launcher.terminate()
    assert launcher.returncode != 0
    ours = f"rank {victim} ({os.uname().nodename}, {victim + 1}@shm) has died or hung"
    # Open MPI sees a death too, and may kill the other ranks before they have spoken.
    theirs = f"process rank {victim} with PID"
    assert ours in log or (how == signal.SIGKILL and theirs in log), log
