"""The command line, scripts, signals and exit statuses."""

import json
import signal
import subprocess

import pytest
from testlnd import PATIENCE, TESTLND, run


def test_a_script_stops_at_its_first_failing_command_and_names_the_line(ni, tmp_path):
    script = tmp_path / "commands"
    script.write_text(f"# first\n\nshow nis json\nping 9@shm\nsave {tmp_path}/never\n")
    done = run("", *ni("1@shm"), "--cmdline-file", script)
    assert done.returncode == 1
    assert f"{script}:4: cannot ping 9@shm" in done.stderr
    assert json.loads(done.stdout)[0]["nid"] == "1@shm"
    assert not (tmp_path / "never").exists()


def test_a_mistake_in_piped_input_is_bad_usage(ni):
    done = run("sleep\nshow nis\n", *ni("1@shm"))
    assert (done.returncode, done.stdout) == (2, "")
    assert "<stdin>:1: SECONDS is missing\nusage: sleep SECONDS\n" in done.stderr


@pytest.mark.parametrize("word", ["quit", "exit"])
def test_nothing_after_quit_is_run(word):
    done = run(f"?\n{word}\nbogus\n")
    assert done.returncode == 0 and "show conns" in done.stdout


def test_a_script_saved_on_windows_is_read(ni):
    done = run(b"\xef\xbb\xbfset size\t4K  # a page\r\n\r\n  show workload json", *ni("1@shm"))
    assert json.loads(done.stdout)[0]["size"] == "4K"


def test_a_script_that_is_not_text_is_refused():
    assert "plain text" in run("show nis\n".encode("utf-16")).stderr
    assert "carriage return" in run("# A comment must not hide the rest.\rshow nis\r").stderr
    endless = run("", "--cmdline-file", "/dev/zero")
    assert endless.returncode == 2 and "a line holds at most" in endless.stderr


@pytest.mark.parametrize("arguments, advice", [
    (["--ni", "1@shm,peer_credits=1"], "8 to 255"),
    (["--cmdline-file", "/nonexistent"], "/nonexistent: No such file"),
    (["--config", "/nonexistent"], "/nonexistent"),
    (["--stats-period", "x"], "0.1 to"),
    (["--idle", "doze"], "sleep"),
    (["-l", "0"], "end with --"),
    ([], "no interface to serve"),
])
def test_a_bad_command_line_is_bad_usage(arguments, advice):
    done = subprocess.run([TESTLND, *arguments], stdin=subprocess.DEVNULL, capture_output=True,
                          text=True, timeout=PATIENCE)
    assert done.returncode == 2 and advice in done.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_without_commands_it_serves_until_signalled(ni, stop):
    with subprocess.Popen([TESTLND, *ni("2@shm")], stdin=subprocess.DEVNULL,
                          stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout.readline() == "ready: 2@shm\n"
            assert run("ping 2@shm", *ni("1@shm")).returncode == 0
        finally:
            server.send_signal(stop)
        assert server.wait(PATIENCE) == 0


@pytest.mark.parametrize("pending", ["sleep 1000\n", ""])
def test_piped_lines_run_as_they_come_and_a_signal_fails_the_script(ni, pending):
    with subprocess.Popen([TESTLND, *ni("1@shm")], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE, text=True, bufsize=1) as shell:
        try:
            shell.stdin.write("show nis json\n" + pending)
            assert "1@shm" in shell.stdout.readline()
        finally:
            shell.terminate()
        assert shell.wait(PATIENCE) == 1
        assert "<stdin>:2: interrupted" in shell.stderr.read()


def test_output_that_cannot_be_written_is_a_failure():
    with open("/dev/full", "w") as full:
        done = subprocess.run([TESTLND, "--check-config", "--ni", "1@shm"], stdout=full,
                              stderr=subprocess.PIPE, text=True, timeout=PATIENCE)
    assert done.returncode == 1 and "cannot write" in done.stderr


def test_a_script_can_prepare_the_prompt(node, tmp_path):
    (tmp_path / "prepare").write_text("set depth 7\n")
    shell = node("1@shm", after=["--cmdline-file", "prepare"])
    assert shell.column("show workload", "depth") == [7]


def test_log_level_silences_the_log(ni, node):
    node("2@shm")
    script = "trace on\nping 2@shm\n"
    assert "trace: " in run(script, *ni("1@shm")).stderr
    quiet = run(script, "--log-level=ulnet:error", "--", *ni("1@shm"))
    assert quiet.returncode == 0 and "trace: " not in quiet.stderr
