"""Each fault makes the thing happen that an operator wants to watch, and traffic survives it."""

import pytest
from testlnd import eventually


def test_trace_shows_messages_and_connection_events_of_the_chosen_peer(node):
    one, _, _ = node("1@shm"), node("2@shm"), node("3@shm")
    output = one.do("trace on 2@shm", "connect [2-3]@shm")
    assert "dialling" in output and "GET" in output and "3@shm" not in output
    assert "trace: " not in one.do("trace off", "connect [2-3]@shm")


def test_a_dropped_connection_comes_back(pair):
    one, _ = pair
    one.do("discover 2@shm")
    [old] = one.column("show conns", "id")
    one.do("fault drop 2@shm --count 1")
    eventually(lambda: old not in one.column("show conns", "id"))
    one.do("ping 2@shm")
    assert one.column("show conns", "reconnects") == [1]


@pytest.mark.parametrize("reason", ["race", "stale"])
def test_a_mild_rejection_is_retried(pair, reason):
    one, two = pair
    two.do(f"fault reject 1@shm --count 1 --as {reason}")
    one.do("ping 2@shm --timeout 30")
    assert one.column("show peers", "dials") == [2]


@pytest.mark.parametrize("reason", ["no_resources", "fatal"])
def test_a_hard_rejection_fails_the_message_until_it_is_cleared(pair, reason):
    one, two = pair
    two.do(f"fault reject --as {reason}")
    assert "error: cannot ping 2@shm" in one.attempt("ping 2@shm --timeout 0.5")
    assert eventually(lambda: one.column("show peers", "last_error")[0]) == "rejected"
    two.do("clear faults")
    eventually(lambda: "error: " not in one.attempt("ping 2@shm"))


def test_a_delayed_connect_makes_races_that_the_higher_nid_wins_and_one_connection(pair):
    one, two = pair
    two.do("fault delay 60 1@shm --count 1", "set mode ping", "set targets 1@shm", "set count 1",
           "set patience 60", "start")
    eventually(lambda: two.column("show peers", "connecting") == [1])
    one.do("connect 2@shm --timeout 30")
    two.do("wait")
    [low], [high] = one.json("show conns"), two.json("show conns")
    assert low["races_lost"] > 0 == low["races_won"]
    assert high["races_won"] > 0 == high["races_lost"]


def test_withheld_credits_queue_the_traffic_until_they_return(node):
    one, two = node("1@shm,extensions=off"), node("2@shm")
    one.do("set targets 2@shm", "set depth 64", "set patience 60", "set verify on", "start")
    eventually(lambda: one.column("show traffic", "messages")[0])
    two.do("fault withhold 1@shm")
    eventually(lambda: two.column("show credits", "owed")[0] >= 6)
    [queue] = eventually(lambda: [it for it in one.json("show queues") if it["backlog"]])
    assert queue["waiting_for"] == "credit"
    two.do("fault clear")
    one.do("stop")


def test_a_starved_pool_holds_messages_until_it_is_fed(pair):
    one, _ = pair
    assert "operations" in one.column("show pools", "pool")
    one.do("discover 2@shm", "fault starve operations")
    assert "error: cannot ping" in one.attempt("ping 2@shm --timeout 0.2")
    one.do("fault clear", "ping 2@shm")

    one.do("set targets 2@shm", "set count 5", "set patience 60", "fault starve frames", "start")
    eventually(lambda: [(it["waiting_for"], it["delayed"]) for it in one.json("show queues")]
               == [("resource", True)])
    assert "put: 5 messages" in one.do("fault clear", "wait")
