#!/usr/bin/python3
"""Checks that the given files' includes point the one way that the architecture allows:

    apps -> public API -> runtime -> lnet -> lnd -> driver, wire
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# The public headers are of two kinds: the node's own objects, and the values that all may use.
API, VALUES = "the node's API", "the public value headers"
API_HEADERS = {"node.hpp", "queue.hpp", "selftest.hpp", "shard.hpp", "ulnet.hpp"}

FOUNDATION = {VALUES, "lib/base"}
BELOW_LND = FOUNDATION | {"lib/driver", "lib/wire"}
DRIVER = FOUNDATION | {"lib/driver", "drivers/rdmacm"}
DRIVERS = {"drivers/mlx5", "drivers/rdmacm", "drivers/shm", "drivers/verbs"}

# What each part may include, besides itself.
ALLOWED: dict[str, set[str]] = {
    VALUES: set(),
    API: {VALUES},
    "apps": {API, VALUES},
    "lib/base": {VALUES},
    "lib/wire": FOUNDATION,
    "lib/driver": FOUNDATION,
    "lib/lnd": BELOW_LND,
    "lib/lnet": BELOW_LND | {API, "lib/lnd"},
    "lib/runtime": BELOW_LND | {API, "lib/lnd", "lib/lnet", "lib/settings"},
    "lib/settings": FOUNDATION | {"lib/wire"},
    "lib/selftest": FOUNDATION | {API},
    "drivers/builtin.cpp": DRIVER | DRIVERS,
    **dict.fromkeys(DRIVERS, DRIVER),
}
INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^">]+)[">]')


def part_of(file: Path) -> str:
    if file.is_relative_to("lib/include"):
        return API if file.name in API_HEADERS else VALUES
    return "/".join(file.parts[:2]) if file.parts[0] in ("lib", "drivers") else file.parts[0]


def find_header(name: str, includer: Path) -> Path | None:
    places = (str(includer.parent), "lib/include", "lib", "drivers", "apps", "test", ".")
    candidates = (Path(os.path.normpath(f"{place}/{name}")) for place in places)
    return next((file for file in candidates if file.is_file()), None)


def faults(file: Path) -> Iterator[str]:
    part = part_of(file)
    if part == "test":
        return
    if part not in ALLOWED:
        yield f"{file}: {part} has no rule: add one to {os.path.relpath(__file__)}"
        return
    for number, line in enumerate(file.read_text().splitlines(), start=1):
        if (match := INCLUDE.match(line)) and (header := find_header(match[1], file)):
            if part_of(header) not in ALLOWED[part] | {part}:
                yield f"{file}:{number}: {part} must not include {match[1]}"


if __name__ == "__main__":
    sys.exit("\n".join(fault for name in sys.argv[1:] for fault in faults(Path(name))) or None)
