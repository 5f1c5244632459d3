"""The lab's command, with the model standing in for the hardware."""

import os
import subprocess
from pathlib import Path

BUILD = Path(os.environ["ULNET_BUILD_DIR"])


def on_hardware(*arguments):
    return subprocess.run(
        [Path(__file__).with_name("on-hardware"), *arguments], capture_output=True, text=True,
        env={**os.environ, "ULNET_CONFORMANCE": str(BUILD / "test/mlx5/conformance_on_model")})


def test_it_runs_the_suite_three_ways_and_sums_up():
    run = on_hardware("ib0", "--gtest_filter=Frames.EverySizeArrivesInOrder")
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("[  PASSED  ] 1 test.") == 3
    assert run.stdout.splitlines()[-3:] == ["verbs with 64-byte CQEs: passed",
                                            "mlx5 with 64-byte CQEs: passed",
                                            "mlx5 with 128-byte CQEs: passed"]


def test_it_fails_and_names_an_interface_that_does_not_exist():
    run = on_hardware("nosuch0")
    assert run.returncode == 1
    assert "nosuch0" in run.stderr
    assert run.stdout.count(": FAILED") == 3


def test_it_asks_for_an_interface():
    run = on_hardware()
    assert run.returncode == 2
    assert run.stderr.startswith("usage: test/mlx5/on-hardware INTERFACE")
