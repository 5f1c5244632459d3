#!/usr/bin/python3
"""Compares selftest between ulnet nodes with selftest between kernels, and with ib_write_bw.

Everything runs in the same two emulated soft-RoCE guests, with peer_credits=32. A ratio is the
median over rounds. The exit status is 1 if one misses its target.
"""

import argparse
import os
import sys
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parents[2]
sys.dont_write_bytecode = True
sys.path[:0] = [str(ROOT / "test/support"), str(ROOT / "test/interop")]
from guest_lab import Guest, LabError, Ulnet, booted_guests  # noqa: E402
from lustre import Kernel  # noqa: E402

MIB = 1 << 20
PINGS_IN_FLIGHT = 32
BULK_IN_FLIGHT = 8
# Work, unit, ulnet's figure, the figure that it is compared with, and the least ratio.
TARGETS = [
    ("ping, extensions=off", "RPC/s", "plain ping", "kernel ping", 2),
    ("ping, default", "RPC/s", "ping", "kernel ping", 5),
    ("1 MiB write", "MiB/s", "write", "ib_write_bw", 0.95),
    ("1 MiB read", "MiB/s", "read", "ib_write_bw", 0.95),
]


def between_kernels(guests: tuple[Guest, Guest], lustre: Path, seconds: int) -> dict[str, float]:
    kernels = [Kernel(guest, lustre).load(ko2iblnd="peer_credits=32") for guest in guests]
    console = kernels[0]
    console.prepare_batch(guests[0].nid(), guests[1].nid(), ["ping"], PINGS_IN_FLIGHT)
    console.run("lst run b")
    # A server receives one LNet message for each ping.
    rate = console.rates(seconds, "server")["server"]["messages_in"]
    console.end_batch()
    for kernel in kernels:
        kernel.unload()
    return {"kernel ping": rate}


def between_ulnets(guests: tuple[Guest, Guest], seconds: int) -> dict[str, float]:
    figures = {}
    common = f"{guests[1].nid()} --seconds {seconds} --warmup 0.5"
    for name, tunables in (("plain ping", ",extensions=off"), ("ping", "")):
        client, target = (Ulnet(guest, tunables="peer_credits=32" + tunables) for guest in guests)
        server = target.serve()
        figures[name] = client.perf(
            f"selftest ping {common} --depth {PINGS_IN_FLIGHT}")["messages_per_s"]
        for operation in () if tunables else ("write", "read"):
            figures[operation] = client.perf(
                f"selftest {operation} {common} --size {MIB} --depth {BULK_IN_FLIGHT}"
            )["bytes_per_s"] / MIB
        server.stop()
    return figures


def bare_writes(guests: tuple[Guest, Guest], seconds: int) -> dict[str, float]:
    command = (f"ib_write_bw --ib-dev=rxe0 --gid-index=1 --CPU-freq --size={MIB} --cq-mod=1"
               f" --tx-depth={BULK_IN_FLIGHT} --duration={seconds + 2} --margin=1"
               " --output=bandwidth")
    server = guests[1].start(command)
    guests[1].run("until ss -Hltn | grep -q 18515; do sleep 0.2; done")
    mib_per_s = float(guests[0].run(f"{command} {guests[1].address()}").split()[-1])
    server.wait()
    return {"ib_write_bw": mib_per_s}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lustre", metavar="LUSTRE_DIR", type=Path, help="as for test/interop")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="where ulnet-perf is")
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 100), metavar="N")
    parser.add_argument("--seconds", type=int, default=3, choices=range(1, 60), metavar="S")
    options = parser.parse_args()
    os.environ["ULNET_BUILD_DIR"] = str(options.build.resolve())

    rounds = []
    with booted_guests(options.rounds * (120 + 8 * options.seconds)) as guests:
        for _ in range(options.rounds):
            rounds.append(between_kernels(guests, options.lustre.resolve(), options.seconds)
                          | between_ulnets(guests, options.seconds)
                          | bare_writes(guests, options.seconds))
            print(*(f"{name} {value:.1f}" for name, value in rounds[-1].items()), sep=", ",
                  file=sys.stderr)

    met = True
    for work, unit, ours, theirs, target in TARGETS:
        ratio = median(figures[ours] / figures[theirs] for figures in rounds)
        met &= ratio >= target
        print(f"{work:21} {median(figures[ours] for figures in rounds):9.1f} {unit}   {theirs:11}"
              f" {median(figures[theirs] for figures in rounds):8.1f}   {ratio:5.2f}x"
              f"   target {target}x{'' if ratio >= target else '   MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except LabError as error:
        sys.exit(f"selftest_speed: {error}")
