import itertools
import os

import pytest
from perf import Side

domains = itertools.count()


@pytest.fixture
def side():
    """Makes the sides of one test, in a domain of their own."""
    domain = f"domain=perf{os.getpid()}-{next(domains)}"
    return lambda address, *arguments, shards=1: Side(f"{address}@shm",
                                                      ",".join([domain, *arguments]), shards)
