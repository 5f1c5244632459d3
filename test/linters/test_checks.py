"""The checks that CI relies on must themselves fail when they should."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(os.environ["ULNET_SOURCE_DIR"])


def run(script, *arguments, cwd):
    return subprocess.run([sys.executable, ROOT / script, *arguments], cwd=cwd, text=True,
                          capture_output=True)


@pytest.mark.parametrize("source, name, header, allowed", [
    ("lib/lnet/a.cpp", "lnd/b.hpp", "lib/lnd/b.hpp", True),
    ("lib/lnd/a.cpp", "lnet/b.hpp", "lib/lnet/b.hpp", False),
    ("lib/wire/a.cpp", "../lnd/b.hpp", "lib/lnd/b.hpp", False),
    ("drivers/verbs/a.cpp", "rdmacm/b.hpp", "drivers/rdmacm/b.hpp", True),
    ("drivers/shm/a.cpp", "wire/b.hpp", "lib/wire/b.hpp", False),
    ("drivers/shm/a.cpp", "ulnet/node.hpp", "lib/include/ulnet/node.hpp", False),
    ("apps/perf/a.cpp", "ulnet/node.hpp", "lib/include/ulnet/node.hpp", True),
    ("apps/perf/a.cpp", "base/b.hpp", "lib/base/b.hpp", False),
])
def test_includes_point_one_way(tmp_path, source, name, header, allowed):
    for file, text in ((source, f'#include "{name}"\n'), (header, "")):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(text)
    done = run("test/linters/include_direction.py", source, cwd=tmp_path)
    assert (done.returncode == 0) == allowed
    assert ("must not include" in done.stderr) != allowed


@pytest.mark.parametrize("result, output, passed, failed", [
    ("OK", "[       OK ] A.B (0 ms)\nA| [       OK ] A.C (0 ms)\n[  PASSED  ] 2 tests.\n", 2, 0),
    ("OK", "[  SKIPPED ] A.B (0 ms)\n[  SKIPPED ] 1 test, listed below:\n", 0, 1),
    ("FAIL", "[  FAILED  ] A.B (0 ms)\n[  FAILED  ] A.B\n", 0, 1),
    ("TIMEOUT", "[       OK ] A.B (0 ms)\n", 1, 1),
    ("OK", "PASSED a.py::b[1]\nPASSED a.py::b[2]\nSKIPPED [1] a.py:3: why\n", 2, 1),
    ("SKIP", "", 0, 1),
], ids=["passes", "skip", "failure", "hang", "pytest", "skipped-program"])
def test_each_case_counts_once_and_a_skip_is_a_failure(tmp_path, result, output, passed, failed):
    (tmp_path / "log").write_text(json.dumps({"name": "t", "result": result, "stdout": output}))
    done = run(".ci/count_results.py", "log", "log", cwd=tmp_path)
    assert done.stdout.splitlines()[-1] == f"{passed} passed, {failed} failed"
    assert (done.returncode != 0) == (failed > 0)
