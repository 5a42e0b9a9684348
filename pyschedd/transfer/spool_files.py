"""The files that `condor_submit -spool` sends for a job, and their names in its spool directory."""

import os
from collections.abc import Iterator, Mapping

from pyschedd.common.urls import get_url_scheme, parse_job_plugins
from pyschedd.transfer.names import format_url_remaps, get_transfer_name, parse_remaps, split_file_list
from pyschedd_protocol.ad_frame import Cell

type Ad = Mapping[str, Cell]  # by lower-case name

ORIGINAL_PREFIX = "SUBMIT_"  # prefix of the attributes that keep the submitted values
# attribute that names one file -> the attribute that can disable its transfer
_SINGLE_FILE_ATTRIBUTES = {
    "Cmd": "transferexecutable",
    "In": "transferin",
    "UserLog": "",
    "X509UserProxy": "",
}


def iter_spooled_attributes(ad: Ad, directory: str) -> Iterator[tuple[str, Cell]]:
    """Yield the attributes of `ad` that change when the job moves to the spool `directory`."""
    yield "Iwd", directory
    if isinstance(remaps := ad.get("transferoutputremaps"), str):
        # The client renames the other files as it fetches them.
        yield "TransferOutputRemaps", format_url_remaps(parse_remaps(remaps))
    if plugins := _get_job_plugins(ad):
        yield (
            "TransferPlugins",
            ";".join(f"{scheme}={os.path.basename(path)}" for scheme, path in plugins.items()),
        )
    for attribute, path in _iter_single_files(ad):
        if "/" in path:
            yield attribute, os.path.basename(path)
    if isinstance(ad.get("transferinput"), str):
        yield "TransferInput", ",".join(name for _, name in _iter_listed_files(ad) if name)


def get_spool_inputs(ad: Ad) -> dict[str, str]:
    """Return the path of each file or directory to send, by its name in the spool."""
    single_files = [
        (path, os.path.basename(path)) for attribute, path in _iter_single_files(ad) if attribute != "UserLog"
    ]
    single_files += [(path, os.path.basename(path)) for path in _get_job_plugins(ad).values()]
    listed_files = [(path, name) for path, name in _iter_listed_files(ad) if not get_url_scheme(path)]
    return {name: os.path.join(str(ad["iwd"]), path) for path, name in (*listed_files, *single_files)}


def _get_job_plugins(ad: Ad) -> dict[str, str]:
    return parse_job_plugins(text) if isinstance(text := ad.get("transferplugins"), str) else {}


def _iter_single_files(ad: Ad) -> Iterator[tuple[str, str]]:
    for attribute, transfer_attribute in _SINGLE_FILE_ATTRIBUTES.items():
        path = ad.get(attribute.lower())
        if not isinstance(path, str) or get_url_scheme(path):
            continue
        if path not in ("", os.devnull) and ad.get(transfer_attribute) is not False:
            yield attribute, path


def _iter_listed_files(ad: Ad) -> Iterator[tuple[str, str]]:
    input_list, preserves_paths = ad.get("transferinput"), ad.get("preserverelativepaths") is True
    for path in split_file_list(input_list) if isinstance(input_list, str) else ():
        yield path, path if get_url_scheme(path) else get_transfer_name(path, preserves_paths=preserves_paths)
