"""A disk image of Debian 13 with this checkout, and the previous release, installed in /opt."""

import hashlib
import lzma
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pyschedd/system-test")
RELEASED_COMMIT = "167bc43"
RELEASED_ENVIRONMENT = "/opt/pyschedd-released"  # It works once it is renamed to /opt/pyschedd.
USERS = ("alice", "bob")
_TREE = CACHE_DIRECTORY / "tree"
KERNEL, INITRD, ROOT_DISK = _TREE / "vmlinuz", _TREE / "minimal-initrd", CACHE_DIRECTORY / "root.img"
_DISK_SIZE = "8G"  # Each running job reserves 1 GB by default.

# These only lengthen the boot.
_MASKED_UNITS = (
    "getty.target timers.target e2scrub_reap.service ldconfig.service modprobe@.service "
    "systemd-modules-load.service "
    "systemd-hwdb-update.service systemd-journal-catalog-update.service systemd-sysusers.service "
    "systemd-udevd.service systemd-udev-trigger.service systemd-udev-load-credentials.service"
    " systemd-udevd-control.socket systemd-udevd-kernel.socket"
)
_PACKAGES = "systemd-sysv,sudo,dbus,libpam-systemd,procps,linux-image-cloud-amd64"
_SOURCE_PATHS = "pyproject.toml README.md pyschedd storage protocol config"
_GUEST_FILES = {
    "etc/hostname": "guest\n",
    "etc/hosts": "127.0.0.1 localhost guest\n",
    "etc/machine-id": f"{1:032x}\n",  # Without one, systemd's first boot enables every unit.
    "etc/pip.conf": "[global]\nno-index = true\nfind-links = /opt/wheels\n",
    "etc/systemd/journald.conf": "[Journal]\nStorage=volatile\nForwardToConsole=yes\nReadKMsg=no\n",
    "etc/systemd/system/guest-agent.service": (
        "[Service]\nExecStart=/opt/pyschedd/bin/python -m harness.guest_agent\nWorkingDirectory=/opt/agent\n"
        "[Install]\nWantedBy=multi-user.target\n"
    ),
}
_INIT_SCRIPT = """#!/usr/lib/klibc/bin/sh -e
PATH=/usr/lib/klibc/bin
insmod /virtio_blk.ko
mount -t devtmpfs devtmpfs /dev
mount -t ext4 /dev/vda /root
exec run-init /root /sbin/init
"""


def read_guide_commands(heading):
    """Return the lines of the first shell block below `heading` in docs/guides/service.md."""
    guide = (REPOSITORY / "docs/guides/service.md").read_text()
    return re.search(rf"^#+ {heading}\n.*?^```sh\n(.*?)^```", guide, re.DOTALL | re.MULTILINE)[1].splitlines()


def build_image():
    """Install this checkout in the cached tree, and write the tree to ROOT_DISK."""
    assert os.geteuid() == 0, "debootstrap and chroot need root"
    _run_once("debian", _bootstrap_debian)
    _run_once("initrd", _build_initrd)
    _run_once("released", _install_released_version)
    _run_once(f"python-{sys.hexversion:x}", lambda: _copy_python(sys.executable, "usr/local"))
    _install_checkout()
    for path, text in _GUEST_FILES.items():
        (_TREE / path).write_text(text)
    shutil.copytree(REPOSITORY / "harness", _TREE / "opt/agent/harness", dirs_exist_ok=True)
    _run_in_tree(
        f"systemctl --quiet enable guest-agent; systemctl --quiet mask {_MASKED_UNITS};"
        "rm -f /usr/lib/systemd/system-generators/*"
    )
    create_file_system(ROOT_DISK, "-d", _TREE)


def create_file_system(disk, *options):
    """Create the sparse file `disk` with an ext4 file system. `options` are those of mke2fs."""
    disk.write_bytes(b"")
    command = ["mke2fs", "-q", "-t", "ext4", "-b", "4096", "-N", "100000", "-E", "lazy_itable_init=0"]
    subprocess.run([*command, *options, disk, _DISK_SIZE], check=True)


def _run_once(name, build_step):
    """Call `build_step`, unless the cache has the stamp file `name` from an earlier call."""
    stamp = CACHE_DIRECTORY / name
    if not stamp.exists():
        build_step()
        stamp.touch()


