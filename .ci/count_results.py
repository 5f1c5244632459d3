"""Counts the test cases in meson's logs, and prints `N passed, N failed`.

A case that ran in several builds counts once, and passes only if it passed in all of them. A
skipped case has failed. So has a test program that failed without naming a case.
"""

import argparse
import json
import re
import sys
from pathlib import Path

# A guest's lines carry its name in front.
GTEST_CASE = re.compile(r"\[ +(OK|FAILED|SKIPPED) +\] ([^\s,]+\.[^\s,]+)")
PYTEST_CASE = re.compile(r"^(?:[AB]\| )?(PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS) "
                         r"((?:\[\d+\] )?\S+\.py\b.*?)(?: - .*)?$", re.MULTILINE)


def cases_of(output: str, succeeded: bool) -> list[tuple[str, bool]]:
    """pytest's output can quote that of a GoogleTest program, so it is tried first."""
    found = PYTEST_CASE.findall(output) or GTEST_CASE.findall(output)
    cases = [(name, result in ("OK", "PASSED")) for result, name in found]
    if not cases or (not succeeded and all(passed for _, passed in cases)):
        cases.append(("", succeeded))
    return cases


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--failed-stage", action="append", default=[])
    parser.add_argument("logs", nargs="+", type=Path)
    options = parser.parse_args()

    results: dict[str, bool] = {}
    for log in filter(Path.exists, options.logs):
        for test in map(json.loads, log.read_bytes().splitlines()):
            for case, passed in cases_of(test["stdout"] or "", test["result"] == "OK"):
                name = f"{test['name']} {case}"
                results[name] = results.get(name, True) and passed

    failures = [name for name, passed in results.items() if not passed]
    stages = [f"the {stage} stage" for stage in options.failed_stage]
    for name in failures + stages:
        print("failed:", name)
    # A stage that a test case failed is not a second failure.
    print(f"{sum(results.values())} passed, {len(failures or stages)} failed")
    return 1 if failures or stages or not results else 0


if __name__ == "__main__":
    sys.exit(main())
