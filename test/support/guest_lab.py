"""Two soft-RoCE guests that stay up and take commands, and what can be run in them."""

import json
import os
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

RXE = Path(__file__).resolve().parents[1] / "rxe"
PATIENCE = 180
RAIL_NETWORKS = ("192.0.2", "198.51.100")
RAIL_NETS = ("o2ib", "o2ib1")


class LabError(Exception):
    """A command failed, or something did not happen in time."""


def wait_until(condition: Callable[[], object], what: str, seconds: float = PATIENCE) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise LabError(f"waited {seconds} s in vain for {what}")
        time.sleep(0.02)


def write_whole(path: Path, text: str) -> None:
    draft = path.with_name(path.name + ".draft")
    draft.write_text(text)
    draft.rename(path)


class Job:
    """A shell script that is running in a guest."""

    def __init__(self, guest: "Guest", stem: Path, script: str) -> None:
        self.guest = guest
        self.stem = stem
        self.script = script
        write_whole(stem.with_suffix(".sh"), script)

    def text(self, stream: str) -> str:
        path = self.stem.with_suffix("." + stream)
        return path.read_text(errors="replace") if path.exists() else ""

    def ended(self) -> bool:
        if self.guest.harness.poll() is not None:
            raise LabError("the guests have stopped")
        return self.text("status").endswith("\n")

    def report(self) -> str:
        return f"{self.guest.name}: {self.script}\n{self.text('out')}{self.text('err')}"

    def wait(self, status: int | None = 0) -> str:
        """Returns its standard output. With a `status` of None, any will do."""
        try:
            wait_until(self.ended, "its end")
        except LabError as error:
            raise LabError(f"{self.report()}{error}") from None
        if status is not None and int(self.text("status")) != status:
            raise LabError(f"{self.report()}ended with status {self.text('status')}")
        return self.text("out")

    def wait_for(self, words: str) -> None:
        def said() -> bool:
            return words in self.text("out") + self.text("err")
        wait_until(lambda: said() or self.ended(), f"'{words}' from {self.script}")
        if not said():
            raise LabError(f"{self.report()}ended without saying '{words}'")

    def signal(self, name: str) -> None:
        wait_until(lambda: self.text("pid").endswith("\n"), "a process id")
        self.guest.start(f"kill -{name} {int(self.text('pid'))}").wait(None)

    def stop(self) -> str:
        self.signal("TERM")
        return self.wait()


class Guest:
    def __init__(self, number: int, shared: Path, harness: subprocess.Popen[bytes]) -> None:
        self.number = number
        self.name = "AB"[number - 1]
        self.folder = shared / self.name
        self.folder.mkdir(exist_ok=True)
        self.harness = harness
        self.jobs: list[Job] = []

    def address(self, rail: int = 0) -> str:
        return f"{RAIL_NETWORKS[rail]}.{self.number}"

    def nid(self, rail: int = 0) -> str:
        return f"{self.address(rail)}@{RAIL_NETS[rail]}"

    @staticmethod
    def program(name: str) -> str:
        return shlex.quote(str(Path(os.environ["ULNET_BUILD_DIR"]) / name))

    def start(self, script: str) -> Job:
        self.jobs.append(Job(self, self.folder / str(len(self.jobs)), script))
        return self.jobs[-1]

    def run(self, script: str) -> str:
        return self.start(script).wait()

    def file(self, text: str) -> Path:
        """A new file that this guest can read."""
        path = self.folder / f"file{len(list(self.folder.glob('file*')))}"
        path.write_text(text)
        return path

    def connections(self) -> int:
        """The kernel's count, so a kernel's LNet adds its own if it is loaded here."""
        return self.run("rdma resource show qp").count("type RC state RTS")

    @contextmanager
    def delayed(self, seconds: float) -> Iterator[None]:
        """Holds up all that this guest sends on the first rail."""
        self.run(f"modprobe sch_netem\ntc qdisc add dev eth0 root netem delay {seconds}s")
        try:
            yield
        finally:
            self.run("tc qdisc del dev eth0 root")

    def kill_jobs(self) -> None:
        for job in list(self.jobs):
            if not job.ended():
                job.signal("KILL")
                job.wait(None)


@contextmanager
def booted_guests(seconds: int) -> Iterator[tuple[Guest, Guest]]:
    with TemporaryDirectory(prefix="ulnet-lab-") as shared:
        agents = [shlex.join([str(RXE / "guest-agent"), f"{shared}/{name}"]) for name in "AB"]
        harness = subprocess.Popen(
            [RXE / "guests", "--seconds", str(seconds), "--share", shared, *agents])
        try:
            guests = Guest(1, Path(shared), harness), Guest(2, Path(shared), harness)
            wait_until(guests[0].start("true").ended, "the guests to boot", seconds)
            yield guests
        finally:
            harness.terminate()
            harness.wait()


class Ulnet:
    """ulnet's programs in a guest, all with the same interfaces or configuration file."""

    def __init__(self, guest: Guest, rails: tuple[int, ...] = (0,), tunables: str = "",
                 config: Path | None = None) -> None:
        self.guest = guest
        self.node = ["--config", str(config)] if config else [
            word for rail in rails
            for word in ("--ni", guest.nid(rail) + ("," + tunables if tunables else ""))]

    def start(self, program: str, arguments: str) -> Job:
        return self.guest.start(
            f"exec {self.guest.program(program)} {shlex.join(self.node)} {arguments}")

    def serve(self) -> Job:
        server = self.start("ulnet-perf", "serve")
        server.wait_for("ready")
        return server

    def perf(self, arguments: str) -> Any:
        return json.loads(self.start("ulnet-perf", arguments + " --json").wait())

    def shell(self) -> "Shell":
        return Shell(self)

    def selftest_passes(self, target: str, operation: str, size: int = 4096, count: int = 6,
                        depth: int = 2) -> None:
        result = self.perf(f"selftest {operation} {target} --size {size} --count {count}"
                           f" --depth {depth} --verify")
        assert (result["messages"], result["errors"]) == (count, 0), result
        assert result["latency_ns"]["p50"] > 0, result

    def both_ways_pass(self, target: str, size: int = 68 << 10, count: int = 64,
                       depth: int = 32) -> None:
        for operation in ("read", "write"):
            self.selftest_passes(target, operation, size, count, depth)


class Shell:
    """A ulnet-testlnd that is running, and reads its commands from a pipe."""

    def __init__(self, ulnet: Ulnet) -> None:
        self.guest = ulnet.guest
        self.pipe = f"/run/shell{len(self.guest.jobs)}"
        self.guest.run(f"mkfifo {self.pipe}")
        self.job = ulnet.start("ulnet-testlnd", f"<>{self.pipe}")
        self.ask("show nis")

    def ask(self, command: str) -> Any:
        """Runs a command that prints one table, and returns its rows."""
        def lines() -> list[str]:
            return self.job.text("out").split("\n")[:-1]
        before = len(lines())
        self.guest.run(f"echo {shlex.quote(command + ' json')} >{self.pipe}")
        wait_until(lambda: len(lines()) > before or self.job.ended(), f"an answer to {command}")
        if len(lines()) == before:
            raise LabError(f"{self.job.report()}ended without an answer to {command}")
        return json.loads(lines()[before])
