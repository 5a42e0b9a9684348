"""The names under which a job's files are transferred."""

import os
import re
from collections.abc import Mapping

from pyschedd.classad.ad import Ad
from pyschedd.common.urls import get_url_scheme, is_remote_url, join_url

STDOUT, STDERR = "_condor_stdout", "_condor_stderr"
JOB_AD, MACHINE_AD, WRAPPER_FAILURE = ".job.ad", ".machine.ad", ".job_wrapper_failure"
EXECUTABLES_SUFFIX = ".executables"  # of the spool directory with the executables of a cluster
_INPUT_KEYS = ("transferinput", "in")
_OUTPUT_KEYS = ("outputdestination", "transferoutputremaps", "out", "err", "checkpointdestination")


def split_file_list(text: str) -> list[str]:
    """Returns the file names, which may contain spaces, in the comma-separated list `text`."""
    return [name for part in text.split(",") if (name := part.strip())]


def get_transfer_name(listed_path: str, *, preserves_paths: bool) -> str:
    """Returns the name under which the list item `listed_path` arrives.

    The name is "" for a directory of which only the contents are sent.
    """
    if preserves_paths and not os.path.isabs(listed_path) and not get_url_scheme(listed_path):
        return os.path.normpath(listed_path)
    name = os.path.basename(listed_path.partition("?")[0] if is_remote_url(listed_path) else listed_path)
    return "" if name in (".", "..") else name


def parse_remaps(text: str) -> dict[str, str]:
    """Parse `name = new name; ...`, where a backslash escapes `;`, `=` and itself."""
    pairs = re.findall(r"((?:\\.|[^;=])*)=((?:\\.|[^;])*)", text)

    def unescape_name(part: str) -> str:
        return re.sub(r"\\([;=\\])", r"\1", part.strip())

    return {os.path.normpath(unescape_name(old)): unescape_name(new) for old, new in reversed(pairs)}


def remap_name(name: str, remaps: Mapping[str, str]) -> str:
    """Returns the new name of a file that is remapped, or whose directory is; or else "".

    A rule's result is remapped again. If the rules form a cycle, only the first one applies.
    """
    results: dict[str, str] = {}  # by the key of each rule that has been applied
    suffix = ""
    while True:
        if name in results:
            return next(iter(results.values()))
        if name in remaps:
            is_in_url = suffix and is_remote_url(remaps[name])
            results[name] = join_url(remaps[name], suffix[1:]) if is_in_url else remaps[name] + suffix
            name = remaps[name]
            continue
        name, basename = os.path.split(name)
        if not basename:
            return next(reversed(results.values()), "")
        suffix = f"/{basename}{suffix}"


def format_url_remaps(remaps: Mapping[str, str]) -> str | None:
    """Returns the text of those `remaps` that lead to a plug-in's URL, or None if there are none."""

    def escape_name(name: str) -> str:
        return re.sub(r"([;=\\])", r"\\\1", name)

    targets = {name: remap_name(name, remaps) for name in remaps}
    rules = [f"{escape_name(name)}={escape_name(url)}" for name, url in targets.items() if is_remote_url(url)]
    return ";".join(rules) or None


def list_remote_urls(ad: Ad, *, is_output: bool) -> list[str]:
    """Returns the URLs for plug-ins among the outputs, or else the inputs, of the lower-case job `ad`."""
    urls: list[str] = []
    for key in _OUTPUT_KEYS if is_output else _INPUT_KEYS:
        if isinstance(text := ad.get(key), str) and "://" in text:
            if key == "transferoutputremaps":
                urls += parse_remaps(text).values()
            else:
                urls += split_file_list(text) if key == "transferinput" else [text]
    return [*filter(is_remote_url, urls)]


def has_remote_urls(ad: Ad) -> bool:
    for key in _INPUT_KEYS + _OUTPUT_KEYS:  # This runs for each job that starts, and most have no URL.
        if type(text := ad.get(key)) is str and "://" in text:
            return bool(list_remote_urls(ad, is_output=False) or list_remote_urls(ad, is_output=True))
    return False
