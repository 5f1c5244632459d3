"""Every speed and memory target, as a cell."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import combinations, product
from statistics import median

import counts
import emulated
from cells import Cell, Finding, Rival, Sampler, versus, within
from lab import Lab, output_of

KIB, MIB = 1 << 10, 1 << 20
CLIFF_SIZES = (8, 24, 64, 200, 256, 511, 512, KIB, 1500, 3976, 3977, 4 * KIB, 16 * KIB, 64 * KIB,
               100_000, 256 * KIB, MIB)


def short(size: int) -> str:
    return f"{size // MIB}M" if size >= MIB else f"{size // KIB}K" if size % KIB == 0 else f"{size}"


def perf(mode: str, size: int, *options: object) -> Sampler:
    return lambda lab: lab.perf(mode, "--size", size, *options)["messages_per_s"]


@cache
def ucx(size: int, target: float | None, transports: tuple[str, ...] = ("sm", "sysv"),
        latency: bool = False) -> Rival:
    def sample(transport: str, test: str, lab: Lab) -> float:
        rate = lab.run_ucx(f"{transport},self", test, size)
        return 1 / rate if latency else rate

    tests = ("tag_lat", "ucp_am_lat") if latency else ("tag_bw", "ucp_am_bw")
    return Rival({f"UCX {test} {transport}": partial(sample, transport, test)
                  for transport, test in product(transports, tests)}, target, needs_ucx=True)


def reference(what: str, size: int, target: float | None) -> Rival:
    return Rival({what: lambda lab: lab.reference(what, size)}, target)


def small_messages() -> Iterator[Cell]:
    for size, times_ucx, of_ring in ((8, 3, 0.7), (64, 3, 0.7), (256, 2, 0.85), (KIB, 2, 0.85)):
        rivals = [ucx(size, times_ucx), reference("ring", size, of_ring)]
        yield Cell(f"put-{short(size)}", versus(perf("put", size), rivals, "/s"), either=True)

    line = Rival({"cache line": lambda lab: lab.reference("line") / 1e9}, 1.2)
    yield Cell("pingpong-8", versus(lambda lab: lab.perf("pingpong")["latency_ns"]["mean"] / 1e9,
                                    [ucx(8, 0.9, latency=True), line], "s"), either=True)
    for name, own, target in (("get-8", perf("get", 8), 0.4),
                              ("put-8-ack", perf("put", 8, "--ack"), 0.4),
                              ("put-8-conns-4", perf("put", 8, "--conns", 4), 0.75)):
        yield Cell(name, versus(own, [Rival({"plain PUT": perf("put", 8)}, target)], "/s"))


def large_messages() -> Iterator[Cell]:
    for size, mode in product((4 * KIB, 64 * KIB, MIB), ("put", "get")):
        of_memcpy = 0.9 if size >= 64 * KIB else None
        rivals = [ucx(size, 1), reference("memcpy", size, of_memcpy)]
        if size == MIB:
            rivals.append(ucx(size, 2, ("sm",)))
        name = f"{mode}-{short(size)}"
        yield Cell(name, versus(perf(mode, size), rivals, "B/s", size))
        # ucx_perftest has no way to use cold buffers.
        yield Cell(f"{name}-cold", versus(perf(mode, size, "--cold"),
                                          [reference("memcpy-cold", size, of_memcpy)], "B/s", size))
    for mode in ("put", "get"):
        yield Cell(f"{mode}-1M-malloc",
                   versus(perf(mode, MIB, "--malloc"), [ucx(MIB, 1, ("sm",))], "B/s", MIB))


def steepest_cliff(mode: str, lab: Lab) -> list[Finding]:
    """The size that moves the fewest bytes beside a smaller one, allowing for memcpy's own fall."""
    seconds = lab.seconds / 4
    sizes = ",".join(map(str, CLIFF_SIZES))
    own = [{run["size"]: run["bytes_per_s"]
            for run in lab.perf(mode, "--size", sizes, seconds=seconds)["runs"]}
           for _ in range(lab.pairs)]
    copies = [{size: size * lab.reference("memcpy", size, seconds / 4) for size in CLIFF_SIZES}
              for _ in range(3)]

    def finding(small: int, large: int) -> Finding:
        ratio, copy_ratio = (median(each[large] / each[small] for each in rounds)
                             for rounds in (own, copies))
        return Finding(median(each[large] for each in own), "B/s",
                       f"{short(large)} against {short(small)}",
                       median(each[small] for each in own), ratio, 0.8 * min(copy_ratio, 1))

    findings = (finding(small, large) for small, large in combinations(CLIFF_SIZES, 2))
    return [min(findings, key=lambda each: each.ratio / (each.target or 1))]


def scale(**setup: int) -> Sampler:
    return lambda lab: lab.scale(**setup)["messages_per_s"]


def thousand_peers(lab: Lab) -> list[Finding]:
    runs = [lab.scale(peers=1000) for _ in range(3)]
    return [within(2, median(run["connect_s"] for run in runs), "s", "limit to connect"),
            within(96 * KIB, median(run["bytes_per_peer"] for run in runs), "B", "limit for each")]


def redelivery(lab: Lab) -> list[Finding]:
    return [within(0.05, max(map(float, output_of(lab.program("redelivery")).split())), "s")]


def many_of_everything() -> Iterator[Cell]:
    for name, own, target in (("entries-100000", scale(entries=100_000, hit=1000), 0.75),
                              ("busy-peers-64-out", scale(peers=64, busy=64), 0.75),
                              ("busy-peers-64-in", scale(peers=64, busy=64, inward=1), 0.75),
                              ("idle-peers-1000", scale(peers=1000), 0.9),
                              ("cross-shard", scale(cross_shard=1), 0.5)):
        yield Cell(name, versus(own, [Rival({"plain PUT": scale()}, target)], "/s"))
    yield Cell("peers-1000", thousand_peers)
    yield Cell("redelivery", redelivery)


def instructions_by_shards(lab: Lab) -> list[Finding]:
    one, eight = (counts.costs(lab.program("steady"), shards) for shards in (1, 8))
    return [Finding(eight[work].instructions, "", f"one shard, {work}", one[work].instructions,
                    eight[work].instructions / one[work].instructions, 1.02, at_most=True)
            for work in ("put 8", "get 8", "put 64K")]


def shared_lines(lab: Lab) -> list[Finding]:
    first, second = counts.lines_written(lab.program("steady"), 2)
    shared = len(first & second)
    return [Finding(shared, "", "lines written", len(first | second), shared / len(first | second),
                    0, at_most=True)]


CELLS = [
    *small_messages(),
    *large_messages(),
    *(Cell(f"cliffs-{mode}", partial(steepest_cliff, mode)) for mode in ("put", "get")),
    *many_of_everything(),
    Cell("instructions-8-shards", instructions_by_shards),
    Cell("shared-cache-lines", shared_lines),
    Cell("rxe-put-8", emulated.message_rate),
    Cell("rxe-pingpong-8", emulated.latency),
]
