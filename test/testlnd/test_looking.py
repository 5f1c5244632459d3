"""show, clear stats, the commands that reach peers, and telemetry."""

import json
import re
import subprocess

from testlnd import PATIENCE, eventually

TABLES = "nis peers conns credits queues routes stats pools lcores".split()


def test_every_table_is_aligned_and_has_the_columns_of_its_json(pair):
    one, _ = pair
    one.do("route add --net shm1 --gateway 2@shm", "connect 2@shm")
    for table in TABLES + ["served"]:
        rows = one.json(f"show {table}")
        heading, *lines = one.do(f"show {table}").splitlines()
        assert heading.split() == list(rows[0]) and len(lines) == len(rows)
        titles = list(re.finditer(r"\S+", heading))
        for line in lines:
            cells = list(re.finditer(r"\S+", line))
            assert len(cells) == len(titles), (heading, line)
            assert all(cell.start() == title.start() or cell.end() == title.end()
                       for cell, title in zip(cells, titles))


def test_both_ends_show_what_a_connection_negotiated(node):
    one, two = node("1@shm,peer_credits=32,extensions=off"), node("2@shm,peer_credits=16")
    one.do("connect 2@shm")
    [ours], [theirs] = one.json("show conns"), two.json("show conns")
    assert (ours["peer"], ours["state"], ours["dialled"]) == ("2@shm", "established", True)
    assert (theirs["peer"], theirs["state"], theirs["dialled"]) == ("1@shm", "established", False)
    assert ours["depth"] == theirs["depth"] == 16 and not ours["packed"]
    assert 0 < one.json("show credits")[0]["credits"] <= 16


def test_a_nid_picks_its_rows_or_its_shard(node):
    node("2@shm"), node("3@shm")
    one = node("1@shm", before=["--lcores", "(0-2)@0", "--"])
    one.do("connect [2-3]@shm")
    for table in ("peers", "conns", "credits", "queues"):
        assert sorted(one.column(f"show {table}", "peer")) == ["2@shm", "3@shm"]
        assert one.column(f"show {table} 3@shm", "peer") == ["3@shm"]
    [shard] = one.column("show conns 3@shm", "shard")
    assert one.column("show lcores", "role") == ["management", "shard", "shard"]
    assert one.column("show lcores 3@shm", "shard") == [shard]
    assert list(one.json("show stats 3@shm")[0]) == ["counter", "total", f"shard_{shard}"]
    assert one.do("show conns 9@shm") == "(none)\n" and one.json("show conns 9@shm") == []


def test_lnetctl_spellings_show_the_same(node):
    one = node("1@shm")
    one.do("route add --net shm1 --gateway 2@shm")
    for theirs, ours, column in [("net", "nis", "nid"), ("route", "routes", "gateway"),
                                 ("peer", "peers", "peer"), ("stats", "stats", "counter")]:
        assert one.column(f"{theirs} show", column) == one.column(f"show {ours}", column)


def test_clear_stats_counts_from_zero_again(pair):
    one, _ = pair
    one.do("set discovery off", "ping 2@shm 2@shm 2@shm")
    assert one.counter("send_count") >= 3
    one.do("clear stats")
    assert one.counter("send_count") == 0
    one.do("ping 2@shm")
    assert one.counter("send_count") == 1


def test_ping_lists_a_peers_nids_and_goes_on_past_a_dead_one(node):
    one, _ = node("1@shm"), node("2@shm", "2@shm1")
    [reply] = one.json("ping 2@shm --timeout 30")
    assert (reply["primary"], reply["nids_up"]) == ("2@shm", "2@shm,2@shm1")
    output = one.attempt("ping 9@shm,2@shm")
    assert "error: cannot ping 9@shm" in output and "2@shm,2@shm1" in output


def test_discover_joins_a_peers_nids(node):
    one, _ = node("1@shm", "1@shm1"), node("2@shm", "2@shm1")
    assert one.column("discover 2@shm1", "primary") == ["2@shm"]
    peers = one.json("show peers")
    assert {(row["peer"], row["primary"]) for row in peers} == {("2@shm", "2@shm"),
                                                                ("2@shm1", "2@shm")}


def test_disconnect_closes_both_ends_until_the_next_message(pair):
    one, two = pair
    one.do("discover 2@shm", "disconnect 2@shm")
    eventually(lambda: one.json("show conns") == two.json("show conns") == [])
    one.do("connect 2@shm")
    assert one.column("show conns", "reconnects") == [1]


def test_the_stock_telemetry_client_reads_the_same_tables(node, domain):
    one, _ = node("1@shm", before=["--file-prefix", domain, "--"]), node("2@shm")
    one.do("connect 2@shm")
    queries = ["/ulnet/conns,2@shm", "/ulnet/conns,9@shm"] + [f"/ulnet/{it}" for it in TABLES]
    done = subprocess.run(["dpdk-telemetry.py", "-f", domain], input="\n".join(queries),
                          capture_output=True, text=True, timeout=PATIENCE, check=True)
    known, unknown, *tables = [next(iter(json.loads(it).values()))
                               for it in done.stdout.splitlines()]
    [ours], [theirs] = one.json("show conns"), known["rows"].values()
    assert all(theirs[key] == ours[key] for key in ("id", "peer", "state", "depth", "dialled"))
    assert unknown["total"] == 0
    assert [it["total"] for it in tables] == [len(one.json(f"show {it}")) for it in TABLES]


def test_an_idle_shard_sleeps_unless_told_to_poll(node):
    sleeper, poller = node("1@shm"), node("2@shm", after=["--idle", "poll"])
    eventually(lambda: sleeper.counter("sleeps") > 1)
    poller.do("ping 1@shm", "sleep 0.1")
    assert poller.counter("sleeps") == 0
    poller.do("set idle sleep")
    eventually(lambda: poller.counter("sleeps") > 0)
