import os
from pathlib import Path

import pytest
from guest_lab import booted_guests
from lustre import Kernel


@pytest.fixture(scope="session")
def booted():
    with booted_guests(1800) as guests:
        yield [Kernel(guest, Path(os.environ["LUSTRE_DIR"]).resolve()) for guest in guests]


@pytest.fixture
def kernels(booted):
    """Lustre in guests A and B, not yet loaded. Whatever a test leaves running is removed."""
    yield booted
    for kernel in booted:
        kernel.guest.kill_jobs()
    for kernel in booted:
        kernel.unload()


@pytest.fixture
def kernel(kernels):
    return kernels[0]


@pytest.fixture
def a(kernels):
    return kernels[0].guest


@pytest.fixture
def b(kernels):
    return kernels[1].guest
