"""A new user's first minutes, in a real terminal."""

import re
import shlex
import subprocess

import pytest
from testlnd import PATIENCE, PROMPT, TESTLND, eventually


class Window:
    """An 80 by 24 tmux window, with a server of its own."""

    def __init__(self, directory):
        self.directory = directory
        self.tmux("-f", "/dev/null", "new-session", "-d", "-x", "80", "-y", "24", "PS1='$ ' sh")

    def tmux(self, *arguments):
        return subprocess.run(["tmux", "-S", "socket", *arguments], cwd=self.directory, check=True,
                              capture_output=True, text=True, timeout=PATIENCE).stdout

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def screen(self):
        return self.tmux("capture-pane", "-p", "-S", "-").rstrip()

    def shows(self, pattern):
        """Waits until the screen ends with the pattern."""
        try:
            return eventually(lambda: re.search(f"(?s){pattern}\\Z", self.screen()))[0]
        except AssertionError:
            pytest.fail(f"{pattern!r} is not at the end of:\n{self.screen()}")

    def offers(self, line):
        self.shows("\n" + re.escape(f"{PROMPT}{line}".rstrip()))


@pytest.fixture
def window(ni, tmp_path):
    """Checks afterwards that the shell succeeded and left the terminal as it found it."""
    window = Window(tmp_path)
    try:
        command = shlex.join([str(TESTLND), *ni("1@shm"), "-i"])
        (tmp_path / "go").write_text("stty -g >before\n"
                                     f"sh -c 'echo $$ >pid; exec \"$@\"' - {command}\n"
                                     "echo status $?; stty -g >after; echo done\n")
        window.press(". ./go", "Enter")
        window.offers("")
        yield window
        window.shows(r"\nstatus 0\ndone\n\$")
        assert (tmp_path / "before").read_text() == (tmp_path / "after").read_text()
    finally:
        window.tmux("kill-server")


def test_tab_and_question_mark_lead_to_a_command(window, node, tmp_path):
    node("2@shm")
    window.press("?")
    window.shows(r"\n show +nis, peers.*\n quit +Stop.*")
    window.press("conne", "Tab", "2@shm", "Enter", "sh", "Tab", "con", "Tab")
    window.shows(r"\n conns +Connections.*\n config +The configuration.*> show con")
    window.press("n", "Tab", "2", "Tab", "j", "Tab")
    window.offers("show conns 2@shm json")
    window.press("C-w", "Enter")
    table = window.shows(r"\nid +peer .*established.*\n\nid .*last_error.*")
    assert all(len(line.split()) > 1 for line in table.splitlines()[:-1] if line)

    window.press("set peer_credits ?")
    window.shows(r"8 to 255 +queue depth.*")
    window.press("C-u", "set id", "Tab", "p", "Tab")
    window.offers("set idle poll")
    window.press("C-c", "net add --n", "Tab", "e", "Tab", "o", "Tab", "--conns", "Tab")
    window.offers("net add --net o2ib --conns-per-peer")
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "lnet.conf").touch()
    window.press("C-c", "load si", "Tab", "Tab")
    window.offers("load site/lnet.conf")
    window.press("C-c", "quit", "Enter")


def test_history_and_editing_mend_a_mistake_and_ctrl_d_quits(window):
    window.press("show nsi", "Enter")
    window.shows(r"error: show needs nis.*>")
    window.press("Up", "BSpace", "BSpace", "is", "Enter")
    window.shows(r"1@shm +up .*>")
    window.press("Up", "Up")
    window.offers("show nsi")
    window.press("Down", "C-a", "C-d")
    window.offers("how nis")
    window.press("C-c", "set size " + "8," * 300, "Enter")
    window.shows(r"fewer than 512 characters.*>")
    window.press("C-d")


def test_ctrl_c_stops_the_traffic_and_not_the_shell(window, node):
    node("2@shm")
    window.press("set targets 2@shm", "Enter", "set stats-period 0.1", "Enter", "set rate 1K",
                 "Enter", "start", "Enter", "show tr")
    window.shows(r"\nput: [^\n]*msg/s[^\n]*\nput: [^\n]*\ntestlnd> show tr")
    window.press("C-c")
    window.shows(r"\^C\nput: \d+ messages in [^\n]*\n  [^\n]*B/s[^\n]*\ntestlnd>")

    window.press("start", "Enter", "wait", "Enter")
    window.shows(r"> wait\nput: [^>]*")
    window.press("C-z", "C-c")
    window.shows(r"> wait\n.*\^C\nput: \d+ messages in [^\n]*\n  [^\n]*B/s[^\n]*\ntestlnd>")

    window.press("start", "Enter", "C-d")
    window.shows(r"\nput: \d+ messages in .*\nstatus 0.*")


def test_logs_go_above_the_line_being_typed(window, node):
    window.press("trace on", "Enter", "show co")
    window.offers("show co")
    node("2@shm").do("ping 1@shm")
    window.shows(r"> trace on\nulnet: trace: .*REPLY.*\ntestlnd> show co")
    window.press("C-c", "C-d")


def test_sigterm_ends_the_shell_in_the_middle_of_a_command(window, tmp_path):
    window.press("sleep 1000", "Enter")
    window.offers("sleep 1000")
    subprocess.run(["sh", "-c", "kill $(cat pid)"], cwd=tmp_path, check=True)
