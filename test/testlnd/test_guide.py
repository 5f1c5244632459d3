"""doc/testlnd.md is true: its examples run, and its reference is the program's own."""

import re
import shlex
import subprocess
from pathlib import Path

from testlnd import BUILD, PATIENCE, PROMPT, eventually, run

SOURCE = Path(__file__).parents[2]
GUIDE = (SOURCE / "doc" / "testlnd.md").read_text()


def examples():
    """A block that opens with `console 2` is typed in the second terminal."""
    for terminal, block in re.findall(r"^```console ?(\d?)\n(.*?)^```", GUIDE, re.M | re.S):
        for example in re.split(rf"^(?=\$ |{PROMPT})", block, flags=re.M)[1:]:
            line, _, shown = example.partition("\n")
            yield terminal, line, shown


def words(output):
    """All but the figures and their units, which differ from run to run."""
    figures = r"\b\d[\d.]*\b(?!@)( [kMGmun]?(msg/s|B/s|s)\b)?"
    return set(re.findall(r"[\w@]+", re.sub(figures, "", output)))


def test_every_example_prints_what_the_guide_shows(node, domain, tmp_path):
    (tmp_path / "build").symlink_to(BUILD)
    (tmp_path / "config").symlink_to(SOURCE / "config")
    shells = {}

    def perform(terminal, line):
        if line.startswith(PROMPT):
            return shells[terminal].attempt(line.removeprefix(PROMPT))
        command = line.removeprefix("$ ")
        if started := re.fullmatch(r"build/ulnet-testlnd --ni (\S+) (.*)-i", command):
            shells[terminal] = node(started[1], after=shlex.split(started[2]))
            return shells[terminal].greeting
        command = re.sub(r"(--ni \S+@shm)", rf"\1,domain={domain}", command)
        return subprocess.check_output(command, shell=True, cwd=tmp_path, stdin=subprocess.DEVNULL,
                                       stderr=subprocess.STDOUT, text=True, timeout=PATIENCE)

    assert len(list(examples())) > 20
    for terminal, line, shown in examples():
        print(line)
        if line.startswith(f"{PROMPT}show "):
            eventually(lambda: words(shown) <= words(perform(terminal, line)))
        else:
            output = perform(terminal, line)
            assert words(shown) <= words(output), output
            assert ("error:" in output) == ("error:" in shown)


def test_the_reference_is_what_the_program_prints():
    assert GUIDE.endswith(run("", "--reference").stdout), "paste in the new --reference"
