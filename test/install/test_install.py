"""ulnet as `meson install` leaves it, from the tarball, with its source and build gone."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from commands import run
from examples import check_hello, serving, spec

VERSION = os.environ["ULNET_VERSION"]
PROGRAMS = ["ulnet-perf", "ulnet-testlnd"]


class Installation:
    def __init__(self, prefix, examples):
        self.prefix, self.examples = prefix, examples
        self.options = {
            "cwd": examples,
            "env": os.environ | {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig",
                                 "LD_LIBRARY_PATH": f"{prefix}/lib"},
        }

    def run(self, *command):
        return run(*command, **self.options)

    def build(self, example, packages):
        self.run("sh", "-c", f"g++ -std=c++20 {example}.cpp -o {example} "
                             f"$(pkg-config --cflags --libs {packages})")
        return self.examples / example


@pytest.fixture(scope="module")
def ulnet(checkout):
    scratch = checkout.parent
    environment = os.environ | {"CXX": os.environ["ULNET_CXX"]}
    run("meson", "setup", "build", "-Dtests=false", cwd=checkout, env=environment)
    run("meson", "dist", "-Cbuild", "--no-tests", "--formats=gztar", cwd=checkout)
    run("tar", "-xf", checkout / f"build/meson-dist/ulnet-{VERSION}.tar.gz", cwd=scratch)

    source = scratch / f"ulnet-{VERSION}"
    run("meson", "setup", "build", f"--prefix={scratch}/prefix", "--libdir=lib", "-Dtests=false",
        "-Dconformance=true", *os.environ["ULNET_OPTIONS"].split(), cwd=source, env=environment)
    run("meson", "install", "-Cbuild", cwd=source)
    shutil.copytree(source / "apps/examples", scratch / "examples")
    shutil.rmtree(source)
    return Installation(scratch / "prefix", scratch / "examples")


def test_the_installed_ulnet_perf_moves_verified_traffic(ulnet):
    perf = ulnet.prefix / "bin/ulnet-perf"
    with serving(perf, "--ni", spec(1), "serve", **ulnet.options):
        for mode in ("put", "get"):
            output = ulnet.run("sh", "-c", f"{perf} --ni {spec(2)} {mode} 1@shm --size 65537 "
                                           "--count 100 --verify --json 2>/dev/null")
            assert (json.loads(output)["messages"], json.loads(output)["errors"]) == (100, 0)


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_has_a_version_and_a_man_page_with_every_option(ulnet, program):
    assert ulnet.run(ulnet.prefix / "bin" / program, "--version") == f"{program} {VERSION}\n"
    options = set(re.findall(r"--[a-z-]+", ulnet.run(ulnet.prefix / "bin" / program, "--help")))
    page = (ulnet.prefix / f"share/man/man1/{program}.1").read_text().replace("\\-", "-")
    assert "--ni" in options and options <= set(re.findall(r"--[a-z-]+", page))
    assert f"{program} - " in page


def test_the_shared_library_is_versioned(ulnet):
    soname = "libulnet.so." + VERSION.rsplit(".", 1)[0]
    assert f"[{soname}]" in ulnet.run("readelf", "--dynamic", ulnet.prefix / "lib/libulnet.so")
    assert (ulnet.prefix / "lib" / soname).resolve().name == f"libulnet.so.{VERSION}"
    assert ulnet.run("pkg-config", "--modversion", "ulnet") == VERSION + "\n"


def test_the_shared_library_exports_the_public_api_and_nothing_else(ulnet):
    headers = "".join(map(Path.read_text, (ulnet.prefix / "include/ulnet").iterdir()))
    classes = set(re.findall(r"(?:class|struct) ULNET_API (\w+)", headers))
    functions = set(re.findall(r"^ULNET_API [^;(]*?(\w+)\(", headers, re.MULTILINE))

    exported = set()
    for symbol in ulnet.run("nm", "--dynamic", "--defined-only", "--demangle", "--just-symbols",
                            ulnet.prefix / "lib/libulnet.so").splitlines():
        name = re.sub(r"^(typeinfo name|typeinfo|vtable) for |\[abi:\w+\]|\(.*", "", symbol)
        match = re.fullmatch(r"ulnet::(?:driver::|selftest::)?(\w+)(?:::~?(\w+)=?)?", name)
        assert match, symbol
        assert match[1] in (classes if match[2] else classes | functions), symbol
        assert not match[2] or match[2] in headers, symbol
        exported.add(match[1])
    assert functions | {"Node", "Shard", "Queue", "Entry"} <= exported


def test_each_installed_header_needs_no_other_library_and_no_private_header(ulnet):
    headers = sorted((ulnet.prefix / "include/ulnet").iterdir())
    for header in headers:
        for included in re.findall(r'#include [<"](.*)[>"]', header.read_text()):
            assert re.fullmatch(r"\w+|tl/expected.hpp", included) or (
                ulnet.prefix / "include" / included in headers), f"{header.name}: {included}"


def test_an_example_builds_with_plain_pkg_config(ulnet):
    hello = ulnet.build("hello", "ulnet")
    assert f"{ulnet.prefix}/lib/libulnet.so" in ulnet.run("ldd", hello)
    check_hello(hello, **ulnet.options)


@pytest.mark.parametrize("packages", ["ulnet libdpdk", "--static ulnet-static"],
                         ids=["shared", "static"])
def test_an_application_that_starts_eal_shares_it_with_ulnet(ulnet, packages):
    embedded = ulnet.build("embedded", packages)
    libraries = ulnet.run("ldd", embedded)
    assert ("libulnet" in libraries) == ("librte_eal" in libraries) == ("static" not in packages)
    cpus = ",".join(map(str, os.sched_getaffinity(0)))
    output = ulnet.run(embedded, f"--lcores=(0,5)@({cpus})", "--no-huge", "--no-pci", "--no-shconf",
                       "--no-telemetry", "--", spec(1), spec(2))
    assert "1@shm answers from lcore 5" in output


def test_a_driver_from_outside_the_tree_passes_the_installed_conformance_suite(ulnet):
    driver = ulnet.build("loop_driver", "ulnet-conformance")
    output = ulnet.run(driver, "--frames=5000", "1@shm,driver=loop", "2@shm,driver=loop")
    assert int(re.search(r"\[  PASSED  \] (\d+) tests", output)[1]) >= 30
