"""The guest harness gives working RDMA, and never hides a failure."""

import subprocess
from pathlib import Path

GUESTS = Path(__file__).with_name("guests")


def test_both_rails_carry_rdma_and_a_failure_in_either_guest_is_reported(tmp_path):
    addresses = "192.0.2.1 198.51.100.1"
    server = f'for a in {addresses}; do rping -s -a $a -C 1 && echo $a >>"$SHARED_DIR/seen"; done'
    client = f"for a in {addresses}; do until rping -c -a $a -C 1 -V; do :; done; done; exit 7"
    done = subprocess.run([GUESTS, "--share", tmp_path, server, client])
    assert done.returncode == 7
    assert (tmp_path / "seen").read_text().split() == addresses.split()


def test_a_command_that_hangs_ends_at_the_time_limit():
    assert subprocess.run([GUESTS, "--seconds", "1", "sleep 1000"]).returncode == 124
