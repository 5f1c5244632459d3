import os
import random
import subprocess
from pathlib import Path

import pytest
from examples import PATIENCE, check_hello, serving, spec

EXAMPLES = Path(os.environ["ULNET_BUILD_DIR"]) / "apps/examples"
MIB = 1 << 20


def run(name, *arguments, **options):
    return subprocess.run([EXAMPLES / name, *map(str, arguments)], capture_output=True,
                          timeout=PATIENCE, **options)


def block_client(*arguments):
    return [EXAMPLES / "block_client", spec(2), "1@shm", *map(str, arguments)]


@pytest.fixture
def disk(tmp_path):
    path = tmp_path / "disk"
    path.write_bytes(bytes(8 * MIB))
    return path


def test_hello_crosses_between_two_processes():
    check_hello(EXAMPLES / "hello")


def test_hello_is_under_50_lines():
    source = Path(os.environ["ULNET_SOURCE_DIR"]) / "apps/examples/hello.cpp"
    assert len(source.read_text().splitlines()) < 50


def test_hello_says_when_nobody_listens():
    done = run("hello", spec(2), "1@shm")
    assert done.returncode == 1 and b"nobody is listening" in done.stdout


@pytest.mark.parametrize("size", [8, 5001])
def test_every_shard_of_the_service_answers_its_own_client(size):
    with serving(EXAMPLES / "request_reply", "serve", spec(1), str(size), "3") as server:
        for number, depth in enumerate([1, 32, 512], start=2):
            done = run("request_reply", "call", spec(number), "1@shm", size, depth, 3000)
            assert done.returncode == 0, done.stderr
        server.terminate()
        assert server.communicate(timeout=PATIENCE)[0] == "answered 3000\n" * 3
        assert server.returncode == 0


def test_the_block_server_stores_and_returns_unaligned_ranges(disk):
    data = random.Random(1).randbytes(3 * MIB + 5)
    with serving(EXAMPLES / "block_server", spec(1), disk):
        subprocess.run(block_client("write", 77), input=data, check=True, timeout=PATIENCE)
        read = subprocess.check_output(block_client("read", 76, len(data) + 2), timeout=PATIENCE)
    assert read == b"\0" + data + b"\0"
    assert disk.read_bytes()[77:77 + len(data)] == data


def test_the_block_server_refuses_a_range_past_its_end(disk):
    with serving(EXAMPLES / "block_server", spec(1), disk):
        done = run("block_client", spec(2), "1@shm", "read", 8 * MIB - 1, 2)
    assert done.returncode == 1 and b"outside" in done.stderr and not done.stdout


def test_a_block_client_rides_out_a_server_that_is_killed_and_restarted(disk):
    data = random.Random(2).randbytes(6 * MIB)
    with subprocess.Popen(block_client("write", 0), stdin=subprocess.PIPE,
                          stderr=subprocess.PIPE) as client:
        try:
            # The client takes a range from the pipe only when it has written the one before.
            with serving(EXAMPLES / "block_server", spec(1), disk):
                client.stdin.write(data[:5 * MIB // 2])
                client.stdin.flush()
            client.stdin.write(data[5 * MIB // 2:3 * MIB])
            client.stdin.flush()
            while b"trying again" not in (line := client.stderr.readline()):
                assert line, "the client has given up"
            with serving(EXAMPLES / "block_server", spec(1), disk):
                client.communicate(data[3 * MIB:], timeout=PATIENCE)
        finally:
            client.kill()
    assert client.returncode == 0
    assert disk.read_bytes()[:len(data)] == data
