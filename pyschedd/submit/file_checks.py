"""Path handling and file checks for submission."""

import os
import stat
from collections.abc import Sequence

from pyschedd.common.urls import get_url_scheme, redact_urls
from pyschedd.submit.ad_builder import JobSubset
from pyschedd.submit.column_ops import join_segments, zip_columns
from pyschedd.submit.errors import SubmitError, SubmitRejectedError

NULL_DEVICE = "/dev/null"


def join_paths(directories: Sequence[object], names: Sequence[str]) -> list[str]:
    """Join the columns `directories` and `names`.

    As in HTCondor, `.` and `..` are kept, and only repeated slashes are collapsed.
    """
    if len(directories) == 1 and "\0/" not in "\0" + "\0".join(names):
        paths = join_segments([f"{directories[0]}/", names])
    else:
        paths = [
            name if name[:1] == "/" else f"{directory}/{name}"
            for directory, name in zip_columns(directories, names)
        ]
    while "//" in "\0".join(paths):
        paths = [path.replace("//", "/") for path in paths]
    return paths


def get_parent_directories(paths: Sequence[str]) -> list[str]:
    """Return the distinct parent directories of `paths`."""
    return list(dict.fromkeys(map(_get_parent_directory, paths)))


def get_size_kib(path: str) -> int:
    """Return the size in KiB of the file or directory tree at `path`, or 0 if it does not exist."""
    try:
        status = os.stat(path)
        size = _get_directory_size(path) if stat.S_ISDIR(status.st_mode) else status.st_size
    except OSError:
        return 0
    return (size + 1023) // 1024


def _get_directory_size(path: str) -> int:
    paths = (os.path.join(directory, name) for directory, _, names in os.walk(path) for name in names)
    return sum(os.lstat(path).st_size for path in paths)


def check_logs(paths: Sequence[str]) -> None:
    """Check that the daemon can write the logs at `paths`.

    With several paths, those in a writable directory are skipped.
    """
    if len(paths) > 1:
        unwritable = {
            directory for directory in get_parent_directories(paths) if not _is_writable_directory(directory)
        }
        paths = [path for path in paths if _get_parent_directory(path) in unwritable] if unwritable else []
    for path in dict.fromkeys(paths):
        directory = _get_parent_directory(path)
        if os.path.exists(path):
            if os.path.isdir(path) or not os.access(path, os.W_OK):
                raise SubmitRejectedError(f"the log {path} is not a file that you can write")
        elif not os.path.isdir(directory):
            raise SubmitRejectedError(
                f"the log's directory {directory} does not exist, so its events would be lost"
            )
        elif not _is_writable_directory(directory):
            raise SubmitRejectedError(
                f"you cannot write in the log's directory {directory}, so its events would be lost"
            )


def _get_parent_directory(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def _is_writable_directory(directory: str) -> bool:
    return os.access(directory + "/", os.W_OK | os.X_OK)


def check_files(jobs: JobSubset, names: Sequence[str], *, are_outputs: bool) -> None:
    """Check the files `names`.

    A job's files need not exist until it runs, so by default this only adds hints.
    """
    context = jobs.context
    if not context.opens_files and not context.collects_hints:
        return
    if "://" in "".join(names) and jobs.require_uniform([bool(get_url_scheme(name)) for name in names]):
        return
    cause = jobs.cause
    is_strict = context.opens_files and not is_lenient(jobs)
    jobs.cause = cause
    paths = [path for path in join_paths(jobs.get_attribute_column("Iwd"), names) if "$$(" not in path]
    if is_strict:
        for path in dict.fromkeys(paths):
            _check_can_open(path, are_outputs, context.is_dry_run)
    elif are_outputs:
        missing = next(
            (directory for directory in get_parent_directories(paths) if not os.path.isdir(directory)), None
        )
        if missing:
            context.add_hint(
                f"{jobs.location}: the directory {missing} does not exist, so jobs will be held."
            )


def is_lenient(jobs: JobSubset) -> bool:
    return jobs.get_text("skip_filechecks").lower() == "warn" or bool(jobs.get_boolean("skip_filechecks"))


def _check_can_open(path: str, is_output: bool, is_dry_run: bool) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC if is_output else os.O_RDONLY
    try:
        if not (is_output and is_dry_run) and not os.path.isdir(path):
            os.close(os.open(path, flags | os.O_NONBLOCK, 0o664))
    except OSError as error:
        raise SubmitError(f'Can\'t open "{path}"  with flags 0{flags:o} ({error.strerror})') from None


def reject_urls(texts: Sequence[str], reason: str) -> None:
    """Reject the first URL in `texts`, for `reason`."""
    for url in filter(get_url_scheme, texts) if "://" in "".join(texts) else ():
        raise SubmitRejectedError(f"{reason}: {redact_urls(url)}")


def strip_quotes(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text
