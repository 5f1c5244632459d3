import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

from soak_peer import Pace, Peer

PACE = Pace(period_ms=10, burst=12, seconds=900)
SIDE_BY_SIDE = 4


def spec(number):
    return f"{number}@shm,domain=churn{os.getpid()}"


def kill_clients(number, count):
    """Returns how many of them had been served. The others die as they connect, or before."""
    served = 0
    chance = random.Random(number)
    for _ in range(count):
        with Peer(spec(number), PACE, steady=[spec(1)]) as client:
            if chance.random() < 0.25:
                time.sleep(chance.uniform(0.1, 0.25))
            else:
                client.await_line("reached 1@shm")
                PACE.sleep_into_a_burst()
            served += client.has_said("reached 1@shm")
            client.kill()
    return served


def kill_side_by_side(count):
    with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
        return sum(pool.map(kill_clients, range(10, 10 + SIDE_BY_SIDE),
                            [count // SIDE_BY_SIDE] * SIDE_BY_SIDE))


def test_a_server_whose_clients_are_killed_200_times_keeps_serving_and_leaks_nothing():
    with Peer(spec(1), PACE, shards=2) as server:
        server.await_line("ready")
        with Peer(spec(2), PACE, steady=[spec(1)]) as steady:
            steady.await_line("reached 1@shm")
            before_any = server.settled_footprint(0.5)
            # The first clients take the pools and the heap to their working size.
            kill_side_by_side(12)
            start = server.settled_footprint(1)
            assert start.descriptors == before_any.descriptors

            assert kill_side_by_side(200) >= 100
            print(before_any, start, server.await_return_to(start), sep="\n")
            counts = steady.finish()
        assert counts["failed"] == 0 and counts["completed"] > 1000
        assert server.finish()["received"] > counts["completed"] / 2
