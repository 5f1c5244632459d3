"""Runs the programs of apps/examples, wherever they were built."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PATIENCE = 120


def spec(number: int) -> str:
    return f"{number}@shm,domain=examples{os.getpid()}"


@contextmanager
def serving(*command: str | Path, **options: Any) -> Iterator[subprocess.Popen[str]]:
    """Waits for the server to say that it is ready, and kills it afterwards."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as server:
        try:
            assert server.stdout and "ready" in server.stdout.readline()
            yield server
        finally:
            server.kill()


def check_hello(hello: Path, **options: Any) -> None:
    with serving(hello, spec(1), **options) as receiver:
        subprocess.run([hello, spec(2), "1@shm"], check=True, timeout=PATIENCE, **options)
        assert receiver.communicate(timeout=PATIENCE)[0] == "2@shm says: hello\n"
        assert receiver.returncode == 0
