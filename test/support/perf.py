"""Runs ulnet-perf as a user would, and holds the checks that every driver must pass."""

import json
import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BUILD = Path(os.environ["ULNET_BUILD_DIR"])
SOURCE = Path(os.environ["ULNET_SOURCE_DIR"])
PERF = BUILD / "ulnet-perf"
PATIENCE = 180
# Around the largest payload of one frame, and LNet's largest message.
SIZES = (0, 1, 3976, 3977, 65_537, 1_048_576)

Json = dict[str, Any]


@dataclass
class Side:
    """A process's interface, and how many shards its one node has."""
    nid: str
    arguments: str
    shards: int = 1

    def command(self, *words: object) -> list[str]:
        cpus = sorted(os.sched_getaffinity(0))
        lcores = ",".join(f"{n}@{cpus[n % len(cpus)]}" for n in range(self.shards + 1))
        eal = ["--lcores", lcores, "--"] if self.shards > 1 else []
        return [str(PERF), *eal, "--ni", f"{self.nid},{self.arguments}", *map(str, words)]

    def run(self, *words: object) -> subprocess.CompletedProcess[str]:
        return run(self.command(*words))

    def measure(self, *words: object) -> Json:
        done = self.run(*words, "--json", "--timeout", 60)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    @contextmanager
    def start(self, *words: object) -> Iterator["Process"]:
        with subprocess.Popen(self.command(*words, "--json"), stdout=subprocess.PIPE,
                              stderr=subprocess.PIPE, text=True) as process:
            try:
                yield Process(process)
            finally:
                process.kill()

    @contextmanager
    def serve(self, *words: object) -> Iterator["Process"]:
        with self.start("serve", "--seconds", 900, *words) as server:
            server.await_line("ready: ")
            yield server


@dataclass
class Process:
    popen: subprocess.Popen[str]

    def await_line(self, text: str) -> None:
        assert self.popen.stderr
        seen = []
        for line in self.popen.stderr:
            if text in line:
                return
            seen.append(line)
        raise AssertionError(f"it ended without saying {text!r}:\n{''.join(seen)}")

    def await_traffic(self) -> None:
        self.await_line(" messages, ")

    def finish(self, status: int) -> tuple[Json, str]:
        output, log = self.popen.communicate(timeout=PATIENCE)
        assert self.popen.returncode == status, log
        return json.loads(output), log

    def stop(self, how: int = signal.SIGTERM) -> Json:
        self.popen.send_signal(how)
        return self.finish(0)[0]


def run(command: Sequence[object], **options: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run([str(word) for word in command], capture_output=True, text=True,
                          timeout=PATIENCE, **options)


def listed(values: Sequence[object]) -> str:
    return ",".join(map(str, values))


def check_every_size(client: Side, targets: Sequence[str], mode: str, count: int,
                     *options: object) -> list[Json]:
    runs = client.measure(mode, *targets, "--verify", "--size", listed(SIZES), "--count", count,
                          "--warmup", 0, *options)["runs"]
    messages = count * len(targets)
    assert [(run["messages"], run["bytes"], run["errors"]) for run in runs] == [
        (messages, messages * size, 0) for size in SIZES]
    return runs


def check_saturation(client: Side, target: str, mode: str, count: int) -> None:
    """Both sides keep far more under way than the connection's eight credits."""
    result = client.measure(mode, target, "--verify", "--bidirectional", "--mix", "8,3976,3977,8K",
                            "--depth", 64, "--count", count, "--warmup", 0)
    assert (result["messages"], result["errors"]) == (2 * count, 0)


def check_killed_server(client: Side, server: Side, mode: str) -> None:
    with server.serve() as victim, client.start(mode, server.nid, "--size", "64K", "--seconds",
                                                600, "--warmup", 0) as survivor:
        survivor.await_traffic()
        victim.popen.kill()
        result, log = survivor.finish(1)
    assert result["errors"] > 0 and not result["complete"]
    assert result["failure"].startswith(server.nid) and result["failure"] in log
