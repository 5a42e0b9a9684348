"""Apptainer, and a minimal image for it, for tests that run containers."""

import os
import pwd
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

_SEARCH_PATH = f"{sys.prefix}/apptainer/bin:{os.environ['PATH']}"  # `make test` installs it there
_PROGRAMS = ("sh", "cat", "echo", "ls", "sleep", "touch")

# Containers are tested as an ordinary user, for whom Apptainer needs no privilege.
JOB_OWNER = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())


def find_apptainer() -> str:
    """Return Apptainer's path, or skip the test."""
    return shutil.which("apptainer", path=_SEARCH_PATH) or pytest.skip("needs Apptainer: make test")


def build_directory_image(path: Path) -> Path:
    """Create at `path` an image with a few of the host's programs, whose /etc/os-release says ID=tiny."""
    for name in ("usr/bin", "etc", "tmp", "proc", "sys", "dev", "var/tmp", ".singularity.d/actions"):
        (path / name).mkdir(parents=True)
    (path / "bin").symlink_to("usr/bin")
    programs = [shutil.copy(f"/bin/{name}", path / "usr/bin") for name in _PROGRAMS]
    libraries = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=True).stdout
    for library in {word for word in libraries.split() if word.startswith("/") and word[-1] != ":"}:
        target = path / library.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, target)
    (path / "etc/os-release").write_text("ID=tiny\n")
    (path / "etc/passwd").touch()
    (path / "etc/group").touch()
    (path / ".singularity.d/runscript").write_text('#!/bin/sh\necho entry point: "$@"\n')
    (path / ".singularity.d/runscript").chmod(0o755)
    shutil.copy(path / ".singularity.d/runscript", path / ".singularity.d/actions/test")  # HTCondor runs it.
    return path


def build_sif_image(path: Path, directory_image: Path) -> Path:
    """Convert `directory_image` to a SIF file at `path`."""
    command = [find_apptainer(), "--silent", "build", str(path), str(directory_image)]
    subprocess.run(command, env=os.environ | {"PATH": _SEARCH_PATH}, check=True)
    return path
