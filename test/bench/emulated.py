"""The cells on soft-RoCE, between two emulated guests. They say nothing of real adapters."""

import json
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

from cells import Finding
from lab import BenchError, Lab, ucx_rate

GUESTS = Path(__file__).resolve().parent.parent / "rxe/guests"
SERVER, CLIENT = "192.0.2.1", "192.0.2.2"


def take_turns(lab: Lab, own: str, rival: str, options: str,
               read_rival: Callable[[str], float]) -> list[tuple[dict, float]]:
    """ulnet's server sleeps through the rival's runs. A rival's client fails if it comes early."""
    perf = shlex.quote(str(lab.build / "ulnet-perf"))
    rounds = f"for i in $(seq {lab.pairs}); do"
    server = (f"{perf} --ni {SERVER}@o2ib serve & "
              f"{rounds} {rival} {options} >/dev/null || exit; done; kill $!")
    client = (f"until {perf} --ni {CLIENT}@o2ib ping {SERVER}@o2ib --count 1; do :; done; "
              f"{rounds} {perf} --ni {CLIENT}@o2ib {own} {SERVER}@o2ib --seconds 1 --warmup 0.5 "
              f"--json >$SHARED_DIR/own$i || exit; "
              f"until {rival} {SERVER} {options} >$SHARED_DIR/rival$i; do sleep 1; done; done")
    with tempfile.TemporaryDirectory() as scratch:
        done = subprocess.run([str(GUESTS), "--share", scratch, "--seconds", "600", server, client],
                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if done.returncode != 0:
            raise BenchError(f"the guests failed:\n{done.stdout[-2000:]}")
        return [(json.loads(Path(scratch, f"own{i}").read_text()),
                 read_rival(Path(scratch, f"rival{i}").read_text()))
                for i in range(1, lab.pairs + 1)]


def finding(pairs: list[tuple[float, float]], unit: str, rival: str, target: float) -> Finding:
    ours, theirs = (median(side) for side in zip(*pairs))
    return Finding(ours, unit, f"{rival} (emulated)", theirs, median(a / b for a, b in pairs),
                   target, at_most=unit == "s")


def message_rate(lab: Lab) -> list[Finding]:
    if not lab.ucx:
        return []
    rival = f"UCX_TLS=rc_v UCX_NET_DEVICES=rxe0:1 {shlex.quote(str(lab.ucx))}"
    pairs = take_turns(lab, "put", rival, "-t tag_bw -s 8 -n 6000 -w 1000 -f -v", ucx_rate)
    return [finding([(own["messages_per_s"], rate) for own, rate in pairs], "/s",
                    "UCX tag_bw rc_v", 10)]


def mean_latency(table: str) -> float:
    row = next(words for words in map(str.split, table.splitlines()) if words[:1] == ["8"])
    return float(row[5]) / 1e6


def latency(lab: Lab) -> list[Finding]:
    pairs = take_turns(lab, "pingpong", "ib_send_lat", "-d rxe0 -x 1 -s 8 -n 1000 -F", mean_latency)
    return [finding([(own["latency_ns"]["mean"] / 1e9, time) for own, time in pairs], "s",
                    "ib_send_lat", 1.1)]
