"""A job that uses the htchirp client, which local and real starters must run alike."""

import sys
from pathlib import Path

HTCHIRP_PROGRAM = """\
from htcondor2.htchirp import HTChirp

def get_error_name(function, *arguments):
    try:
        function(*arguments)
    except HTChirp.ChirpError as error:
        return type(error).__name__

with HTChirp() as chirp:
    chirp.set_job_attr("Stage", '"first half"')
    chirp.set_job_attr_delayed("ChirpStep", "1 + 2")
    chirp.ulog("step one")
    assert chirp.get_job_attr("stage") == '"first half"'
    assert chirp.get_job_attr("Missing") == "UNDEFINED"
    for name in ("Owner", "Quota", "x509userproxysubject", "Iwd"):
        assert get_error_name(chirp.set_job_attr, name, '"other"') == "NotAuthorized", name
    assert get_error_name(chirp.set_job_attr, "Stage", "1 +") == "InvalidRequest"

    chirp.mkdir("a b")
    chirp.write(b"0123456789", "a b/digits", "wc")
    chirp.write(b"xy", "a b/digits", offset=1, stride_length=1, stride_skip=2)
    assert chirp.read("a b/digits", 4, 1) == b"x2y4"
    assert chirp.read("a b/digits", 3, 0, 1, 4) == b"048"
    chirp.rename("a b/digits", "a b/renamed")
    chirp.symlink("renamed", "a b/link")
    chirp.truncate("a b/link", 5)
    assert chirp.stat("a b/link")["size"] == 5
    assert chirp.getdir("a b") == list(chirp.getlongdir("a b")) == ["link", "renamed"]
    chirp.fetch("a b/renamed", "fetched")
    assert open("fetched").read() == "0x2y4"
    chirp.rmall("a b")
    assert get_error_name(chirp.stat, "a b") == "DoesntExist"
    with open("/dev/zero", "rb") as source, open("large", "wb") as target:
        target.write(source.read(5 << 20))
    chirp.put("large", "large copy")
    for name in ("../outside", "escape"):
        assert get_error_name(chirp.read, name, 1) == "NotAuthorized", name
"""
HTCHIRP_SCRIPT = f"{sys.executable} - 2>&1 <<'END'\n{HTCHIRP_PROGRAM}END"
HTCHIRP_COMMANDS = ("want_io_proxy = true", 'transfer_output_files = ""', "initialdir = work")


def create_htchirp_directory() -> None:
    """Create the initial directory, with a link to a file outside it."""
    Path("work").mkdir()
    Path("outside").write_text("secret")
    Path("work/escape").symlink_to("../outside")