def _run_in_tree(script):
    """Run the shell `script` in a chroot of the tree, with a private /proc and no network."""
    command = ["unshare", "--net", "--mount", "sh", "-ec", 'mount -t proc proc "$1/proc"; chroot "$@"', "sh"]
    environment = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin"}
    subprocess.run([*command, _TREE, "sh", "-ec", script], env=environment, check=True)


def _bootstrap_debian():
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    subprocess.run(
        ["debootstrap", "--variant=minbase", f"--include={_PACKAGES}", "trixie", _TREE], check=True
    )
    _run_in_tree("apt-get clean")
    for user in USERS:
        _run_in_tree(f"useradd --create-home --shell /bin/bash {user}")


def _build_initrd():
    """Build an initrd that only mounts the root disk. Debian's own takes long under emulation."""
    (module,) = _TREE.glob("usr/lib/modules/*/kernel/drivers/block/virtio_blk.ko.xz")
    (_TREE / "virtio_blk.ko").write_bytes(lzma.decompress(module.read_bytes()))
    (_TREE / "init").write_text(_INIT_SCRIPT)
    _run_in_tree(
        "chmod 755 init; { ls -d init virtio_blk.ko lib usr usr/lib; find usr/lib/klibc*; }"
        "| cpio --quiet --create --format=newc >minimal-initrd; rm init virtio_blk.ko"
    )


def _copy_python(interpreter, guest_prefix):
    """Copy the installation of the host's `interpreter` to `guest_prefix` in the tree."""
    code = "import sys; print(sys.base_prefix)"
    prefix = subprocess.check_output([interpreter, "-c", code], text=True).strip()
    assert prefix != "/usr", f"{interpreter} must have a directory of its own, as from uv, pyenv or conda"
    target = _TREE / guest_prefix
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(prefix, target, symlinks=True)


def _download_wheels(interpreter, source_directory):
    """Put in the tree the wheels that `interpreter` needs to install the project in `source_directory`."""
    project = tomllib.loads((source_directory / "pyproject.toml").read_text())
    requirements = project["build-system"]["requires"] + project["project"]["dependencies"]
    command = [
        interpreter,
        "-m",
        "pip",
        "wheel",
        "--quiet",
        "--wheel-dir",
        _TREE / "opt/wheels",
        *requirements,
    ]
    digest = hashlib.sha256(repr(command).encode()).hexdigest()[:12]
    _run_once(f"wheels-{digest}", lambda: subprocess.run(command, check=True))


def _unpack_source(archive_command):
    """Replace the tree's /root/clone with the tar archive that `archive_command` prints, and return it."""
    clone = _TREE / "root/clone"
    shutil.rmtree(clone, ignore_errors=True)
    clone.mkdir()
    archive = subprocess.check_output(archive_command, shell=True, cwd=REPOSITORY)
    subprocess.run(["tar", "--extract", "--directory", clone], input=archive, check=True)
    return clone


def _install_released_version():
    interpreter = os.environ["PYSCHEDD_TEST_OLDER_PYTHON"]
    _copy_python(interpreter, "opt/older-python")
    _download_wheels(interpreter, _unpack_source(f"git archive {RELEASED_COMMIT}"))
    (_TREE / "etc/pip.conf").write_text(_GUEST_FILES["etc/pip.conf"])
    _run_in_tree(
        f"rm -rf {RELEASED_ENVIRONMENT}; /opt/older-python/bin/python3 -m venv --clear /opt/pyschedd;"
        f"/opt/pyschedd/bin/pip install /root/clone; mv /opt/pyschedd {RELEASED_ENVIRONMENT}"
    )


def _install_checkout():
    """Run the guide's first command. It runs in a chroot, since pip takes many minutes under emulation."""
    clone = _unpack_source(f"tar --create --exclude=__pycache__ {_SOURCE_PATHS}")
    _download_wheels(f"{sys.base_prefix}/bin/python3", clone)
    _run_in_tree(f"rm -rf /opt/pyschedd; cd /root/clone; {read_guide_commands('Running as a service')[0]}")


if __name__ == "__main__":
    build_image()
