#!/usr/bin/python3
"""Holds the request and reply example to 0.8 of the rate of `ulnet-perf get`, on shm.

Both run at the same size and depth, in turns, and each one's best run counts.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from examples import PATIENCE, serving, spec

BUILD = Path(os.environ["ULNET_BUILD_DIR"])
TARGET = 0.8
RUNS, SECONDS = 3, 0.5
WORKLOADS = [(8, 1), (8, 32), (8, 256), (8, 2048), (1024, 32), (65536, 32)]


def output_of(*command: object) -> str:
    return subprocess.run([*map(str, command)], check=True, capture_output=True, text=True,
                          timeout=PATIENCE).stdout


def gets_per_second(size: int, depth: int) -> float:
    perf = BUILD / "ulnet-perf"
    with serving(perf, "--ni", spec(1), "serve", stderr=subprocess.DEVNULL):
        result = output_of(perf, "--ni", spec(2), "get", "1@shm", "--size", size, "--depth", depth,
                           "--seconds", SECONDS, "--json")
    return float(json.loads(result)["messages_per_s"])


def calls_per_second(size: int, depth: int, count: int) -> float:
    example = BUILD / "apps/examples/request_reply"
    with serving(example, "serve", spec(1), str(size), "1"):
        return float(output_of(example, "call", spec(2), "1@shm", size, depth, count).split()[0])


def main() -> int:
    ratios = []
    for size, depth in WORKLOADS:
        gets = calls = 0.0
        for _ in range(RUNS):
            gets = max(gets, gets_per_second(size, depth))
            calls = max(calls, calls_per_second(size, depth, int(gets * SECONDS) + 1))
        ratios.append(calls / gets)
        print(f"{size:5} bytes, depth {depth:3}: {calls / 1e6:6.2f} M calls/s, "
              f"{gets / 1e6:6.2f} M GETs/s, ratio {ratios[-1]:.2f}", flush=True)
    return 0 if min(ratios) >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
