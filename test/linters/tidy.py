#!/usr/bin/python3
"""Runs clang-tidy on the given files, from the top of the tree.

Most of its time goes on system headers. So the sources that one directory gives to one program or
library are joined into a single unit, and their file-local names must differ.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

BUILD = Path("build").resolve()
LANGUAGE = ["-std=c++20", "-Wall", "-Wextra", "-Wpedantic", "-Wno-missing-field-initializers"]
FINDING = re.compile(r"^(?=\S+:\d+:\d+: (?:error|warning): )", re.MULTILINE)


@dataclass
class Unit:
    files: list[Path] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)


def preprocessor_flags(command: str) -> list[str]:
    flags = []
    for word in shlex.split(command.replace(" -include ", " -include")):
        if word.startswith("-I"):
            flags.append(f"-I{(BUILD / word[2:]).resolve()}")
        elif word.startswith(("-D", "-isystem", "-include", "-march")):
            flags.append(word)
    return flags


def sources_of(compiled: Path) -> list[Path]:
    if not re.search(r"-unity\d+\.cpp$", compiled.name):
        return [compiled.resolve()]
    return [Path(name).resolve() for name in re.findall(r"<(.*)>", compiled.read_text())]


def make_units(files: list[Path]) -> list[Unit]:
    built = {source: entry for entry in json.loads((BUILD / "compile_commands.json").read_text())
             for source in sources_of(BUILD / entry["file"])}
    every_flag = [flag for entry in built.values() for flag in preprocessor_flags(entry["command"])
                  if not flag.startswith("-D") or flag.startswith("-DULNET_VERSION")]
    with_sources = {file.parent for file in files if file.suffix == ".cpp"}

    units: dict[tuple[Path, str], Unit] = defaultdict(Unit)
    for file in files:
        if entry := built.get(file):
            target, flags = os.path.dirname(entry["output"]), preprocessor_flags(entry["command"])
        elif file.suffix == ".cpp":
            target, flags = file.name, every_flag
        elif file.parent not in with_sources:
            target, flags = "headers", every_flag
        else:
            continue  # This header is checked through the sources that include it.
        units[file.parent, target].files.append(file)
        units[file.parent, target].flags = list(dict.fromkeys(flags))
    # The largest go first, so that no CPU is left waiting for one at the end.
    return sorted(units.values(), key=lambda unit: -sum(f.stat().st_size for f in unit.files))


def check(unit: Unit, reported_paths: str) -> list[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as joined:
        joined.writelines(f'#include "{file}"\n' for file in unit.files)
        joined.flush()
        done = subprocess.run(["clang-tidy", "--quiet", "--config-file=.clang-tidy",
                               f"--header-filter={reported_paths}", joined.name, "--",
                               *LANGUAGE, *unit.flags], capture_output=True, text=True)
    if done.returncode == 0:
        return []
    return [text for text in FINDING.split(done.stdout) if text] or [done.stderr or "crashed\n"]


def main() -> int:
    files = [Path(name).resolve() for name in sys.argv[1:]]
    reported_paths = "|".join({re.escape(f"{file.parent}/") for file in files})
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = pool.map(lambda unit: check(unit, reported_paths), make_units(files))
        findings = dict.fromkeys(finding for result in results for finding in result)
    print(*findings, sep="", end="")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
