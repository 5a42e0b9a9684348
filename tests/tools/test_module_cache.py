"""The commands' bytecode cache: hits, invalidation and ownership."""

import os
import py_compile
import subprocess
import sys

import pytest

PROGRAM = """
import sys
from pyschedd.tools.module_cache import ModuleCache
sys.path[:0] = ["first", "second"]
{setup}
cache = ModuleCache("bin/cache")
cache.install_finder()
from package import module
cache.save_missed_modules()
print(module.VALUE, "hit" if type(module.__spec__.loader).__name__ == "_CachedLoader" else "miss")
"""


def import_module(setup=""):
    return subprocess.check_output([sys.executable, "-IBc", PROGRAM.format(setup=setup)], text=True).strip()


def write_package(directory, value):
    (directory / "package").mkdir(parents=True)
    (directory / "package/__init__.py").touch()
    (directory / "package/module.py").write_text(f"VALUE = {value}")


@pytest.fixture
def cache_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bin").mkdir()
    (tmp_path / "first").mkdir()
    write_package(tmp_path / "second", 1)
    assert import_module() == "1 miss"
    return tmp_path / "bin/cache"


def test_edit_with_same_size_and_mtime_invalidates_the_entry(cache_path, tmp_path):
    assert import_module() == "1 hit"
    source = tmp_path / "second/package/module.py"
    status = source.stat()
    source.write_text("VALUE = 2")
    os.utime(source, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert [import_module(), import_module()] == ["2 miss", "2 hit"]


def test_package_earlier_in_sys_path_invalidates_the_cache(cache_path, tmp_path):
    write_package(tmp_path / "first", 2)
    assert import_module() == "2 miss"


def test_cache_of_an_earlier_boot_is_ignored(cache_path):
    with open("/proc/sys/kernel/random/boot_id", "rb") as file:
        boot_id = file.read().strip()
    cache_path.write_bytes(cache_path.read_bytes().replace(boot_id, b"0" * len(boot_id)))
    assert [import_module(), import_module()] == ["1 miss", "1 hit"]


def test_cache_takes_a_current_pyc_and_not_a_stale_one(cache_path, tmp_path):
    source = tmp_path / "second/package/module.py"
    for value in ("22", "333"):
        source.write_text(f"VALUE = {value}")
        if value == "22":
            py_compile.compile(source)
        assert [import_module(), import_module()] == [f"{value} miss", f"{value} hit"]


def test_other_python_version_invalidates_the_cache(cache_path):
    assert import_module("sys.version = 'other'") == "1 miss"


@pytest.mark.parametrize("size", [0, 20, -1])
def test_truncated_cache_is_rewritten(cache_path, size):
    cache_path.write_bytes(cache_path.read_bytes()[:size])
    assert [import_module(), import_module()] == ["1 miss", "1 hit"]


def test_other_user_reads_the_cache_but_does_not_write_it(cache_path):
    setup = "import os; os.geteuid = lambda: os.getuid() + 1"
    assert import_module(setup) == "1 hit"
    cache_path.unlink()
    assert import_module(setup) == "1 miss"
    assert not list(cache_path.parent.iterdir())


def test_pool_command_writes_its_cache_once(start_pool):
    pool = start_pool()
    script = 'condor_q -af ProcId && stat -c %i "$(dirname "$(command -v condor_q)")/.condor_q.cache"'
    first_inode, second_inode = (int(pool.run_shell(script).stdout) for _ in range(2))
    assert first_inode == second_inode


def test_unrelated_file_in_sys_path_keeps_the_cache_valid(cache_path, tmp_path):
    (tmp_path / "first/job.log").touch()
    assert import_module() == "1 hit"
