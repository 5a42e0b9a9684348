"""A cached configuration is reused only while loading it again would give the same values."""

import time
from types import SimpleNamespace

import pytest

from pyschedd.settings import settings_cache
from pyschedd.settings.settings_cache import SettingsCache


@pytest.fixture
def clock(monkeypatch):
    """A clock by which new files are `file_age` seconds old."""
    clock = SimpleNamespace(file_age=10, elapsed=0)
    clock.time, clock.monotonic = lambda: time.time() + clock.file_age, lambda: clock.elapsed
    monkeypatch.setattr(settings_cache, "time", clock)
    return clock


@pytest.fixture
def environ(tmp_path, clock):
    (tmp_path / "config.d").mkdir()
    (tmp_path / "included").write_text("VALUE = old\n")
    (tmp_path / "root").write_text(
        f"include : {tmp_path}/included\ninclude ifexist : {tmp_path}/optional\n"
        f"LOCAL_CONFIG_FILE = {tmp_path}/local\nREQUIRE_LOCAL_CONFIG_FILE = false\n"
    )
    return {"CONDOR_CONFIG": str(tmp_path / "root")}


def test_unchanged_configuration_is_reused(environ):
    cache = SettingsCache("SUBMIT")
    assert cache.load_settings(environ) is cache.load_settings(environ)


@pytest.mark.parametrize("name", ["root", "included", "local"])
def test_changed_file_applies_at_once(environ, tmp_path, name):
    cache = SettingsCache("SUBMIT")
    assert cache.load_settings(environ).get_text("VALUE") == "old"
    (tmp_path / name).write_text("VALUE = changed\n")
    assert cache.load_settings(environ).get_text("VALUE") == "changed"


def test_changed_environment_applies_at_once(environ):
    cache = SettingsCache("SUBMIT")
    cache.load_settings(environ)
    environ["_CONDOR_VALUE"] = "changed"
    assert cache.load_settings(environ).get_text("VALUE") == "changed"


def test_new_optional_include_applies_within_a_second(environ, tmp_path, clock):
    cache = SettingsCache("SUBMIT")
    cache.load_settings(environ)
    (tmp_path / "optional").write_text("VALUE = changed\n")
    clock.elapsed += 1
    assert cache.load_settings(environ).get_text("VALUE") == "changed"


def test_recently_written_file_is_not_cached(environ, clock):
    cache, clock.file_age = SettingsCache("SUBMIT"), -10
    assert cache.load_settings(environ) is not cache.load_settings(environ)


@pytest.mark.parametrize(
    "line", ["VALUE = $RANDOM_INTEGER(1, 9)", "VALUE = time()", "include command : /bin/echo VALUE = 1"]
)
def test_volatile_configuration_is_not_cached(environ, tmp_path, line):
    (tmp_path / "included").write_text(line)
    cache = SettingsCache("SUBMIT")
    assert cache.load_settings(environ) is not cache.load_settings(environ)
