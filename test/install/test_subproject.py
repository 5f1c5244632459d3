"""What a user without privileges can do. One build from scratch shows as much as it can."""

import os
import pwd
import shutil

import pytest
from commands import run
from examples import check_hello

PROJECT = """project('user', 'cpp', default_options: ['cpp_std=c++20'])
executable('hello', 'hello.cpp', dependencies: dependency('ulnet'))
executable('hello-static', 'hello.cpp', dependencies: dependency('ulnet', static: true))
"""
WRAP = """[wrap-git]
url = file://{}
revision = main

[provide]
dependency_names = ulnet
"""


@pytest.fixture(scope="module")
def user(checkout):
    """How to run a command unprivileged. sudo and apt-get are stand-ins that always fail."""
    home = checkout.parent
    (home / "bin").mkdir()
    for name in ("sudo", "apt-get"):
        (home / "bin" / name).symlink_to(shutil.which("false"))
    project = home / "project"
    (project / "subprojects").mkdir(parents=True)
    (project / "meson.build").write_text(PROJECT)
    (project / "subprojects/ulnet.wrap").write_text(WRAP.format(checkout))
    shutil.copy(checkout / "apps/examples/hello.cpp", project)

    options = {"cwd": project, "env": {"HOME": str(home), "PATH": f"{home}/bin:/usr/bin:/bin"}}
    if os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        run("chown", "-hR", f"{nobody.pw_uid}:{nobody.pw_gid}", home)
        options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    return options


def test_setup_needs_no_privilege_once_the_packages_are_there(checkout, user):
    run(checkout / "config/setup", "--no-compile", **user)
    assert (checkout / "build/build.ninja").exists()


def test_setup_lists_the_packages_that_it_cannot_install(checkout, user):
    packages = checkout / "config/packages"
    before = packages.read_text()
    packages.write_text(before + "build absent-one\nbuild absent-two\ntest absent-three\n")
    try:
        output = run(checkout / "config/setup", status=1, **user)
    finally:
        packages.write_text(before)
    assert output.endswith("apt-get install --no-install-recommends absent-one absent-two\n")


def test_another_project_builds_ulnet_from_a_git_url_with_clang_and_runs_it(user):
    # Most of a build's time goes on headers, which a few large units read only a few times.
    run("env", "CXX=clang++", "meson", "setup", "build", "--buildtype=plain", "-Dulnet:werror=true",
        "--force-fallback-for=ulnet", "--unity=subprojects", "--unity-size=64", **user)
    run("ninja", "-Cbuild", "-k0", f"-j{len(os.sched_getaffinity(0))}", **user)
    for program in ("hello", "hello-static"):
        check_hello(user["cwd"] / "build" / program, **user)
