"""What a soft-RoCE guest boots from: Debian's kernel, unpacked into a cache, and an initramfs."""

import fcntl
import lzma
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

# soft-RoCE asks the crypto layer for CRC32 by name, so depmod does not know of that need.
BOOT_MODULES = ["virtio_pci", "virtio_net", "9pnet_virtio", "9p", "overlay", "dummy",
                "crc32_generic", "rdma_rxe", "rdma_ucm"]
XZ_MAGIC = b"\xfd7zXZ\0"


class HarnessError(Exception):
    """The guests could not be run. The text gives the cause and the remedy."""


def search_path() -> str:
    """The caller's PATH, with the administrator's tools that a user's often lacks."""
    return os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"


def find_tool(name: str) -> str:
    found = shutil.which(name, path=search_path())
    if not found:
        raise HarnessError(f"{name} is missing: run config/setup --tests")
    return found


def run_tool(name: str, *arguments: str | Path, cwd: Path | None = None, feed: str = "") -> str:
    done = subprocess.run([find_tool(name), *arguments], cwd=cwd, input=feed, text=True,
                          capture_output=True, env={**os.environ, "LC_ALL": "C"})
    if done.returncode != 0:
        raise HarnessError(f"{name} failed: {done.stderr.strip()}")
    return done.stdout


def unpack_kernel(work: Path) -> Path:
    try:
        needs = run_tool("apt-cache", "depends", "linux-image-amd64")
        release = re.search(r"Depends: linux-image-(\S+)", needs)
        if not release:
            raise HarnessError("apt does not know linux-image-amd64")
        run_tool("apt-get", "download", f"linux-image-{release[1]}", cwd=work)
    except HarnessError as error:
        raise HarnessError(f"{error}\nrun apt-get update, then try again") from error
    root = work / "root"
    run_tool("dpkg-deb", "--extract", next(work.glob("*.deb")), root)
    run_tool("depmod", "--basedir", root, release[1])
    # QEMU can start the bare image, which saves an emulated CPU seconds of decompression.
    packed = (root / f"boot/vmlinuz-{release[1]}").read_bytes()
    image = lzma.LZMADecompressor().decompress(packed[packed.index(XZ_MAGIC):])
    (root / "vmlinux").write_bytes(image)
    return root


def cached_kernel() -> Path:
    """Returns the directory that holds vmlinux and lib/modules. Nothing is installed."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ulnet"
    cache.mkdir(parents=True, exist_ok=True)
    kernel = cache / "guest-kernel"
    with open(cache / "guest-kernel.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not kernel.exists():
            with tempfile.TemporaryDirectory(dir=cache) as work:
                unpack_kernel(Path(work)).rename(kernel)
    return kernel


def write_initramfs(kernel: Path, archive: Path) -> None:
    release = next((kernel / "lib/modules").iterdir()).name
    plan = run_tool("modprobe", "--dirname", kernel, "--set-version", release, "--config",
                    os.devnull, "--show-depends", "--all", *BOOT_MODULES)
    modules = dict.fromkeys(re.findall(r"^insmod (.*\.ko)", plan, re.MULTILINE))
    with tempfile.TemporaryDirectory() as work:
        tree = Path(work)
        (tree / "init").symlink_to(Path(__file__).resolve().with_name("guest-init"))
        (tree / "busybox").symlink_to(find_tool("busybox"))
        for position, module in enumerate(modules):
            (tree / f"{position:02}-{Path(module).name}").symlink_to(module)
        run_tool("cpio", "--create", "--format=newc", "--dereference", "--force-local",
                 "-O", archive, cwd=tree, feed="\n".join(os.listdir(tree)))
