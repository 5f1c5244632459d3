"""A bad command says what would be right, and changes nothing."""

import re
import uuid

import pytest
from testlnd import Shell, run

USAGES = [usage.replace("\\|", "|")
          for usage in re.findall(r"^\| `([a-z].*?)` \|", run("", "--reference").stdout, re.M)]
SAMPLES = {"NID": "1@shm", "NIDS": "2@shm", "NET": "shm1", "NAMES": "ib0", "TUNABLE": "timeout",
           "VALUE": "9", "N": "1", "SIZES": "8", "SECONDS": "1", "POOL": "operations", "FILE": "f"}


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Its gateway is absent, and the warnings about that could pass for a command's advice."""
    with Shell("--log-level=ulnet:error", "--", "--ni", f"1@shm,domain={uuid.uuid4().hex}",
               cwd=tmp_path_factory.mktemp("arguments")) as it:
        it.do("peer add --prim_nid 5@shm --nid 6@shm", "route add --net shm3 --gateway 5@shm")
        yield it


def refused(shell, *commands):
    """Returns what each printed."""
    def state():
        return shell.json("show config"), shell.json("show tunables"), shell.json("show workload")

    before = state()
    outputs = [shell.attempt(command) for command in commands]
    assert all("error: " in output for output in outputs), (commands, outputs)
    assert state() == before
    return outputs


def sample_words(usage):
    """A line that gives every part of the usage."""
    words = re.sub(r"[][.]", "", usage).replace("--TUNABLE", "--timeout").split()
    return [SAMPLES.get(word, word.split("|")[0]) for word in words]


@pytest.mark.parametrize("usage", USAGES)
def test_every_command_answers_each_kind_of_slip_with_its_usage(shell, usage):
    words, parts = sample_words(usage), re.sub(r"[][.]", "", usage).split()
    slips = [words + ["--bogus", "1"]]
    if "..." not in usage:
        slips.append(words + ["surplus"])
    required = sample_words(re.sub(r" \[.*", "", usage))
    if not re.fullmatch(r"[a-z-]+", parts[len(required) - 1]):
        slips.append(required[:-1])
    for index, part in enumerate(parts):
        if part in ("NID", "NIDS", "NET", "N", "SIZES", "SECONDS", "VALUE") or "|" in part:
            slips += [words[:index] + [bad] + words[index + 1:] for bad in ("x@y", "-2", "''")]
        if part.startswith("--") and part != "--non_mr":
            slips.append(words[:index + 1])
    if usage.startswith("net "):
        # --if and --nid exclude each other, which would hide the slip.
        slips = [" ".join(slip).replace("--if ib0 ", "").replace("shm1", "shm").split()
                 for slip in slips]
    for slip, output in zip(slips, refused(shell, *map(" ".join, slips))):
        assert f"usage: {usage}\n" in output, slip


@pytest.mark.parametrize("command, advice", [
    ("shwo nis", "'shwo' is not a command"),
    ("show", "nis, peers, conns"),
    ("show ports", "not 'ports'"),
    ("set mode", "put, get, pingpong"),
    ("set mode selftest", "ping, read or write"),
    ("set bogus 1", "show tunables"),
    ("set peer_credits 7", "8 to 255"),
    ("set peer_credits 256 1@shm", "8 to 255"),
    ("set peer_credits 16 9@shm", "not an interface of this node"),
    ("set ib_mtu 1000", "256, 512, 1024, 2048 or 4096"),
    ("set discovery maybe", "on or off"),
    ("set discovery off 1@shm", "takes no NID"),
    ("set domain other", "domain"),
    ("set operations 5", "fixed when a node starts"),
    ("set size 2M", "0 to 1048576"),
    ("set size 8,", "0 to 1048576"),
    ("set size " + ",".join(["8"] * 17), "1 to 16"),
    ("set depth 99999999999999999999", "0 to 16384"),
    ("set seconds nan", "0 to 1000000"),
    ("set stats-period 0.01", "0.1 to 1000000"),
    ("set targets [1-9000]@shm", "8192"),
    ("set targets 10.[0-255].[0-255].[0-255]@o2ib", "1000000"),
    ("ping 192.0.2.1", "192.0.2.1@o2ib"),
    ("ping 2@shm --timeout 61", "0.001 to 60"),
    ("ping 2@shm --timeout 1 --timeout 2", "twice"),
    ("sleep 1e9", "0 to 1000000"),
    ("net add", "--if or --nid"),
    ("net add --if ib0", "--net is missing"),
    ("net add --net tcp --if lo", "o2ib and shm"),
    ("net add --net o2ib --if nosuch0", "nosuch0"),
    ("net add --nid 1@shm", "exists already"),
    ("net add --nid [1-16]@shm1", "the most is 16"),
    ("net add --nid 2@shm --peer-credits 4", "8 to 255"),
    ("net add --nid 2@shm --tos 1 --tos=2", "twice"),
    ("net del --net shm9", "no interface is on shm9"),
    ("net del --nid 1@shm,9@shm", "9@shm is not an interface"),
    ("peer add --prim_nid 7@shm --nid 6@shm", "two peers"),
    ("peer add --prim_nid 7@shm --nid [10-41]@shm", "32"),
    ("peer add --prim_nid 7@shm --non_mr=1", "takes no value"),
    ("peer del --prim_nid 6@shm", "no peer"),
    ("peer del --prim_nid 5@shm --nid 6@shm,8@shm", "8@shm is not a NID of 5@shm"),
    ("route add --net shm4 --gateway 5@shm --hop 256", "1 to 255"),
    ("route add --net shm4 --gateway 5@shm,5@shm7", "shm7"),
    ("route del --net shm3 --gateway 5@shm,6@shm", "no route"),
    ("fault reject --count 0", "1 to 1000000"),
    ("fault starve lake", "operations"),
    ("start", "set targets"),
    ("stop", "no traffic"),
    ("wait", "no traffic"),
    ("load absent.yaml", "absent.yaml"),
    ("save absent/file.yaml", "absent/file.yaml"),
    ("save 'open", "quote"),
    ("help bogus", "no command starts with 'bogus'"),
])
def test_a_mistake_names_its_cause_or_the_valid_range(shell, command, advice):
    assert advice in refused(shell, command)[0]


def test_help_lists_every_command_and_explains_the_words_of_one(shell):
    everything = shell.do("help")
    assert len(USAGES) > 50 and all(usage in everything for usage in USAGES)
    assert max(map(len, everything.splitlines())) <= 80
    one = shell.do("help route add")
    assert "--gateway NIDS" in one and "NIDs and ranges" in one and "route del" not in one
