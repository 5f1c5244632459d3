import os
import shutil
import tempfile
from pathlib import Path

import pytest
from commands import run


@pytest.fixture(scope="module")
def checkout():
    """The tree as it is now, committed or not, as a git repository in a directory of its own."""
    source = Path(os.environ["ULNET_SOURCE_DIR"])

    def ignored(directory, names):
        top = Path(directory) == source
        return [name for name in names if top and (name == ".git" or name.startswith("build"))]

    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(source, f"{scratch}/ulnet", ignore=ignored, symlinks=True))
        run("git", "init", "--initial-branch=main", cwd=copy)
        run("git", "add", ".", cwd=copy)
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit",
            "--no-gpg-sign", "--no-verify", "--message=Snapshot", cwd=copy)
        yield copy
