"""The Chirp protocol, with which a running job reaches its ad, its event log and its access point's files.

A request is one line of words, in which a backslash escapes the next byte. A reply starts with a line that
has one integer, which is negative for an error.
"""

import errno
import os
import re
from typing import Any

CONFIG_FILE, CONFIG_VARIABLE = ".chirp.config", "_CONDOR_CHIRP_CONFIG"
VERSION = 2
MAX_LINE_BYTES = 5120
NOT_AUTHENTICATED, _UNKNOWN_ERROR = -1, -127

# command -> a letter for each argument: s for a string, and i for an integer
SIGNATURES = {
    name: signature
    for signature, names in {
        "": "version",
        "i": "close fsync fstat fstatfs whoami",
        "ii": "read write fchmod ftruncate",
        "iii": "lseek pread pwrite fchown",
        "iiiii": "sread swrite",
        "s": "cookie ulog constrain get_job_attr get_job_attr_delayed "
        "unlink rmdir rmall getfile getdir getlongdir stat lstat statfs",
        "si": "mkdir readlink access chmod truncate whoareyou",
        "sii": "putfile chown lchown utime",
        "ss": "set_job_attr set_job_attr_delayed rename link symlink",
        "ssi": "open",
    }.items()
    for name in names.split()
}
# Data follows these requests. Their second argument is its length.
WRITE_COMMANDS = ("write", "pwrite", "swrite")
# A line of integers follows the replies to these.
STATUS_COMMANDS = ("stat", "lstat", "fstat", "statfs", "fstatfs")

_CODE_BY_ERRNO = {
    errno.EPERM: -2,
    errno.EACCES: -2,
    errno.ENOENT: -3,
    errno.EEXIST: -4,
    errno.EFBIG: -5,
    errno.ENOSPC: -6,
    errno.ENOMEM: -7,
    errno.EINVAL: -8,
    errno.EMFILE: -9,
    errno.EBUSY: -10,
    errno.EAGAIN: -11,
    errno.EBADF: -12,
    errno.EISDIR: -13,
    errno.ENOTDIR: -14,
    errno.ENOTEMPTY: -15,
    errno.EXDEV: -16,
    errno.ETIMEDOUT: -17,
}
_ERRNO_BY_CODE = {code: number for number, code in _CODE_BY_ERRNO.items()} | {NOT_AUTHENTICATED: errno.EACCES}


def make_os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def encode_error(number: int | None) -> int:
    """Return the reply code for the errno `number`."""
    return _CODE_BY_ERRNO.get(number or 0, _UNKNOWN_ERROR)


def decode_error(code: int) -> OSError:
    return make_os_error(_ERRNO_BY_CODE.get(code, errno.EIO))


def encode_request(*words: int | str) -> bytes:
    return b" ".join(re.sub(rb"([\\\s])", rb"\\\1", os.fsencode(str(word))) for word in words) + b"\n"


def is_line_complete(line: bytes) -> bool:
    """Return whether `line` ends in a newline that is not escaped."""
    return line.endswith(b"\n") and (len(line) - 1 - len(line[:-1].rstrip(b"\\"))) % 2 == 0


def decode_request(line: bytes) -> tuple[str, list[Any]]:
    """Return the command and the arguments in `line`. Raise ValueError if it is not a valid request."""
    command, *words = (
        os.fsdecode(re.sub(rb"(?s)\\(.)", rb"\1", word))
        for word in re.findall(rb"(?s)(?:\\.|[^\\\s])+", line)
    )
    if command not in SIGNATURES:
        raise ValueError(f"{command!r} is not a Chirp command")
    return command, [
        int(word) if letter == "i" else word for letter, word in zip(SIGNATURES[command], words, strict=True)
    ]
