"""What Valgrind counts in bench_steady."""

import re
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from lab import BenchError, background, output_of

ALLOCATORS = re.compile(r"(__libc_)?(malloc|calloc|realloc|free|\w*memalign|aligned_alloc)\b|"
                        r"operator (new|delete)|rte_(z|c|re|m)?alloc|rte_zmalloc|rte_free")
LINE = 64
STACK_BYTES = 1 << 20


@dataclass
class Cost:
    messages: int
    instructions: float  # For each message, at both ends. The rest are totals.
    system_calls: int
    locked_instructions: int
    allocator_calls: int


def read_dump(text: str, log: str) -> tuple[str, Cost]:
    def field(name: str) -> str:
        found = re.search(rf"^{name}: (.*)", text, re.MULTILINE)
        if not found:
            raise BenchError(f"a callgrind dump has no {name}")
        return found[1]

    work, messages = field("desc: Trigger: Client Request").split("|")
    totals = dict(zip(field("events").split(), map(int, field("totals").split())))
    calls = re.findall(r"^cfn=(.*)\ncalls=(\d+)", text, re.MULTILINE)
    # callgrind's own count of system calls would include management's.
    meanwhile = log.split(f"counting {work}\n")[1].split("counted\n")[0]
    return work, Cost(int(messages), totals["Ir"] / int(messages),
                      len(re.findall(r"SYSCALL\[\d+,1\]", meanwhile)), totals.get("Ge", 0),
                      sum(int(count) for name, count in calls if ALLOCATORS.match(name)))


def costs(program: Path, shards: int) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as scratch:
        log = output_of("valgrind", "--quiet", "--tool=callgrind", "--fair-sched=yes",
                        "--instr-atstart=no", "--collect-atstart=no", "--collect-bus=yes",
                        "--separate-threads=yes", "--trace-syscalls=yes", "--log-fd=1",
                        "--compress-strings=no", f"--callgrind-out-file={scratch}/dump",
                        program, shards)
        return dict(read_dump(dump.read_text(), log) for dump in Path(scratch).glob("dump.*-01"))


def lines_written(program: Path, shards: int) -> list[set[int]]:
    """The cache lines that each shard stores to, apart from the stepping thread's stack."""
    lines: dict[str, set[int]] = defaultdict(set)
    owner, stack, stepping = "nobody", 0, True
    with background("valgrind", "--quiet", "--tool=lackey", "--trace-mem=yes", "--fair-sched=yes",
                    "--trace-sched=yes", "--log-fd=1", program, shards, "trace") as process:
        for text in process.stdout:
            if text.startswith((" S ", " M ")) and owner != "nobody" and stepping:
                address, size = text[3:].split(",")
                first = int(address, 16)
                if not 0 <= stack - first < STACK_BYTES:
                    lines[owner].update(range(first // LINE, (first + int(size) - 1) // LINE + 1))
            elif "turn of" in text:
                owner = text.split()[-1]
            elif "acquired lock" in text:
                # Management's threads may run in the middle of a shard's turn.
                stepping = "SCHED[1]" in text
            elif "stack at" in text:
                stack = int(text.split()[-1], 16)
        if process.wait() != 0:
            raise BenchError(f"{program} failed under Lackey")
    if not all(lines[str(shard)] for shard in range(shards)):
        raise BenchError("Valgrind traced no stores")
    return [lines[str(shard)] for shard in range(shards)]
