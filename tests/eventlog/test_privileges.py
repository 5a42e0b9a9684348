import os
import pwd
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pyschedd.common.privileges import open_file, switch_to_user
from pyschedd.eventlog.events import Event

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act for others")


@pytest.fixture
def shared_directory():
    """A world-writable directory, with a subdirectory that only root may enter."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o1777)
        Path(name, "private").mkdir(0o700)
        yield Path(name)


def get_credentials():
    return os.getresuid(), os.getresgid(), os.getgroups()


def test_switching_user_is_per_thread_and_temporary():
    nobody, before = pwd.getpwnam("nobody"), get_credentials()
    with ThreadPoolExecutor(1) as executor:
        executor.submit(get_credentials).result()
        with pytest.raises(ZeroDivisionError), switch_to_user("nobody"):
            inside, other_thread = get_credentials(), executor.submit(get_credentials).result()
            raise ZeroDivisionError
    assert (inside[0], inside[1][1]) == ((0, nobody.pw_uid, 0), nobody.pw_gid)
    assert 0 not in inside[2]
    assert other_thread == before == get_credentials()


def test_proc_self_fd_gives_no_access_to_a_private_directory(shared_directory):
    with open(shared_directory / "private/file", "w") as file:
        os.fchmod(file.fileno(), 0o666)
        with switch_to_user("nobody"), pytest.raises(PermissionError):
            open_file(f"/proc/self/fd/{file.fileno()}", os.O_WRONLY)


async def test_a_log_belongs_to_the_jobs_owner(start_relay, make_entry, shared_directory):
    relay = start_relay()
    await relay.send_entries([make_entry(Event.SUBMIT, Owner="nobody", Iwd=str(shared_directory))]).wait()
    assert (shared_directory / "job.log").owner() == "nobody"
    assert await relay.flush_and_collect() == [1]


@pytest.mark.parametrize(
    ("owner", "name"),
    [("nobody", "roots"), ("nobody", "link"), ("nobody", "private/new"), ("no such user", "new")],
)
async def test_a_log_is_written_only_where_its_owner_could_write(
    start_relay, make_entry, shared_directory, owner, name
):
    (shared_directory / "roots").touch(0o644)
    (shared_directory / "link").symlink_to("roots")
    relay = start_relay()
    await relay.send_entries(
        [make_entry(Event.SUBMIT, Owner=owner, Iwd=str(shared_directory), UserLog=name)]
    ).wait()
    assert sorted(path.name for path in shared_directory.rglob("*")) == ["link", "private", "roots"]
    assert (shared_directory / "roots").read_bytes() == b""
    assert await relay.flush_and_collect() == []
