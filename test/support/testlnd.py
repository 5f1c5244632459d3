"""Drives ulnet-testlnd as its users do: with a script, or at its prompt."""

import json
import os
import pty
import re
import select
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

BUILD = Path(os.environ.get("ULNET_BUILD_DIR", Path(__file__).parents[2] / "build"))
TESTLND = BUILD / "ulnet-testlnd"
PROMPT = "testlnd> "
# Long enough for a loaded machine, or an emulated one.
PATIENCE = 60

T = TypeVar("T")


def eventually(probe: Callable[[], T]) -> T:
    """Asks until the answer is true, and returns it."""
    deadline = time.monotonic() + PATIENCE
    while not (answer := probe()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return answer


def run(script: str | bytes, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    """Pipes in a script."""
    done = subprocess.run([TESTLND, *arguments], capture_output=True, timeout=PATIENCE,
                          input=script.encode() if isinstance(script, str) else script)
    return subprocess.CompletedProcess(done.args, done.returncode, done.stdout.decode(),
                                       done.stderr.decode())


class Shell:
    """A node whose prompt is on a pseudo-terminal, so that it outlives a failed command."""

    def __init__(self, *arguments: str | Path, cwd: Path | None = None) -> None:
        self.terminal, their_end = pty.openpty()
        self.process = subprocess.Popen([TESTLND, *arguments, "-i"], cwd=cwd, stdin=their_end,
                                        stdout=their_end, stderr=their_end)
        os.close(their_end)
        self.unread = ""
        self.recent = ""
        try:
            self.greeting = self.read_until(f"\n{PROMPT}")
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Shell":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> int:
        """Returns the exit status."""
        self.process.terminate()
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            os.close(self.terminal)

    def read_until(self, text: str) -> str:
        """Returns what was printed up to the end of `text`."""
        deadline = time.monotonic() + PATIENCE
        while text not in self.unread:
            left = max(0, deadline - time.monotonic())
            ready, _, _ = select.select([self.terminal], [], [], left)
            assert ready, f"{text!r} never came after:\n{self.recent}"
            try:
                more = os.read(self.terminal, 1 << 16).decode().replace("\r", "")
            except OSError:
                raise AssertionError(f"the shell ended after:\n{self.recent}") from None
            self.unread += more
            self.recent = (self.recent + more)[-4000:]
        before, _, self.unread = self.unread.partition(text)
        return before + text

    def type(self, keys: str) -> None:
        os.write(self.terminal, keys.encode())

    def attempt(self, command: str) -> str:
        """Returns what the command printed, errors and logs included."""
        self.type(command + "\n")
        self.read_until(command + "\n")
        return self.read_until(PROMPT).removesuffix(PROMPT)

    def do(self, *commands: str) -> str:
        """Each must succeed. Returns what the last printed."""
        for command in commands:
            output = self.attempt(command)
            assert not re.search("^error: ", output, re.MULTILINE), f"{command}\n{output}"
        return output

    def json(self, command: str) -> Any:
        lines = self.do(f"{command} json").splitlines()
        return json.loads(next(line for line in lines if line.startswith(("[", "{"))))

    def column(self, command: str, name: str) -> list[Any]:
        return [row[name] for row in self.json(command)]

    def counter(self, name: str) -> int:
        return next(row["total"] for row in self.json("show stats") if row["counter"] == name)
