#!/usr/bin/python3
"""Times ulnet-testlnd at its prompt, and measures an idle node. Fails if a target is missed."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from testlnd import TESTLND, Shell  # noqa: E402

PEERS = 1000
INTERFACES_PER_NODE = 16
EXPORTED_PEERS = 10_000
IDLE_SECONDS = 5
# Without discovery, each of a node's interfaces is a peer by itself. Small pools save memory.
CROWD_CONFIG = "global: {discovery: 0, operations: 64, entries: 1024, peers: 256, lazy_blocks: 16}"


def interface(number: int) -> str:
    return f"--ni={number}@shm,domain=bench{os.getpid()}"


def report(what: str, value: float, unit: str, target: float) -> bool:
    print(f"{what:48}{value:9.2f} {unit:3} (target: under {target})", flush=True)
    return value < target


def milliseconds(shell: Shell, command: str) -> float:
    began = time.perf_counter()
    shell.do(command)
    return (time.perf_counter() - began) * 1000


def idle_percent(shell: Shell) -> float:
    """Of one core, over all of the process's threads."""
    def nanoseconds_run() -> int:
        return sum(int(thread.read_text().split()[0])
                   for thread in Path(f"/proc/{shell.process.pid}/task").glob("*/schedstat"))

    time.sleep(0.5)
    before = nanoseconds_run()
    time.sleep(IDLE_SECONDS)
    return (nanoseconds_run() - before) / (IDLE_SECONDS * 1e9) * 100


@contextmanager
def crowd(numbers: range) -> Iterator[None]:
    with ExitStack() as stack:
        config = stack.enter_context(tempfile.NamedTemporaryFile("w"))
        config.write(CROWD_CONFIG)
        config.flush()
        for first in range(0, len(numbers), INTERFACES_PER_NODE):
            node = stack.enter_context(subprocess.Popen(
                [TESTLND, "--config", config.name,
                 *map(interface, numbers[first:first + INTERFACES_PER_NODE])],
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL,
                text=True, bufsize=1))
            assert node.stdin and node.stdout
            node.stdin.write("show routes\n")
            assert node.stdout.readline(), "a peer did not start"
        yield


def measure_connections() -> Iterator[bool]:
    with Shell(interface(1)) as shell:
        yield report("idle, no peers", idle_percent(shell), "%", 2)
        with crowd(range(2, 2 + PEERS)):
            shell.do("set discovery off", f"connect [2-{1 + PEERS}]@shm")
            assert len(set(shell.column("show conns", "peer"))) == PEERS
            for command in ("show conns", "show conns json"):
                times = [milliseconds(shell, command) for _ in range(21)]
                what = f"{command}, {PEERS} peers"
                yield report(f"{what}, median", statistics.median(times), "ms", 100)
                yield report(f"{what}, slowest", max(times), "ms", 100)
            yield report(f"idle, {PEERS} peers connected", idle_percent(shell), "%", 2)


def measure_cost_of_sleeping() -> Iterator[bool]:
    """The two settings take turns, so that both see the same machine."""
    with Shell(interface(1)) as client, Shell(interface(2)) as server:
        client.do("set targets 2@shm", "set seconds 0.4", "set warmup 0.05")
        for mode in ("put", "pingpong"):
            rates: dict[str, list[int]] = {"sleep": [], "poll": []}
            for idle in list(rates) * 7:
                server.do(f"set idle {idle}")
                client.do(f"set idle {idle}", f"set mode {mode}", "start", "wait")
                rates[idle] += client.column("show traffic", "messages_per_s")
            loss = 1 - statistics.median(rates["sleep"]) / statistics.median(rates["poll"])
            yield report(f"{mode} rate lost to --idle sleep", loss * 100, "%", 10)


def measure_loading() -> Iterator[bool]:
    with tempfile.NamedTemporaryFile("w") as export, Shell(interface(1)) as shell:
        export.write("peer:\n")
        for number in range(EXPORTED_PEERS):
            address = f"{number // 250}.{number % 250 + 1}"
            export.write(f"    - primary nid: 198.18.{address}@o2ib\n"
                         "      Multi-Rail: True\n"
                         "      peer ni:\n"
                         f"        - nid: 198.18.{address}@o2ib\n"
                         f"        - nid: 198.19.{address}@o2ib1\n")
        export.flush()
        taken = milliseconds(shell, f"load {export.name}")
        assert len(shell.json("show config")["peer"]) == EXPORTED_PEERS
        yield report(f"load, {EXPORTED_PEERS} peers of two NIDs", taken, "ms", 1000)


if __name__ == "__main__":
    met = [*measure_connections(), *measure_loading(), *measure_cost_of_sleeping()]
    sys.exit(0 if all(met) else 1)
