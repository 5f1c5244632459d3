"""Starts, watches and disturbs soak-peer processes."""

import json
import os
import random
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(os.environ.get("ULNET_BUILD_DIR", Path(__file__).parents[2] / "build"))
PATIENCE = 120


class SoakError(Exception):
    pass


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise SoakError(f"waited {PATIENCE} s for {what}")
        time.sleep(0.05)


def nid_of(spec: str) -> str:
    return spec.split(",")[0]


@dataclass(frozen=True)
class Pace:
    """Each node sends `burst` messages to each of its targets in every period."""
    period_ms: int
    burst: int
    seconds: int  # A node stops by itself after this.

    def sleep_into_a_burst(self) -> None:
        period = self.period_ms / 1000
        time.sleep(period - time.monotonic() % period + random.uniform(0, 0.002))


@dataclass(frozen=True)
class Footprint:
    descriptors: int
    mappings: int
    private_kib: int
    shared_kib: int

    def is_within(self, start: "Footprint") -> bool:
        """Pools and allocators stay at the most that they have needed, so memory has some room."""
        return (self.descriptors <= start.descriptors and self.mappings <= start.mappings + 16
                and self.private_kib <= start.private_kib + 1024
                and self.shared_kib <= start.shared_kib + 8192)


class Peer:
    def __init__(self, spec: str, pace: Pace, shards: int = 1, steady: Iterable[str] = (),
                 fickle: Iterable[str] = ()) -> None:
        self.nid = nid_of(spec)
        self.output = tempfile.TemporaryFile()
        targets = [f"steady={nid_of(each)}" for each in steady] + [*map(nid_of, fickle)]
        numbers = map(str, (shards, pace.period_ms, pace.burst, pace.seconds))
        self.process = subprocess.Popen([str(BUILD / "test/soak/soak-peer"), spec, *numbers,
                                         *targets], stdout=self.output, stderr=self.output)

    def __enter__(self) -> "Peer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.output.close()

    def lines(self) -> list[str]:
        size = os.fstat(self.output.fileno()).st_size
        return os.pread(self.output.fileno(), size, 0).decode(errors="replace").splitlines()

    def check(self, expected: int | None = None) -> None:
        if (status := self.process.poll()) != expected:
            raise SoakError("\n".join([f"{self.nid} ended with {status}:", *self.lines()[-30:]]))

    def has_said(self, line: str) -> bool:
        self.check()
        return line in self.lines()

    def await_line(self, line: str) -> None:
        wait_until(lambda: self.has_said(line), f"{self.nid} to say '{line}'")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self.check(-signal.SIGKILL)

    def hush(self) -> None:
        """It sends no more, and goes on serving."""
        self.process.send_signal(signal.SIGUSR1)
        self.await_line("hushed")

    def finish(self) -> dict[str, int]:
        """Lets its operations end, and returns its counts."""
        self.await_line("ready")
        self.process.terminate()
        self.process.wait(PATIENCE)
        self.check(0)
        counts: dict[str, int] = json.loads(next(x for x in self.lines() if x.startswith("{")))
        return counts

    def footprint(self) -> Footprint:
        self.check()
        proc = Path(f"/proc/{self.process.pid}")
        status = dict(line.split(":", 1) for line in (proc / "status").read_text().splitlines())
        private, shared = (int(status[key].split()[0]) for key in ("RssAnon", "RssShmem"))
        return Footprint(len(os.listdir(proc / "fd")),
                         len((proc / "maps").read_text().splitlines()), private, shared)

    def settled_footprint(self, seconds: float) -> Footprint:
        """The least over some time, because each dial of a dead peer takes a little for a while."""
        samples = []
        for _ in range(10):
            time.sleep(seconds / 10)
            samples.append(self.footprint())
        return min(samples, key=lambda sample: (sample.descriptors, sample.mappings))

    def await_return_to(self, start: Footprint) -> Footprint:
        seen = [start]

        def has_returned() -> bool:
            seen[0] = self.footprint()
            return seen[0].is_within(start)

        try:
            wait_until(has_returned, f"{self.nid} to return to {start}")
        except SoakError as error:
            raise SoakError(f"{error}; it has {seen[0]}") from None
        return seen[0]
