"""What a shard does for each message, as Valgrind counts it."""

import pytest
from counts import costs
from perf import BUILD

STEADY = BUILD / "test/bench/bench_steady"


@pytest.fixture(scope="module")
def by_shards():
    return {shards: costs(STEADY, shards) for shards in (1, 4)}


def traffic(counted):
    works = {work: cost for work, cost in counted.items() if work != "control"}
    assert len(works) == 9
    return works


def test_a_system_call_a_lock_and_an_allocation_would_be_counted(by_shards):
    control = by_shards[1]["control"]
    assert control.system_calls and control.locked_instructions and control.allocator_calls


@pytest.mark.parametrize("shards", [1, 4])
def test_a_shard_makes_no_system_call_lock_or_allocation(by_shards, shards):
    for work, cost in traffic(by_shards[shards]).items():
        assert cost.instructions > 0
        assert cost.system_calls == cost.locked_instructions == cost.allocator_calls == 0, work


def test_instructions_for_a_message_do_not_grow_with_the_shards(by_shards):
    for work, cost in traffic(by_shards[4]).items():
        assert cost.instructions <= 1.05 * by_shards[1][work].instructions, work
