"""Lustre's modules and tools, in a guest of the lab."""

import re
import shlex
from pathlib import Path

from guest_lab import RAIL_NETS, Guest, Job


class Kernel:
    """Lustre's own LNet and selftest in a guest."""

    def __init__(self, guest: Guest, lustre: Path) -> None:
        self.guest = guest
        self.loaded = False
        self.modules = shlex.quote(str(lustre / "modules"))
        self.prelude = (f"export PATH={shlex.quote(str(lustre / 'bin'))}:$PATH LST_SESSION=1 "
                        f"LD_LIBRARY_PATH={shlex.quote(str(lustre / 'lib'))}\n")
        self.prerequisites = (f"modprobe -a $(modinfo -F depends {self.modules}/*.ko |"
                              " tr , '\\n' | sort -u | grep -vxE 'libcfs|lnet|')\n")

    def start(self, script: str) -> Job:
        return self.guest.start(self.prelude + script)

    def run(self, script: str) -> str:
        return self.start(script).wait()

    def load(self, rails: tuple[int, ...] = (0,), **options: str) -> "Kernel":
        """`options` are each module's parameters, as insmod takes them."""
        def insert(module: str) -> str:
            return f"insmod {self.modules}/{module}.ko {options.get(module, '')}\n"
        prerequisites, self.prerequisites = self.prerequisites, ""
        self.loaded = True
        self.run(
            prerequisites + "dmesg --clear\n"
            + insert("libcfs") + insert("lnet") + insert("ko2iblnd") + "lnetctl lnet configure\n"
            + "".join(f"lnetctl net add --net {RAIL_NETS[rail]} --if eth{rail}"
                      " --skip-mr-route-setup\n" for rail in rails)
            + insert("lnet_selftest"))
        return self

    def load_as_router(self) -> None:
        """A new router waits for the sum of two times, which are short only until it forwards."""
        self.load((0, 1), lnet="alive_router_check_interval=1 router_ping_timeout=1"
                  " tiny_router_buffers=512 small_router_buffers=4096 large_router_buffers=256")
        self.run("lnetctl set routing 1\n"
                 "until dmesg | grep -q 'Message forwarding enabled'; do sleep 1; done\n"
                 "cd /sys/module/lnet/parameters\n"
                 "echo 60 >alive_router_check_interval\necho 50 >router_ping_timeout")

    def unload(self) -> None:
        if self.loaded:
            self.run("rmmod lnet_selftest\nlnetctl lnet unconfigure\nrmmod ko2iblnd lnet libcfs")
        self.loaded = False

    def errors(self) -> list[str]:
        return re.findall(r".*(?:LNetError|LustreError|LBUG).*", self.guest.run("dmesg"))

    def counters(self) -> dict[str, int]:
        return {name: int(value)
                for name, value in re.findall(r"(\w+): (\d+)", self.run("lnetctl stats show"))}

    def prepare_batch(self, client: str, server: str, tests: list[str], concurrency: int,
                      loop: int = -1) -> None:
        """Makes a session with the groups `client` and `server`, and the batch `b`."""
        self.run(f"lst new_session interop\nlst add_group client {client}\n"
                 f"lst add_group server {server}\nlst add_batch b\n"
                 + "".join(f"lst add_test --batch b --loop {loop} --concurrency {concurrency}"
                           f" --from client --to server {test}\n" for test in tests))

    def rates(self, seconds: int, *groups: str) -> dict[str, dict[str, float]]:
        """One sample of `lst stat`: for each group, messages and MiB a second, each way."""
        text = self.run(f"lst stat --delay {seconds} --count 1 {' '.join(groups)}")
        rates: dict[str, dict[str, float]] = {group: {} for group in groups}
        for kind, group, received, sent in re.findall(
                r"\[LNet (\w+) of (\w+)\]\s+\[R\] Avg: ([\d.]+).*\s+\[W\] Avg: ([\d.]+)", text):
            unit = "messages" if kind == "Rates" else "mib"
            rates[group] |= {f"{unit}_in": float(received), f"{unit}_out": float(sent)}
        return rates

    def end_batch(self, session_only: bool = False) -> str:
        """Stops the batch and ends the session. Returns what `lst show_error` said, which
        includes the RPC errors of earlier sessions unless `session_only`."""
        scope = "--session" if session_only else ""
        return self.run(f"lst stop b >&2\nlst show_error {scope} client server\n"
                        "lst end_session >&2")
