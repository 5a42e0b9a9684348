"""Copies, measures and removes a job's files."""

import errno
import io
import os
import shutil
import stat
import subprocess
from collections.abc import Callable, Iterator

type FileEntry = tuple[str, str, os.stat_result]  # a path, the name under which it is sent, and its status
# Part of a spooled file: the job, the relative name, st_mode, the offset, the data, and whether it is the
# last
type FileChunk = tuple[str, str, int, int, bytes, bool]

SPOOL_CHUNK_BYTES = 1 << 18
_COPY_BUFFER_BYTES = 1 << 20


class CopyError(Exception):
    """The message names the file and the cause, in HTCondor's format."""

    def __init__(self, path: str, error_number: int | None, *, writing: bool = False, note: str = "") -> None:
        self.path = path
        self.errno = error_number or errno.EIO
        self.writing = writing
        action = "writing to" if writing else "reading from"
        super().__init__(f"{action} file {path}: (errno {self.errno}) {os.strerror(self.errno)}{note}")


def walk_tree(source: str, name: str) -> Iterator[FileEntry]:
    """Yield (path, name, status) for the file `source`, or for a directory and its contents, parents first.

    Sockets and FIFOs inside a directory are skipped: reading a FIFO that has no writer blocks forever.
    """
    pending = [(source, name)]
    while pending:
        path, name = pending.pop()
        try:
            status = os.stat(path)
            is_directory = stat.S_ISDIR(status.st_mode)
            entries = os.listdir(path) if is_directory else []
        except OSError as error:
            raise CopyError(path, error.errno) from None
        if is_directory and os.path.islink(path):
            raise CopyError(
                path, errno.EISDIR, note="- Transfer of symlinks to directories is not supported."
            )
        if path == source or not is_fifo_or_socket(status):
            yield path, name, status
        pending += [(os.path.join(path, entry), os.path.join(name, entry)) for entry in entries]


def join_untrusted_name(directory: str, name: str) -> str:
    """Return the path of `name`, which the peer of a transfer sent, in `directory`.

    Raises CopyError if it escapes.
    """
    if not name or name.startswith("/") or ".." in name.split("/") or "\0" in name:
        raise CopyError(name[:200], errno.EPERM, writing=True, note=": it is outside the job's directory")
    return f"{directory}/{name}"


def read_chunks(
    job: str, path: str, name: str, mode: int, opener: Callable[[str, int], int] = os.open
) -> Iterator[FileChunk]:
    """Yield the chunks of the file at `path`. A directory is one chunk with no data."""
    offset = 0
    try:
        if not stat.S_ISDIR(mode):
            with open(opener(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    raise CopyError(path, errno.EINVAL, note=": it is not a regular file")
                while len(data := file.read(SPOOL_CHUNK_BYTES)) == SPOOL_CHUNK_BYTES:
                    yield job, name, mode, offset, data, False
                    offset += SPOOL_CHUNK_BYTES
        else:
            data = b""
    except OSError as error:
        raise CopyError(path, error.errno) from None
    yield job, name, mode, offset, data, True


def copy_file(source: str, target: str, mode: int) -> int:
    """Copies a file, or creates a directory, in a private directory. Returns the size. Raises CopyError.

    Missing parents are created. `OutputWriter` writes the files that other processes may read meanwhile.
    """
    try:
        if stat.S_ISDIR(mode):
            os.makedirs(target, stat.S_IMODE(mode) | stat.S_IRWXU, exist_ok=True)
            return 0
        with open_source(source) as reader:
            if not os.path.exists(directory := os.path.dirname(target)):
                os.makedirs(directory, exist_ok=True)
            elif os.path.lexists(target):  # which may be read-only
                os.unlink(target)
            with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o777), "wb") as writer:
                return copy_data(reader, writer.write)
    except OSError as error:
        raise CopyError(target, error.errno, writing=True) from None


def open_source(path: str) -> io.FileIO:
    """Opens `path` for reading. Raises CopyError."""
    try:
        return io.FileIO(path)
    except OSError as error:
        raise CopyError(path, error.errno) from None


def copy_data(reader: io.FileIO, write: Callable[[bytes], object]) -> int:
    """Passes the contents of `reader` to `write`, and returns their size."""
    size = 0
    while chunk := reader.read(_COPY_BUFFER_BYTES):
        write(chunk)
        size += len(chunk)
    return size


def is_fifo_or_socket(status: os.stat_result) -> bool:
    return stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode)


def has_data(path: str) -> bool:
    """Whether `path` is a regular file that is not empty."""
    try:
        status = os.stat(path)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_size > 0


def get_path_size(path: str) -> int:
    """Returns the bytes in the file or directory at `path`, or 0 if there is none."""
    if os.path.isdir(path):
        return get_tree_size_kib(path) * 1024
    return os.path.getsize(path) if os.path.exists(path) else 0


def sync_path(path: str) -> None:
    """Flushes the file or directory at `path` to disk."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def get_tree_size_kib(directory: str) -> int:
    """Return the total size of the files below `directory`, which may be created or deleted meanwhile."""
    size = 0
    pending = [directory]
    while pending:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                    else:
                        size += entry.stat(follow_symlinks=False).st_size
        except OSError:
            continue
    return -(-size // 1024)


def remove_tree(directory: str) -> None:
    """Remove as much of `directory` as possible, including subdirectories that a job has made read-only."""
    try:
        shutil.rmtree(directory, ignore_errors=True)
    except RecursionError:
        pass
    if os.path.lexists(directory):
        # Root needs no chmod, and must not follow a symbolic link to another user's files.
        if os.geteuid() != 0 and not os.path.islink(directory):
            subprocess.run(["chmod", "-R", "u+rwx", "--", directory], stderr=subprocess.DEVNULL, check=False)
        subprocess.run(["rm", "-rf", "--", directory], stderr=subprocess.DEVNULL, check=False)
