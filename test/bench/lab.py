"""Runs ulnet-perf, UCX and the bare references, each for one short sample on the same two CPUs."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

LIMIT = 120


class BenchError(Exception):
    pass


def output_of(*command: object, env: dict[str, str] | None = None) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, timeout=LIMIT, env=env)
    if done.returncode != 0:
        raise BenchError(f"`{' '.join(words)}` failed:\n{done.stderr or done.stdout}")
    return done.stdout


@contextmanager
def background(*command: object, env: dict[str, str] | None = None) -> Iterator[Any]:
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE,
                          stderr=subprocess.DEVNULL, text=True, env=env) as process:
        try:
            yield process
        finally:
            process.kill()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port: int) -> bool:
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
    return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)


def ucx_rate(csv: str) -> float:
    """Messages a second over the whole run. In a latency test, each is half a round trip."""
    return float(csv.split()[-1].split(",")[-1])


@dataclass
class Lab:
    build: Path
    ucx: Path | None
    cpus: Sequence[int]
    seconds: float
    pairs: int
    ucx_rates: dict[tuple[str, str, int], float] = field(default_factory=dict)

    def program(self, name: str) -> Path:
        return self.build / "test/bench" / f"bench_{name}"

    def perf_command(self, side: int) -> list[object]:
        return [self.build / "ulnet-perf", "-l", self.cpus[side], "--",
                "--ni", f"{side + 1}@shm,domain=bench{os.getpid()}"]

    @contextmanager
    def serving(self) -> Iterator[None]:
        """The server sleeps while the others run."""
        with background(*self.perf_command(0), "serve", "--seconds", 3600) as server:
            if not server.stdout.readline().startswith("ready"):
                raise BenchError("ulnet-perf serve did not start")
            yield

    def perf(self, mode: str, *options: object, seconds: float | None = None) -> dict[str, Any]:
        seconds = seconds or self.seconds
        return json.loads(output_of(*self.perf_command(1), mode, "1@shm", "--json", "--seconds",
                                    seconds, "--warmup", seconds / 2, *options))

    def reference(self, what: str, size: int = 0, seconds: float | None = None) -> float:
        return float(output_of(self.program("reference"), what, size, seconds or self.seconds,
                               *self.cpus))

    def scale(self, **setup: int) -> dict[str, float]:
        setup |= {"cpu": self.cpus[0], "other_cpu": self.cpus[1],
                  "milliseconds": round(1000 * self.seconds)}
        return json.loads(output_of(self.program("scale"), *(f"{k}={v}" for k, v in setup.items())))

    def ucx_version(self) -> str:
        assert self.ucx
        return output_of(self.ucx.with_name("ucx_info"), "-v").split()[3]

    def run_ucx(self, transports: str, test: str, size: int) -> float:
        """ucx_perftest takes a count, so each run is sized from the one before."""
        key = transports, test, size
        guess = self.ucx_rates.get(key, min(1e7, 1e10 / size))
        count = max(200, round(guess * self.seconds))
        env = os.environ | {"UCX_TLS": transports}
        port = free_port()
        with background(self.ucx, "-p", port, "-c", self.cpus[0], env=env) as server:
            while not is_listening(port):
                if server.poll() is not None:
                    raise BenchError("the ucx_perftest server did not start")
                time.sleep(0.002)
            text = output_of(self.ucx, "127.0.0.1", "-p", port, "-c", self.cpus[1], "-t", test,
                             "-s", size, "-n", count, "-w", count // 2, "-f", "-v", env=env)
            server.wait(LIMIT)
        self.ucx_rates[key] = ucx_rate(text)
        return self.ucx_rates[key]
