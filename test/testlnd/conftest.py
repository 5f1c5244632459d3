import contextlib
import uuid

import pytest
from testlnd import Shell


@pytest.fixture(scope="session", autouse=True)
def private_telemetry(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RUNTIME_DIRECTORY", str(tmp_path_factory.mktemp("run")))
        yield


@pytest.fixture
def domain():
    """Keeps a test's nodes apart from all others."""
    return uuid.uuid4().hex[:16]


@pytest.fixture
def ni(domain):
    """The options for these shm interfaces."""
    return lambda *specs: [word for spec in specs for word in ("--ni", f"{spec},domain={domain}")]


@pytest.fixture
def node(ni, tmp_path):
    """Starts a shell on these interfaces. It must end cleanly when the test does."""
    def check_exit(shell):
        assert shell.close() == 0, shell.recent

    with contextlib.ExitStack() as stack:
        def start(*specs, before=(), after=()):
            shell = Shell(*before, *ni(*specs), *after, cwd=tmp_path)
            stack.callback(check_exit, shell)
            return shell
        yield start


@pytest.fixture
def pair(node):
    return node("1@shm"), node("2@shm")
